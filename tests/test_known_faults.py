"""Kinds of fault that users have met in graph compilers. Right values come from NumPy or by hand."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, same


def test_sqrt_of_square_is_abs():
    x = T.dvector()
    v = np.array([-7.5, -0.25, 0.0, 3.0])
    same(sg.function([x], T.sqrt(T.sqr(x)))(v), np.abs(v))


def test_log_of_ratio_keeps_double_precision():
    x = T.dvector()
    v = np.array([3.0, 9.0, 0.1])
    a, b = sg.function([x], [T.log(x / 3), T.log(7 / x)])(v)
    same(a, np.log(v / 3), rtol=1e-13)
    same(b, np.log(7 / v), rtol=1e-13)


def test_backward_slices_match_numpy(device):
    x = T.dvector()
    cuts = [slice(a, b, c) for a, b, c in itertools.product((0, -1, None), (-5, 0, None), (-1, -2))]
    f = sg.function([x], [x[c] for c in cuts])
    for n in (0, 1, 4, 6):
        v = np.arange(float(n))
        for cut, got in zip(cuts, f(v), strict=True):
            same(got, v[cut])


def test_vector_to_offset_diagonal(device):
    x = T.dvector()
    v = np.array([2.0, 3.0, 5.0])
    offsets = (-2, -1, 0, 1, 2)
    for k, got in zip(offsets, sg.function([x], [T.diag(x, k) for k in offsets])(v), strict=True):
        same(got, np.diag(v, k))


def test_mutable_input_overlapping_a_readonly_input(device):
    row, mat = T.dvector(), T.dmatrix()
    f = sg.function([sg.In(row, mutable=True), mat], [row + 10, mat - 1])
    data = np.arange(6.0).reshape(3, 2)
    before = data.copy()
    got_row, got_mat = f(data[1], data)
    same(got_row, before[1] + 10)
    same(got_mat, before - 1)
    same(data, before)


def test_update_adds_a_reversed_view_of_itself(device):
    want = rand(6, 5)
    s = sg.shared(want.copy())
    mid = T.inc_subtensor(s[[0, 4]], 1.0)
    step = sg.function([], [], updates=[(s, mid + mid[::-1])])
    for _ in range(2):
        step()
        want[[0, 4]] += 1
        want = want + want[::-1]
        same(s.get_value(), want)


def test_dot_with_reversed_repeated_and_gappy_strides(device):
    m, x = T.dmatrix(), T.dvector()
    f = sg.function([m, x], [T.dot(m, x), T.dot(m, m.T)])
    big = rand(6, 6)
    mats = [big[:3, :3], big[::-2, ::2], big[::2, ::-2].T, big[:1, :3], np.broadcast_to(big[0, :3], (3, 3))]
    vecs = [big[0, ::-2], big[:3, 1], np.broadcast_to(np.float64(2), (3,))]
    for a, v in itertools.product(mats, vecs):
        mv, mm = f(a, v)
        same(mv, (a * v).sum(axis=1))
        same(mm, (a[:, None] * a[None]).sum(axis=2))


def test_dot_over_an_empty_axis_is_zero(device):
    m, x = T.dmatrix(), T.dvector()
    f = sg.function([m, x], T.dot(m, x))
    f(np.full((7, 2), np.nan), np.ones(2))  # leave junk in any reused buffer
    same(f(np.ones((7, 0)), np.ones(0)), np.zeros(7))


def test_python_int_literals_do_not_wrap_at_8_bits():
    assert sg.function([], T.pow(3, 6))() == 729


def test_max_and_min_propagate_nan_from_any_position(device):
    x = T.dvector()
    f = sg.function([x], [T.max(x), T.min(x), T.maximum(x, 0).sum()])
    for i in (0, 7, 18):
        v = rand(19)
        v[i] = np.nan
        same(f(v), [np.nan] * 3)


def test_constant_zero_times_nan_is_nan_without_unsafe_rewrites(device):
    x = T.dvector()
    same(
        sg.function([x], x * np.zeros(2), mode=sg.compile.get_default_mode().excluding("unsafe"))([np.nan, 4.0]),
        [np.nan, 0.0],
    )


def test_logsumexp_of_all_minus_infinity(device):
    x = T.dmatrix()
    v = np.array([[0.5, -np.inf, 2.0], [-np.inf, -np.inf, -np.inf]])
    f = sg.function([x], T.log(T.sum(T.exp(x), axis=1)))
    same(f(v), [scipy.special.logsumexp([0.5, 2.0]), -np.inf])


def test_grad_of_cumprod_with_a_zero(device):
    x = T.dvector()
    f = sg.function([x], sg.grad(T.cumprod(x).sum(), x))
    # a + ab + abc at (2, 0, 5): (1 + b + bc, a + ac, ab)
    same(f([2.0, 0.0, 5.0]), [1, 12, 0])


def test_grad_skips_the_undefined_branch_of_switch(device):
    x = T.dvector()
    cost = T.switch(x > 1, T.sqrt(x - 1), 3 * x).sum()
    same(sg.function([x], sg.grad(cost, x))([-2.0, 5.0]), [3.0, 0.25])


def test_grad_refuses_a_length_one_axis_that_meets_a_longer_one(device):
    a, b = T.dvector(), T.dvector()
    f = sg.function([a, b], sg.grad(((a + b) ** 2).sum(), a))
    with pytest.raises(ValueError, match="differ on axis 0"):
        f([1.0], [1.0, 2.0, 3.0])


def test_singular_solve_is_reported_and_function_survives(device):
    m, b = T.dmatrix(), T.dvector()
    f = sg.function([m, b], T.slinalg.solve(m, b))
    with pytest.raises(np.linalg.LinAlgError):
        f([[1.0, 2.0], [2.0, 4.0]], [1.0, 1.0])
    same(f([[2.0, 0.0], [1.0, 4.0]], [2.0, 9.0]), [1.0, 2.0])


def test_sum_of_forty_inputs(device):
    xs = [T.dvector() for _ in range(40)]
    vs = [rand(3, seed=i) for i in range(40)]
    same(sg.function(xs, T.add(*xs))(*vs), np.sum(vs, axis=0))


def test_softmax_on_very_wide_and_very_tall_input(device):
    x = T.fmatrix()
    f = sg.function([x], T.nnet.softmax(x))
    for shape in ((3, 20011), (7, 2592), (70001, 2)):
        v = rand(*shape).astype("float32")
        np.testing.assert_allclose(f(v), scipy.special.softmax(v.astype("float64"), axis=1), rtol=1e-4)


def test_shared_subexpressions_compile_in_linear_time():
    # 60 levels have about 10**12 paths: a compiler pass that walks paths never ends.
    # The deep graph is called on empty input, which still forces a lazy JIT to run.
    def fold(combine, a, b, levels):
        for _ in range(levels):
            a, b = b, combine(a, b)
        return b

    x, y = T.dvector(), T.dvector()
    empty, u, v = np.zeros(0), rand(2), rand(2, seed=1)
    same(sg.function([x, y], fold(T.arctan2, x, y, 60))(empty, empty), empty)
    same(sg.function([x, y], fold(T.arctan2, x, y, 10))(u, v), fold(np.arctan2, u, v, 10))


def test_pickle_a_graph_a_thousand_nodes_deep():
    x = T.dscalar()
    y = x
    for _ in range(1000):
        y = T.sin(y)
    x2, y2 = pickle.loads(pickle.dumps((x, y)))
    for _ in range(1000):
        y2 = y2.owner.inputs[0]
    assert y2 is x2
