"""A state's output is a slice of a buffer that starts with the initial state. Values are worked out by hand."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort
from symgraph.ifelse import ifelse
from symgraph.ops.scan.op import Scan, stack_of
from tests.helpers import op_names, same

DEFAULT = sg.Mode("cvm", "fast_run")
MODES = [DEFAULT, sg.Mode("py", None), sg.Mode("cvm", None), DEFAULT.excluding("shape")]


def buffer_of(states):
    assert isinstance(states.owner.op, T.Subtensor)
    buffer = states.owner.inputs[0]
    assert isinstance(buffer.owner.op, Scan)
    return buffer


def buffers(x, start):
    def doubling(p):
        return 2 * p, sg.until(2 * p > 30)

    lags = dict(initial=T.stack([start, 2 * start, 3 * start]), taps=[-3, -1])
    return [
        (sg.scan(lambda s, p: p + s, x, start)[0], [10, 11, 13]),
        (sg.scan(lambda s, p: p + s, x, start, go_backwards=True)[0], [10, 12, 13]),
        (sg.scan(lambda s, p: p + s, x[:0], start)[0], [10]),
        (sg.scan(lambda s, p: s, x, start)[0], [10, 1, 2]),
        (sg.scan(lambda s, p: [s, p + s], x, [None, start])[0][1], [10, 11, 13]),
        (sg.scan(lambda p, q: p + q, outputs_info=lags, n_steps=2)[0], [10, 20, 30, 40, 60]),
        (sg.scan(doubling, outputs_info=start, n_steps=9)[0], [10, 20, 40]),
        (sg.scan(lambda p: p * start, outputs_info=x, n_steps=1)[0], [[1, 2], [10, 20]]),
    ]


@pytest.mark.parametrize("mode", MODES)
def test_a_buffer_starts_with_the_initial_states(mode):
    x, start = T.dvector(), T.dscalar()
    cases = buffers(x, start)
    found = [buffer_of(states) for states, _ in cases]
    got = sg.function([x, start], [*found, *(buffer.shape[0] for buffer in found)], mode)([1, 2], 10)
    same(got, [*(want for _, want in cases), *(len(want) for _, want in cases)])


def test_gradients_reach_the_initial_states_through_a_buffer(device):
    x, start = T.dvector(), T.dscalar()
    costs = [buffer_of(states).sum() + states.sum() for states, _ in buffers(x, start)]
    slopes = [sg.grad(cost, start) for cost in costs]
    same(sg.function([x, start], slopes)([1, 2], 10), [5, 5, 1, 1, 5, 26, 13, 6])


def test_second_derivatives_and_rop_through_a_buffer():
    x = T.dscalar()
    powers = buffer_of(sg.scan(lambda p: p * x, outputs_info=x, n_steps=2)[0])
    second = sg.grad(sg.grad(powers.sum(), x), x)
    same(sg.function([x], [second, T.Rop(powers, x, x)])(2), [14, [2, 8, 24]])


def test_a_buffer_inside_a_loop_and_an_op_from_graph():
    x = T.dmatrix()

    def totals(row):
        return buffer_of(sg.scan(lambda s, p: p + s, row, row[0])[0])

    row = T.dvector()
    for step in (totals, sg.OpFromGraph([row], [totals(row)])):
        rows, _ = sg.map(step, x)
        f = sg.function([x], [rows, sg.grad(rows.sum(), x)])
        same(f([[1, 2], [3, 4]]), [[[1, 2, 4], [3, 6, 10]], [[5, 1], [5, 1]]])


def test_a_program_that_never_looks_has_no_buffer():
    x, start, flag = T.dvector(), T.dscalar(), T.bscalar()
    (first, second), _ = sg.scan(lambda s, p, q: [p * s, q + p], x, [start, start])
    cost = first.sum() + ifelse(flag, second.sum(), start)
    gradient = sg.grad(cost, x)
    assert not any(isinstance(node.op, T.IncSubtensor) for node in toposort([gradient]))
    f = sg.function([x, start, flag], [first, gradient])
    assert not {"Join", "Subtensor"} & set(op_names(f))
    same([f([2, 3], 1, 0)[1], f([2, 3], 1, 1)[1]], [[4, 2], [5, 2]])


def test_a_start_that_no_step_reads_is_disconnected_from_the_slice():
    x, start = T.dvector(), T.dscalar()
    states, _ = sg.scan(lambda s, p: s, x, start)
    with pytest.raises(sg.gradient.DisconnectedInputError):
        sg.grad(states.sum(), start)


def test_buffers_are_saved_and_pickled(tmp_path):
    x, start = T.dvector(), T.dscalar()
    cases = buffers(x, start)
    graph = [x, start], [buffer_of(states) for states, _ in cases]
    sg.save(graph, tmp_path / "graph.sg")
    for again in (sg.load(tmp_path / "graph.sg"), pickle.loads(pickle.dumps(graph))):
        same(sg.function(*again, sg.Mode("py", None))([1, 2], 10), [want for _, want in cases])


def test_stack_of():
    (rows, states), _ = sg.scan(lambda s, p: [s, p + s], T.dvector(), [None, np.float64(0)])
    assert [stack_of(rows), stack_of(states)] == [(rows.owner, 0), (rows.owner, 1)]
    assert [stack_of(x) for x in (buffer_of(states), rows[1:], states[1:], rows.owner.outputs[0])] == [None] * 4
