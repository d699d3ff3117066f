"""A loop that stops early pays only for the steps that it takes. Values come from NumPy, or are worked out by hand."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.link import stretches
from symgraph.ops.scan.op import Scan
from tests.helpers import same

ENDLESS = 10**15  # no machine has memory for so many rows, nor time for so many steps


def doubling(x, limit=ENDLESS, **options):
    return sg.scan(lambda h: (h * 2, sg.until(h.sum() > 10)), outputs_info=x, n_steps=limit, **options)[0]


def check_doubling(mode):
    x = T.dvector()
    states = doubling(x)
    slope = sg.grad((states**2).sum(), x)
    truncated = sg.grad(doubling(x, truncate_gradient=2)[-1].sum(), x)
    f = sg.function([x], [states, states.shape, slope, sg.grad(slope.sum(), x), truncated], mode)
    same(f([1, 2]), [[[2, 4], [4, 8], [8, 16]], [3, 2], [168, 336], [168, 168], [0, 0]])


def test_the_limit_costs_nothing(device):
    check_doubling(None)


@pytest.mark.parametrize("mode", [sg.Mode("py", None), sg.Mode("cvm", None), "FAST_COMPILE", "DebugMode"])
def test_the_limit_costs_nothing_in_other_modes(mode):
    check_doubling(mode)


def test_a_loop_goes_on_from_one_stretch_to_the_next(device, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 1)  # they end after 1, 2, 4 and 8 steps
    monkeypatch.setattr(Scan, "run", None)  # Python drives no single step
    x, bound = T.dmatrix(), T.dscalar()

    def step(row, weight, total):
        return [total + row, weight * row, 3 * total], sg.until(row[0] >= bound)

    (totals, products, tripled), _ = sg.scan(step, [x, np.arange(9.0)], [np.zeros(2), None, None])
    f = sg.function([x, bound], [totals, products, tripled[-1], sg.grad(totals[-1].sum(), x)])
    rows = np.arange(18.0).reshape(2, 9).T
    for last in (0, 2, 3, 4, 20):
        taken = rows[: last + 1]
        weighted = taken * taken[:, :1]
        used = np.repeat(rows[:, :1] <= last, 2, 1)
        same(f(rows, last), [taken.cumsum(0), weighted, 3 * taken[:-1].sum(0), used])


def test_no_steps_and_bad_lengths(device):
    x, n = T.dvector(), T.lscalar()
    f = sg.function([x, n], sg.scan(lambda s: (s + 1, sg.until(s > 0)), x, n_steps=n)[0])
    same([f([1, 2], 0), f([1, 2], 2)], [[], [2]])
    with pytest.raises(ValueError, match="a sequence has 2 elements, but the loop takes 3 steps"):
        f([1, 2], 3)
    with pytest.raises(ValueError, match="cannot be negative"):
        f([1, 2], -1)


def test_inside_another_loop(device):
    x = T.dmatrix()
    (lasts, sums), _ = sg.map(lambda row: [doubling(row)[-1], doubling(row).sum()], x)
    f = sg.function([x], [lasts, sums, sg.grad(lasts.sum(), x)])
    same(f([[1, 2], [5, 6]]), [[[8, 16], [10, 12]], [42, 22], [[8, 8], [2, 2]]])
    same(sg.function([x], lasts)([[1, 2], [5, 6]]), [[8, 16], [10, 12]])


def test_the_listing_shows_the_kernels():
    x = T.dvector()
    f = sg.function([x], doubling(x))
    assert "in stretches: 1 node\n" in str(f.program)
    assert "kernel" in str(f.program)
    assert "in Python" not in str(sg.explain(f))


@pytest.mark.parametrize("options", [{}, {"n_steps": 10**12}, {"truncate_gradient": 2}])
def test_a_range_as_long_as_the_limit_is_never_made(options, device):
    x, limit = T.dscalar(), T.lscalar()

    def step(before, k, total):
        return total + k * x + before, sg.until(k > 6)

    totals, _ = sg.scan(step, dict(input=T.arange(1, limit, 2), taps=[-1, 0]), x, **options)
    f = sg.function([x, limit], [totals, sg.grad(totals[-1], x)])
    assert sum(isinstance(node.op, Scan) for node in f.maker.fgraph.toposort()) == 2
    same(f(2, ENDLESS), [[9, 22, 41], 12 if "truncate_gradient" in options else 16])
    if "n_steps" in options:
        with pytest.raises(ValueError, match="fewer elements"):
            f(2, 100)
    else:
        same(f(2, 6), [[9, 22], 9])


def test_a_constant_range_is_never_made():
    squares, _ = sg.scan(lambda k: (k * k, sg.until(k > 1)), T.arange(ENDLESS))
    same(squares.eval(), [0, 1, 4])
