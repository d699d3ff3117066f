"""An `ifelse` in a loop checks nothing in the branch that it skips. Values are worked out by hand."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.ops.scan.op import Scan
from tests.helpers import same

# Each fails if z has two elements, and is h + 1 if z is three ones.
BRANCHES = {
    "sizes": (lambda h, z: h + z, ValueError),
    "invariant sizes": (lambda h, z: h + z * T.ones(3), ValueError),
    "index": (lambda h, z: h + z[2], IndexError),
    "index array": (lambda h, z: h + z[T.arange(3)], IndexError),
    "varying index": (lambda h, z: h + z[T.cast(h[0] > 0, "int64") * 2], IndexError),
    "assert": (lambda h, z: h + T.opt.Assert()(z[0], z.sum() > 2), AssertionError),
    "reshape": (lambda h, z: h + z.reshape((3, 1))[:, 0], ValueError),
    "product": (lambda h, z: h + T.dot(np.eye(3), z), ValueError),
    "index of an index": (lambda h, z: h + z[T.argmax(z) + 2], IndexError),
}


def loop(branch, x, z, flags):
    return sg.scan(lambda flag, h: ifelse(flag, branch(h, z), h * 2), flags, x)[0]


def check(name, mode):
    branch, error = BRANCHES[name]
    x, z, flags = T.dvector(), T.dvector(), T.bvector()
    states = loop(branch, x, z, flags)
    by_x, by_z = sg.grad(states.sum(), [x, z])
    f = sg.function([x, z, flags], [states, by_x, by_z.sum()], mode)
    ones = np.ones(3)
    for _ in range(2):
        same(f(ones, ones, [1, 0]), [[2 * ones, 4 * ones], 3 * ones, 9])
        same(f(ones, ones[:2], [0, 0]), [[2 * ones, 4 * ones], 6 * ones, 0])
        with pytest.raises(error):
            f(ones, ones[:2], [0, 1])


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("mode", ["FAST_RUN", sg.Mode("py", None)], ids=["kernels", "py"])
def test_a_skipped_branch_is_not_checked(name, mode):
    check(name, mode)


@pytest.mark.parametrize("name", ["sizes", "index array", "assert"])
def test_a_skipped_branch_is_not_checked_on_a_gpu(name, gpu):
    check(name, None)


def test_in_nested_and_stopping_loops_with_an_update(device):
    x, z, total = T.dvector(), T.dvector(), sg.shared(np.zeros(3))

    def step(h):
        return ifelse(T.eq(h.shape[0], z.shape[0]), h + z, h * 2)

    nested, _ = sg.scan(lambda h: sg.scan(step, outputs_info=h, n_steps=2)[0][-1], outputs_info=x, n_steps=2)
    stopped, _ = sg.scan(lambda h: (step(h), sg.until(h[0] > 1)), outputs_info=x, n_steps=9)
    f = sg.function([x, z], stopped[:, 0], updates={total: total + nested[-1]})
    same([f(np.ones(3), np.ones(2)), f(np.ones(3), np.ones(3))], [[2, 4], [2, 3]])
    same(total.get_value(), [16 + 5] * 3)


def test_invariant_work_in_a_branch_keeps_the_loop_native(device, monkeypatch):
    monkeypatch.setattr(Scan, "run", None)
    x, w = T.dvector(), sg.shared(np.array([2.0, 3.0]))
    states, _ = sg.scan(lambda s, h: ifelse(s > 0, h * w[0], h + T.dot(w, w)), x, np.float64(1))
    same(sg.function([x], [states, sg.grad(states[-1], w)])([1, -1, 1]), [[2, 15, 30], [17 + 8, 12]])


def test_a_variable_from_outside_stays_outside():
    x, z = T.dvector(), T.dvector()
    outside = z[0]
    states, _ = sg.scan(lambda s, h: ifelse(s > 0, h * outside, h), x, np.float64(1))
    same(sg.function([x, outside], sg.grad(states[-1] + outside, outside))([1, -1, 1], 3), 7)
