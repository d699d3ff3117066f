"""What `scan` and its shorthands mean. Values are worked out by hand or by a Python loop."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from symgraph import sparse
from symgraph.gradient import verify_grad
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import rand, run, same

MODES = pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])


def S(value):
    return sg.shared(np.array(value, "float64"))


class Doubled(sg.Op):
    """An op that only Python can run."""

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = np.asarray(2 * inputs[0])

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]


def arguments():
    def doubling(p):
        return p * 2, sg.until(p * 2 > 5)

    return [
        (sg.scan(lambda s, p, c: 100 * s + 10 * p + c, S([1, 2]), S(3), S(4)), [134, 1544]),
        (sg.scan(lambda s: s, S([1, 2, 3]), go_backwards=True), [3, 2, 1]),
        (sg.scan(lambda p, q: p + q, [S([1, 2, 3]), S([10, 20])]), [11, 22]),
        (sg.scan(lambda s: [s], S([1, 2, 3]), n_steps=2), [1, 2]),
        (sg.scan(lambda p, q: 10 * p + q, outputs_info=dict(initial=S([1, 2]), taps=[-2, -1]), n_steps=2), [12, 32]),
        (sg.scan(lambda p, q: 10 * p + q, dict(input=S([1, 2, 3, 4]), taps=[-1, 1]), go_backwards=True), [24, 13]),
        (sg.scan(lambda p, q: 10 * p + q, dict(input=S([1, 2, 3, 4, 5]), taps=[-3, -1])), [13, 24]),
        (sg.scan(doubling, outputs_info=S(1), n_steps=9), [2, 4, 8]),
        (sg.scan(doubling, outputs_info=S(1), n_steps=2), [2, 4]),
        (sg.scan(lambda: S([7, 8]), n_steps=2), [[7, 8], [7, 8]]),
        (sg.map(lambda s: s * s, S([2, 3])), [4, 9]),
        (sg.foldl(lambda s, p: 10 * p + s, S([1, 2, 3]), S(0)), 123),
        (sg.foldr(lambda s, p: 10 * p + s, S([1, 2, 3]), S(0)), 321),
        (sg.scan(lambda s, p: Doubled()(p) + s, S([1, 2, 3]), S(1)), [3, 8, 19]),
    ]


def test_arguments(device):
    cases = arguments()
    same(sg.function([], [out for (out, _), _ in cases])(), [want for _, want in cases])


@pytest.mark.parametrize("mode", [sg.Mode("py", None), sg.Mode("py", "fast_run"), sg.Mode("cvm", None)])
def test_arguments_in_other_modes(mode):
    cases = arguments()
    same(sg.function([], [out for (out, _), _ in cases], mode)(), [want for _, want in cases])


def test_states_that_trade_places_and_are_transposed(device):
    def build(a, b):
        return sg.scan(lambda a, b: (b.T, a + a[::-1]), outputs_info=[a, b], n_steps=3)[0]

    for size in (2, 40):
        a, b = history = rand(size, size), rand(size, size, seed=1)
        states = [history := (history[1].T, history[0] + history[0][::-1]) for _ in range(3)]
        same(run(build, a, b), list(np.swapaxes(states, 0, 1)))


def test_shared_variables_are_updated_at_each_step(device):
    total, scale = S([0, 1]), S(2)
    outside = total * scale  # a non-sequence keeps the value from before the loop
    seen, updates = sg.scan(lambda fixed: (total + fixed, {total: total + scale}), non_sequences=outside, n_steps=3)
    assert type(updates) is sg.OrderedUpdates
    same(sg.function([], seen, updates=updates)(), [[0, 3], [2, 5], [4, 7]])
    same(total.get_value(), [6, 7])
    nothing, updates = sg.scan(lambda: [(scale, scale + 1)], n_steps=3)
    sg.function([], [], updates=updates)()
    assert (nothing, scale.get_value()) == (None, 5)


def test_default_updates_advance_at_each_step():
    def step(increment):
        ticks = S(0)
        ticks.default_update = ticks + increment
        return ticks

    f = sg.function([], sg.map(step, S([1, 2, 3]))[0])
    same([f(), f()], [[0, 1, 3], [6, 7, 9]])


def test_ordered_updates_refuse_a_clash():
    a, b = S(0), S(1)
    assert list(sg.OrderedUpdates({a: b}) + {b: a}) == [a, b]
    with pytest.raises(KeyError, match="updated twice"):
        sg.OrderedUpdates({a: b}) + {a: a + 1}


@MODES
def test_zero_steps(mode):
    x, w = T.dmatrix(), T.dmatrix()
    rows, _ = sg.map(lambda t: T.dot(x[t], w), T.arange(x.shape[0]))
    f = sg.function([x, w], [rows, sg.grad(rows.sum(), w)], mode)
    got, gradient = f(np.zeros((0, 2)), rand(2, 3))
    assert len(got) == 0
    same(gradient, np.zeros((2, 3)))
    with pytest.raises(IndexError):
        sg.function([x, w], rows[-1], mode)(np.zeros((0, 2)), rand(2, 3))


def test_indices_that_vary_by_step(device):
    x, picks = T.dmatrix(), T.lvector()
    rows, _ = sg.scan(lambda k, seen: T.inc_subtensor(seen[k, 1:], x[k, :-1] * seen[0, 0]), picks, T.ones_like(x))
    f = sg.function([x, picks], [rows[-1], sg.grad(rows[-1].sum(), x)])
    assert len(f.program.segments) == 1
    same(f([[1, 2], [3, 4]], [1, -1, 0]), [[[1, 2], [1, 7]], [[1, 0], [2, 0]]])
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        f([[1, 2], [3, 4]], [0, 2])


def test_sizes_that_vary_by_step(device):
    x = T.dvector()
    sums, _ = sg.map(lambda t: (x[: t + 1] ** 2).sum(), T.arange(3))
    same(sg.function([x], [sums, sg.grad(sums.sum(), x)])([1, 2, 3]), [[1, 5, 14], [6, 8, 6]])


def test_gradient_inside_the_body():
    x = T.dvector()
    y = T.sin(x) * x[0]
    rows, _ = sg.scan(lambda k, y, x: sg.grad(y[k], x), T.arange(y.shape[0]), non_sequences=[y, x])
    v = rand(3)
    same(rows.eval({x: v}), np.diag(np.cos(v) * v[0]) + np.outer(np.sin(v), [1, 0, 0]))


def test_truncated_gradient():
    x, start = T.dvector(), T.dscalar()
    totals, _ = sg.scan(lambda s, p: 2 * p + s, x, start, truncate_gradient=2)
    f = sg.function([x, start], sg.grad(totals[-1], [x, start]))
    same(f([1, 1, 1, 1], 0), [[0, 0, 2, 1], 0])
    same(f([1, 1], 0), [[2, 1], 4])


def test_third_derivative_and_gradient_through_an_update():
    x, power = T.dscalar(), S(1)
    _, updates = sg.scan(lambda: {power: power * x}, n_steps=5)
    same(sg.grad(sg.grad(sg.grad(updates[power], x), x), x).eval({x: 2}), 5 * 4 * 3 * 2**2)


def test_gradient_through_a_python_op():
    verify_grad(
        lambda x, w: sg.scan(lambda s, p: T.sin(Doubled()(p * w) + s), x, w)[0], [rand(4), rand()], rng=np.random
    )


def test_connections_are_followed_through_the_steps():
    a, b, unused = T.dscalars(3)
    (first, _, _), _ = sg.scan(lambda p, q, r: (q, p * b, r * unused), outputs_info=[a, a, unused], n_steps=3)
    same(sg.grad(first[-1], b).eval({a: 3, b: 5, unused: 0}), 3)
    with pytest.raises(sg.gradient.DisconnectedInputError):
        sg.grad(first[-1], unused)


@pytest.mark.parametrize("steps, padding", [(6, False), (7, True)])
def test_checkpoints(steps, padding):
    x, start = T.dvector(), T.dscalar()
    kept, _ = sg.scan_checkpoints(lambda s, p: p * s, x, start, save_every_N=3, padding=padding)
    f, v = sg.function([x, start], [kept, sg.grad(kept[-1], x)]), rand(steps)
    same(f(v, 2), [2 * np.cumprod(v)[[2, 5, 6][: -(-steps // 3)]], 2 * v.prod() / v])
    if not padding:
        with pytest.raises(ValueError, match="must divide"):
            f(rand(7), 2)


def test_test_values():
    with sg.change_flags(compute_test_value="raise"):
        x, w = T.dmatrix(), S(3)
        x.tag.test_value = np.ones((2, 1))
        rows, _ = sg.scan(lambda row, h: h * w + row, x, x[0])
        same(rows.tag.test_value, [[4], [13]])
        same(sg.grad(rows[-1, 0], w).tag.test_value, 7)


def test_a_function_with_a_loop_pickles():
    x = T.dvector()
    totals, _ = sg.scan(lambda s, p: p * s, x, S(1))
    same(pickle.loads(pickle.dumps(sg.function([x], sg.grad(totals[-1], x))))([2, 3, 4]), [12, 8, 6])


@MODES
def test_bad_sizes(mode):
    x, n = T.dvector("x"), T.iscalar()
    f = sg.function([x, n], sg.scan(lambda s, p: p + s, x, S(0), n_steps=n)[0], mode)
    with pytest.raises(ValueError, match="a sequence has 2 elements, but the loop takes 3 steps"):
        f([1, 2], 3)
    with pytest.raises(ValueError, match="cannot be negative"):
        f([1, 2], -1)
    grown, _ = sg.scan(lambda p: T.concatenate([p, p]), outputs_info=x, n_steps=2)
    with pytest.raises(ValueError, match=r"output 0.* has shape \(2,\), but a step changes that to \(4,\)"):
        sg.function([x], grown, mode)([1, 2])


def test_bad_arguments():
    x, w = T.dvector(), S(2)
    with pytest.raises(ValueError, match=r"output 0 starts as a TensorType\(int8.*makes it a TensorType\(float64"):
        sg.scan(lambda s, p: p + s, x, T.constant(0))
    with pytest.raises(ValueError, match="gives 2 outputs, but outputs_info has 1"):
        sg.scan(lambda s, p: (p, s), x, w)
    with pytest.raises(ValueError, match="give n_steps"):
        sg.scan(lambda p: p, outputs_info=w)
    with pytest.raises(ValueError, match="must be negative"):
        sg.scan(lambda p: p, outputs_info=dict(initial=x, taps=[1]), n_steps=2)
    with pytest.raises(sg.MissingInputError, match="non_sequences"):
        sg.scan(lambda s: s * w, x, strict=True)
    same(sg.scan(lambda s, w: s * w, x, non_sequences=w, strict=True)[0].eval({x: [1]}), [2])


def test_rop():
    x, v = T.dvectors(2)
    products, _ = sg.scan(lambda s, p: p * s, x, S(1))
    same(sg.gradient.Rop(products, x, v).eval({x: [2, 3, 4], v: [1, 0, 1]}), [1, 3, 12 + 6])


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
def test_random_draws(streams, device):
    stream, w = streams(1), S(1)
    once = stream.uniform((3,))
    (fresh, fixed), updates = sg.scan(lambda once: (w * stream.uniform((3,)), once), non_sequences=once, n_steps=4)
    f = sg.function([], [fresh, fixed, sg.grad(fresh.sum(), w)], updates=updates)
    assert streams is RandomStreams or all(segment.device for segment in f.program.segments)
    (first, repeated, gradient), (second, _, _) = f(), f()
    assert len(np.unique([first, second])) == 24
    assert len(np.unique(repeated)) == 3
    same(gradient, first.sum())  # the gradient sees the same draws


@MODES
def test_a_broadcastable_state_must_stay_of_size_one(mode):
    x = T.dmatrix()
    totals, _ = sg.scan(lambda row, total: total * row, x, T.ones(1, "float64"))
    f = sg.function([x], [totals, sg.grad(totals[-1].sum(), x)], mode)
    same(f([[2], [3]]), [[[2], [6]], [[3], [2]]])
    with pytest.raises(ValueError, match=r"output 0.* has shape \(1,\), but a step changes that to \(2,\)"):
        f([[2, 3]])


def test_a_sparse_matrix_in_the_body():
    m, x = sparse.csr_matrix(dtype="float64"), T.dvector()
    powers, _ = sg.scan(lambda p: sparse.dot(m, p), outputs_info=x, n_steps=2)
    f = sg.function([m, x], [powers, *sg.grad(powers[-1].sum(), [x, m])])
    got, by_x, by_m = f(scipy.sparse.eye(2, format="csr") * 3, [1, 2])
    same([got, by_x, by_m.toarray()], [[[3, 6], [9, 18]], [9, 9], [[6, 12], [6, 12]]])


@pytest.mark.parametrize("built, used", [("float32", "float64"), ("float64", "float32")])
def test_a_quotient_of_integers_keeps_its_dtype_under_another_floatx(built, used, tmp_path):
    k, x = T.lvector(), T.fscalar()
    with sg.change_flags(floatX=built):
        thirds, _ = sg.map(lambda v: v / 3, k)
        totals, _ = sg.scan(lambda v, total: total * x + v / 3, k, k[0] / 3)
        f = sg.function([k, x], [thirds, totals])
        sg.save(f, tmp_path / "f.sg")
    with sg.change_flags(floatX=used):
        for again in (sg.function([k, x], [thirds, totals]), sg.load(tmp_path / "f.sg"), pickle.loads(pickle.dumps(f))):
            results = again([1, 2], 2)
            same(results, [[1 / 3, 2 / 3], [1, 8 / 3]])
            assert [result.dtype for result in results] == [built] * 2
        same(sg.grad(totals[-1], x).eval({k: [1, 2], x: 2}), 5 / 3, rtol=1e-6)


def test_a_loop_of_one_step_may_change_a_states_type():
    x = T.dvector()
    totals, _ = sg.scan(lambda s, total: total + s, x, 1, n_steps=1)
    same(sg.function([x], [totals, sg.grad(totals.sum(), x)])([0.5, 9]), [[1.5], [1, 0]])
    doubled, _ = sg.scan(lambda p, q: p + q, outputs_info=dict(initial=x, taps=[-1, -1]), n_steps=2)
    same(doubled.eval({x: [3]}), [6, 12])
