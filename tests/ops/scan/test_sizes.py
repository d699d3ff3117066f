"""Loops over variables whose types have sizes."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.ops.scan.op import Scan, StepRows
from symgraph.ops.shape import WithSizes
from tests.helpers import rand, same

MODES = pytest.mark.parametrize("mode", [sg.Mode("py", None), "FAST_RUN"], ids=["py", "kernels"])
VALUES = rand(5, 3), rand(3, seed=1), rand(3, 3, seed=2)
UNSIZED = (None, None), (None,), (None, None)
SHAPES = {
    "all": ((5, 3), (3,), (3, 3)),
    "sequence": ((None, 3), (None,), (None, None)),
    "state": ((None, None), (3,), (None, None)),
    "weights": ((None, None), (None,), (3, 3)),
}


def sized(*shape):
    return T.tensor("float64", shape=shape)


def forget(x):
    return WithSizes([None] * x.ndim)(x)


def cell(x, h, w):
    return T.tanh(x + T.dot(h, w))


def plain(xs, h, w):
    return sg.scan(cell, xs, h, w)[0]


def forgetful(xs, h, w):
    return sg.scan(lambda *given: forget(cell(*given)), xs, h, w)[0]


def with_taps(xs, h, w):
    sequence = {"input": xs, "taps": [-1, 0]}
    state = {"initial": T.stack([h, 2 * h]), "taps": [-2, -1]}
    return sg.scan(lambda before, x, older, old, w: cell(x * before, old, w) + older, sequence, state, w)[0]


def stopped(xs, h, w):
    def step(x, h, count, w):
        return [cell(x, h, w), count + 1], sg.until(count >= 2)

    return sg.scan(step, xs, [h, np.int64(0)], w)[0][0]


def truncated(xs, h, w):
    return sg.scan(cell, xs, h, w, n_steps=4, truncate_gradient=2, go_backwards=True)[0]


def branching(xs, h, w):
    def step(x, h, w):
        new = cell(x, h, w)
        return ifelse(x.sum() > 0, new * h, new * 2)

    return sg.scan(step, xs, h, w)[0]


def gathering(xs, h, w):
    return sg.scan(lambda i, h: cell(xs[i], h, w), T.arange(xs.shape[0]), h)[0]


def nested(xs, h, w):
    return sg.scan(lambda x, h: sg.foldl(lambda row, total: T.sin(total * row + x), w, h)[0], xs, h)[0]


def mapped(xs, h, w):
    return sg.map(cell, xs, [h, w])[0]


def folded(xs, h, w):
    return sg.foldr(cell, xs, h, w)[0]


def checkpointed(xs, h, w):
    return sg.scan_checkpoints(cell, xs, h, w, save_every_N=2)[0]


LOOPS = [plain, forgetful, with_taps, stopped, truncated, branching, gathering, nested, mapped, folded, checkpointed]


def with_gradients(loop, shapes):
    inputs = [sized(*shape) for shape in shapes]
    out = loop(*inputs)
    grads = sg.grad((out**2).sum(), inputs)
    assert [g.type for g in grads] == [x.type for x in inputs]
    return inputs, [out, *grads]


def with_higher_derivatives(loop, shapes):
    inputs, (out, *grads) = with_gradients(loop, shapes)
    _, h, w = inputs
    second = sg.grad(sum((g**2).sum() for g in grads), inputs)
    return inputs, [*second, T.Rop(out, w, w * w), T.jacobian(out, h), T.hessian((out**2).sum(), h)]


def evaluate(inputs, outputs, mode):
    results = sg.function(inputs, outputs, mode)(*VALUES)
    for out, result in zip(outputs, results, strict=True):
        assert all(size in (None, actual) for size, actual in zip(out.type.shape, result.shape, strict=True))
    return results


@pytest.fixture
def python_loops(monkeypatch):
    """The names of the loops that Python has driven."""
    names = set()
    run = Scan.run

    def recording(op, *arguments):
        names.add(op.name)
        run(op, *arguments)

    monkeypatch.setattr(Scan, "run", recording)
    return names


@MODES
def test_the_values_are_those_of_a_python_loop(mode):
    xs, h, w = VALUES
    want = [h := np.tanh(x + h @ w) for x in xs]
    inputs = [sized(*shape) for shape in SHAPES["all"]]
    same(evaluate(inputs, [plain(*inputs)], mode), [want])


@pytest.mark.parametrize("loop", LOOPS)
def test_sizes_change_no_value_and_keep_a_loop_native(loop, python_loops):
    want = evaluate(*with_gradients(loop, UNSIZED), sg.Mode("py", None))
    python_loops.clear()
    evaluate(*with_gradients(loop, UNSIZED), "FAST_RUN")
    driven = set(python_loops)
    for known, shapes in SHAPES.items():
        graph = with_gradients(loop, shapes)
        same(evaluate(*graph, sg.Mode("py", None)), want)
        python_loops.clear()
        same(evaluate(*graph, "FAST_RUN"), want)
        assert python_loops <= driven, known


@pytest.mark.parametrize("loop", LOOPS)
def test_higher_derivatives(loop):
    want = evaluate(*with_higher_derivatives(loop, UNSIZED), sg.Mode("py", None))
    for known in ("all", "state"):
        same(evaluate(*with_higher_derivatives(loop, SHAPES[known]), sg.Mode("py", None)), want, rtol=1e-9)


@pytest.mark.parametrize("known", ["all", "state"])
def test_higher_derivatives_with_kernels(known, python_loops):
    got = evaluate(*with_higher_derivatives(plain, SHAPES[known]), "FAST_RUN")
    assert not python_loops
    same(got, evaluate(*with_higher_derivatives(plain, UNSIZED), sg.Mode("py", None)), rtol=1e-9)


def test_the_body_and_the_results_have_the_sizes():
    seen = []

    def step(x, older, old, w):
        seen.extend(variable.type.shape for variable in (x, older, old, w))
        return forget(old), x[:, None] * w

    state = {"initial": sized(2, 4), "taps": [-2, -1]}
    (states, products), _ = sg.scan(step, sized(5, 3), [state, None], sized(3, 2))
    assert seen == [(3,), (4,), (4,), (3, 2)]
    assert states.type.shape == (5, 4)
    assert products.type.shape == (5, 3, 2)
    assert sg.map(T.exp, sized(None, 3))[0].type.shape == (None, 3)
    assert stopped(sized(5, 3), sized(3), sized(3, 3)).type.shape == (None, 3)


def test_a_loop_without_sizes_gains_none():
    out, _ = sg.scan(lambda h: 2 * h, outputs_info=T.dvector(), n_steps=4)
    assert out.type == T.dmatrix


def test_one_step_is_not_broadcastable():
    out, _ = sg.scan(lambda h: 2 * h, outputs_info=sized(3), n_steps=1)
    assert (out.type.shape, out.broadcastable) == ((1, 3), (False, False))


def test_mismatches_are_found_as_the_loop_is_built():
    with pytest.raises(ValueError, match=r"\(3,\) and \(4,\)"):
        sg.scan(lambda x, h: x + h, sized(None, 3), sized(4))
    with pytest.raises(ValueError, match=r"output 0 has shape \(4,\), but a step changes that to \(3,\)"):
        sg.scan(lambda x, h: x, sized(None, 3), sized(4))


@MODES
@pytest.mark.parametrize("shapes", [((None, 3), (None,)), ((None, None), (4,))])
def test_sizes_that_only_one_side_knows_are_checked_by_the_loop(shapes, mode):
    xs, h = (sized(*shape) for shape in shapes)
    f = sg.function([xs, h], sg.scan(lambda x, h: x * h.sum(), xs, h)[0], mode)
    with pytest.raises(ValueError, match=r"has shape \(4,\), but a step changes that to \(3,\)"):
        f(rand(2, 3), rand(4))


@MODES
def test_a_sized_shared_variable_is_updated(mode):
    total = sg.shared(np.zeros(3), shape=(3,))
    xs = T.dmatrix()
    _, updates = sg.scan(lambda x: {total: forget(total) + x}, xs)
    assert updates[total].type == total.type
    sg.function([xs], [], mode, updates=updates)(VALUES[0])
    same(total.get_value(), VALUES[0].sum(0))


@MODES
def test_with_no_steps_a_stack_has_the_known_sizes(mode):
    table, positions = sized(None, 3), T.lvector()
    rows, _ = sg.map(lambda i: table[i], positions)
    assert sg.function([table, positions], rows, mode)(np.zeros((0, 3)), np.zeros(0, "int64")).shape == (0, 3)


def test_a_used_loop_survives_pickling():
    inputs, outputs = with_gradients(plain, SHAPES["all"])
    want = evaluate(inputs, outputs, "FAST_RUN")
    assert {"steady", "influences"} <= vars(outputs[0].owner.inputs[0].owner.op).keys()
    same(evaluate(*pickle.loads(pickle.dumps((inputs, outputs))), "FAST_RUN"), want)


@MODES
def test_step_rows_checks_the_length(mode):
    xs, steps = sized(None, 3), T.lscalar()
    assert StepRows()(xs, 5).type.shape == (5, 3)
    f = sg.function([xs, steps], StepRows()(xs, steps), mode)
    same(f(VALUES[0], 5), VALUES[0])
    with pytest.raises(ValueError, match="a sequence has 5 elements, but the loop takes 6 steps"):
        f(VALUES[0], 6)
    with pytest.raises(ValueError, match="cannot be negative"):
        f(VALUES[0], -1)
