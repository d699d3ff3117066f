"""Jacobians and their products, the ops that steer gradients, and ops made from graphs and functions."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import gradient as G
from tests.helpers import op_names, rand, run, same

W, X, U, V = rand(3, 4), rand(4, seed=1), rand(3, seed=2), rand(4, seed=3)
JACOBIAN = (1 - np.tanh(W @ X) ** 2)[:, None] * W


def test_jacobian_and_its_products(device):
    def build(w, x, u, v):
        y = T.tanh(T.dot(w, x))
        return [T.jacobian(y, x), T.Lop(y, x, u), T.Rop(y, x, v)]

    same(run(build, W, X, U, V), [JACOBIAN, U @ JACOBIAN, JACOBIAN @ V])


def test_a_known_gradient_replaces_what_would_reach_its_variable():
    def build(x, v):
        h = 2 * x
        cost = (h**2).sum() + x.sum()
        clipped = T.clip(sg.grad(cost, h), -0.5, 0.5)
        return [
            sg.grad(cost, x, known_grads={h: clipped}),
            sg.grad(cost, x, known_grads={cost: v[0]}),
            sg.grad(None, x, known_grads={h: v, 3 * h: v}),
            sg.grad(cost, x, consider_constant=iter([h])),
        ]

    same(run(build, X, V), [2 * np.clip(4 * X, -0.5, 0.5) + 1, V[0] * (8 * X + 1), 2 * V, np.ones(4)])


def test_products_add_up_outputs_that_depend_on_each_other():
    def build(x, v):
        h, a = 2 * x, x.type()
        inner = 2 * a
        first, second = sg.OpFromGraph([a], [inner, 3 * inner])(x)
        return [T.Lop([h, 3 * h], x, [v, v]), *T.Rop([h, 3 * h], x, v), sg.grad((first + second).sum(), x)]

    same(run(build, X, V), [8 * V, 2 * V, 6 * V, np.full(4, 8)])


def test_jacobian_of_any_rank():
    def build(w, x):
        return [*T.jacobian(w * x, (w, x)), T.jacobian(x.sum(), x), T.jacobian(x[:0], x), T.jacobian(x * x[0], x)[:, 1]]

    wanted = [np.eye(12).reshape(3, 4, 3, 4) * X, W[:, :, None] * np.eye(4), np.ones(4), np.zeros((0, 4))]
    same(run(build, W, X), [*wanted, [0, X[0], 0, 0]])


def test_hessian_and_its_product():
    def build(w, x, v):
        cost = T.exp(T.dot(w, x)).sum()
        hessian = T.hessian(cost, x)
        return [hessian, T.Rop(sg.grad(cost, x), x, v), T.hessian(x.sum(), [x])[0], sg.grad(hessian.trace(), x)]

    e = np.exp(W @ X)
    same(run(build, W, X, V), [W.T * e @ W, W.T * e @ W @ V, np.zeros((4, 4)), (e * (W**2).sum(1)) @ W])


def test_rop_of_several_outputs_and_variables():
    def build(w, x, v):
        totals, _ = sg.scan(lambda a, total: total * 2 + a, x, np.float64(0))
        return T.Rop([T.dot(w, x), x.sort(), T.floor(x), x.argmax(), totals[-1]], [w, x], [w, v])

    same(run(build, W, X, V), [W @ X + W @ V, V[X.argsort()], np.zeros(4), 0, V @ [8, 4, 2, 1]])


def test_disconnected_and_misshapen_products():
    x, y = T.dvectors("xy")
    for product, output in ((T.Lop, y * 2), (T.Rop, y), (T.Rop, x.shape)):
        with pytest.raises(G.DisconnectedInputError):
            product(output, x, x)
        with pytest.raises(ValueError, match="rank"):
            product(x * 2, x, x.sum())
    with pytest.raises(G.DisconnectedInputError):
        T.jacobian(y * 2, x)
    assert T.Rop(y * 2, x, x, "ignore", "None") is None
    same([T.Rop(y * 2, x, x).eval({y: U}), T.Rop(y, x, x, "ignore").eval({y: U})], np.zeros((2, 3)))


def test_subgraph_grad_in_stages():
    def build(w, x):
        hidden = T.tanh(T.dot(w, x))
        _, [at_hidden] = G.subgraph_grad([], [hidden], cost=hidden.sum() * 2)
        [slope], _, from_start, from_cost = G.subgraph_grad([x], [], {hidden: at_hidden}, x.sum(), details=True)
        return [slope, *from_start, *from_cost]

    same(run(build, W, X), [2 * JACOBIAN.sum(0) + 1, 2 * JACOBIAN.sum(0), np.ones(4)])


def test_ops_that_steer_the_gradient():
    steers = [sg.compile.view_op, G.zero_grad, G.disconnected_grad, G.consider_constant]
    steers += [lambda x: G.grad_clip(x, -0.1, 0.3), lambda x: G.grad_scale(x, -0.1)]
    x = X.astype("float32")
    got = run(lambda v: [sg.grad((steer(v) * v).sum(), v) for steer in steers], x)
    same(got, [2 * x, x, x, x, x + x.clip(-0.1, 0.3), 0.9 * x])
    assert {value.dtype.name for value in got} == {"float32"}


def test_ops_that_refuse_a_gradient():
    x = T.dscalar()
    with pytest.raises(G.DisconnectedInputError):
        sg.grad(G.disconnected_grad(x), x)
    with pytest.raises(G.NullTypeGradError):
        sg.grad(G.undefined_grad(x), x)
    with pytest.raises(G.NullTypeGradError, match="iv"):
        sg.grad(T.iv(x, 1), x)
    with pytest.raises(ValueError, match="lower bound"):
        G.grad_clip(x, 1, -1)


def test_rewrites_see_through_views_and_graph_ops():
    x = T.dscalar()
    inner = sg.OpFromGraph([x], [1 + T.exp(x)])
    f = sg.function([x], T.log(G.zero_grad(sg.OpFromGraph([x], [inner(x)])(x))))
    assert f(800) == 800
    assert op_names(f) == ["Elemwise"]


def test_graph_op_with_shared_and_dependent_inputs(device):
    a, b, scale = T.dvector(), T.dvector(), sg.shared(3.0)
    op = sg.OpFromGraph([a, b], [a * b * scale, a.shape[0], b], name="product")

    def build(x):
        out = op(x, x * 2)
        return [*out, *sg.grad(out[0].sum(), [x, scale])]

    same(run(build, X), [6 * X**2, 4, 2 * X, 12 * X, (2 * X**2).sum()])


def test_graph_op_overrides():
    a, b, g = T.dscalars("abg")
    overrides = [
        ({"grad_overrides": lambda inputs, grads: [grads[0] * 7, inputs[1]]}, [7, 3]),
        ({"grad_overrides": sg.OpFromGraph([a, b, g], [g * 7, b])}, [7, 3]),
        ({"grad_overrides": ["default", None]}, [3, 0]),
        ({"lop_overrides": [lambda inputs, outputs, grads: outputs[0] * grads[0], "default"]}, [6, 2]),
    ]
    for options, wanted in overrides:
        op = sg.OpFromGraph([a, b], [a * b], **options)
        same(sg.function([a, b], sg.grad(op(a, b), [a, b]), "FAST_COMPILE", on_unused_input="ignore")(2, 3), wanted)


def test_graph_op_errors():
    a, b = T.dscalars("ab")
    with pytest.raises(sg.MissingInputError):
        sg.OpFromGraph([a], [a * b])
    op = sg.OpFromGraph([a, b], [a * 2, b * 2])
    with pytest.raises(G.DisconnectedInputError):
        sg.grad(op(a, b)[0], b)
    with pytest.raises(ValueError, match="expected 2 inputs"):
        op(a)
    with pytest.raises(TypeError):
        op(a, T.dvector())


@sg.as_op([T.dvector, T.lscalar], [T.dvector, T.dscalar])
def head_and_total(x, n):
    return x[:n], x.sum()


def test_as_op(device):
    x = T.dvector()
    head, total = head_and_total(x * 2, 3)
    f = pickle.loads(pickle.dumps(sg.function([x], [head + total, head.shape])))
    same(f(X), [2 * X[:3] + 2 * X.sum(), [3]])
    with pytest.raises(TypeError, match="expected types"):
        sg.as_op([x], [T.dvector])


def test_test_values_pass_through_composed_ops():
    x = T.dvector()
    x.tag.test_value = X
    with sg.change_flags(compute_test_value="raise"):
        op = sg.OpFromGraph([x], [x**3])
        built = [T.hessian(op(x).sum(), x), T.Rop(op(x), x, x), x[x > 0].sort(), T.erf(x).repeat(2).shape]
    same([out.tag.test_value for out in built], [np.diag(6 * X), 3 * X**3, np.sort(X[X > 0]), [8]])
