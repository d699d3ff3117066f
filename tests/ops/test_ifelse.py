"""`ifelse` computes one branch, forwards and backwards."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from tests.helpers import same


class Logged(sg.Op):
    """The identity, which notes each run of itself and of its gradient."""

    def __init__(self, log, label):
        self.log, self.label = log, label

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        self.log.append(self.label)
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, output_grads):
        return [Logged(self.log, f"d{self.label}")(output_grads[0])]


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_only_what_is_needed_runs_and_only_once(mode):
    log, (p, q), x = [], T.iscalars(2), T.dvector()
    a, b, c = (Logged(log, label)(x) for label in "abc")
    cost = ifelse(p, a * 2, ifelse(q, b * 3, x)).sum() + ifelse(q, x * 5, a * c).sum()
    f = sg.function([p, q, x], [cost, sg.grad(cost, x)], mode)
    for flags, value, slope, ran in [
        ((1, 1), 14, 7, "a da"),
        ((0, 1), 16, 8, "b db"),
        ((1, 0), 8, 6, "a c da dc"),
        ((0, 0), 6, 5, "a c da dc"),
    ]:
        log.clear()
        same(f(*flags, [2]), [value, [slope]])
        assert sorted(log) == ran.split()


def test_an_untaken_branch_raises_nothing_and_spreads_no_nan(device):
    k, x, y = T.iscalar(), T.dvector(), T.dvector()
    safe = ifelse(k < x.shape[0], T.sqrt(x - 9) * y * x[k], x[:1] * 4)
    f = sg.function([k, x, y], [safe, *sg.grad(safe.sum(), [x, y])])
    same(f(5, [1, 2], [1, 2, 3]), [[4], [4, 0], [0, 0, 0]])
    same(f(0, [13], [3]), [[78], [3 * (2 + 13 / 4)], [26]])


def test_lists_constants_and_updates(device):
    c, state = T.dscalar(), sg.shared(np.array([1.0, 2.0]))
    new, other = ifelse(c, (state * 2, np.array([7.0, 8.0])), (state, -state))
    f = sg.function([c], other, updates={state: new + 1})
    same([f(0.5), f(0), state.get_value()], [[7, 8], [-3, -5], [4, 6]])


def test_in_a_loop(device):
    x, picks = T.dvector(), T.lvector()
    cheap, _ = sg.scan(lambda s, p: ifelse(s > 0, p + T.sqrt(s), p * 2), x, T.constant(1, dtype="float64"))
    f = sg.function([x], [cheap, sg.grad(cheap[-1], x)])
    assert len(f.program.segments) == 1
    same(f([4, -1, 1]), [[3, 6, 7], [0.5, 0, 0.5]])
    guarded, _ = sg.map(lambda k: ifelse(k < x.shape[0], x[k], x.sum()), picks)
    same(sg.function([x, picks], guarded)([1, 2], [1, 9]), [2, 3])


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"float32.*float64"):
        ifelse(T.iscalar(), T.fvector(), T.dvector())
    with pytest.raises(TypeError, match="use switch"):
        ifelse(T.ivector(), 1, 2)
    with pytest.raises(ValueError, match="one branch has 2 values"):
        ifelse(T.iscalar(), [1, 2], [3])
