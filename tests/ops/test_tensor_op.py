"""One shape rule gives an op's types, its inferred shapes, and its checks on every linker."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import dim
from tests.helpers import op_names, rand, same

MODES = [sg.Mode("py", None), sg.Mode("py", "fast_run"), sg.Mode("cvm", None), None]


class Pairs(sg.TensorOp):
    """The sums of neighbouring columns, scaled by a vector with one number for each row."""

    __props__ = ()

    def make_node(self, x, scale):
        return self.apply_to([T.as_tensor_variable(x), T.as_tensor_variable(scale)], x.dtype)

    def shapes(self, require, x, scale):
        require(dim.equal(x[1] % 2, 0), "the shape {} has an odd number of columns.", x)
        return [[require.same(x[0], scale[0], "{} rows, but {} scales.", x[0], scale[0]), x[1] // 2]]

    def perform(self, node, inputs, output_storage):
        x, scale = inputs
        output_storage[0][0] = (x[:, ::2] + x[:, 1::2]) * scale[:, None]

    def lower_to(self, ctx, node, x, scale):
        return ctx.map(ctx.shapes[0], lambda i, j: (x[i, j * 2] + x[i, j * 2 + 1]) * scale[i])


def sized(*shape):
    return T.tensor("float64", shape=shape)


def test_types_follow_from_the_rule():
    assert Pairs()(T.dmatrix(), T.dvector()).type == T.dmatrix
    assert Pairs()(T.drow(), T.dvector()).type == T.drow
    assert Pairs()(sized(None, 6), sized(5)).type.shape == (5, 3)
    assert Pairs()(sized(None, 6), np.ones(5)).type.shape == (5, 3)
    assert Pairs()(T.dmatrix(), np.ones(5)).type == T.dmatrix  # the program gave no sizes


def test_a_size_of_one_does_not_make_an_axis_broadcastable():
    y = Pairs()(sized(4, 2), T.dvector())
    assert (y.type.shape, y.broadcastable) == ((4, 1), (False, False))
    with pytest.raises(ValueError, match="Only an axis declared broadcastable"):
        y + sized(4, 3)


def test_known_sizes_that_do_not_fit_are_an_error_at_once():
    with pytest.raises(ValueError, match=r"Pairs: the shape \(None, 5\) has an odd.*\nBuilt at .*test_tensor_op"):
        Pairs()(sized(None, 5), T.dvector())
    with pytest.raises(ValueError, match="3 rows, but 4 scales"):
        Pairs()(sized(3, None), sized(4))


@pytest.mark.parametrize("mode", MODES)
def test_every_linker_makes_the_checks(mode, device):
    x, scale = T.dmatrix(), T.dvector()
    f = sg.function([x, scale], Pairs()(x, scale), mode)
    same(f([[1, 2, 3, 4]], [2]), [[6, 14]])
    with pytest.raises(ValueError, match=r"\(1, 3\) has an odd"):
        f(rand(1, 3), rand(1))
    with pytest.raises(ValueError, match="2 rows, but 1 scales"):  # NumPy would have broadcast
        f(rand(2, 4), rand(1))


@sg.as_op(itypes=[T.dmatrix], otypes=[T.dmatrix], infer_shape=lambda node, shapes: shapes)
def never_run(x):
    raise RuntimeError("only the shape was asked for")


@pytest.mark.parametrize("linker", ["py", "cvm"])
@pytest.mark.parametrize(
    "build",
    [lambda x: x[1:, ::2], lambda x: x.reshape((-1, 2)), lambda x: x[2], lambda x: x[[0, 0, 1]], lambda x: x.T[::-3]],
)
def test_asking_for_a_shape_runs_nothing(build, linker):
    x = T.dmatrix()
    f = sg.function([x], build(never_run(x)).shape, sg.Mode(linker, "fast_run"))
    for value in rand(3, 4), rand(5, 2):
        assert tuple(f(value)) == build(value).shape


@pytest.mark.parametrize("linker", ["py", "cvm"])
@pytest.mark.parametrize(
    "build, error",
    [
        (lambda x: Pairs()(x, x[:, 0]), ValueError),
        (lambda x: x.reshape((-1, 2)), ValueError),
        (lambda x: x[7], IndexError),
        (lambda x: T.specify_shape(x, (None, 4)), AssertionError),
        (lambda x: T.exp(T.specify_shape(x, (4, 4))).T, AssertionError),
    ],
)
def test_an_inferred_shape_keeps_the_checks(build, error, linker, device):
    x = T.dmatrix()
    f = sg.function([x], build(x).shape, sg.Mode(linker, "fast_run"))
    with pytest.raises(error):
        f(rand(3, 3))


def test_known_sizes_fold_away():
    x = sized(None, 6)
    f = sg.function([x], x.shape[1] * 2)
    assert (op_names(f), f(rand(1, 6))) == ([], 12)
    assert T.zeros((x.shape[1], 2)).type.shape == (6, 2)
    assert x.reshape((x.shape[0], 2, -1)).type.shape[:2] == (None, 2)
    assert len(list(x[0])) == 6


@pytest.mark.parametrize("mode", MODES)
def test_specify_shape(mode, device):
    x, n = T.dmatrix(), T.lscalar()
    y = T.specify_shape(x, (None, 3))
    assert (y.type.shape, T.specify_shape(y, (2, None)).type.shape) == ((None, 3), (2, 3))
    assert (T.specify_shape(x, (n, 3)).type.shape, sg.grad(y.sum(), x).type) == ((None, 3), x.type)
    f = sg.function([x], y * 2, mode)
    same(f(rand(5, 3)), rand(5, 3) * 2)
    with pytest.raises(AssertionError, match=r"expected shape \(5, 3\), got \(5, 4\)"):
        f(rand(5, 4))
    for wrong in (None, 4), (3,):
        with pytest.raises(ValueError, match="SpecifyShape"):
            T.specify_shape(y, wrong)


def test_specify_shape_still_serves_in_an_update(device):
    w = sg.shared(np.ones((3, 1)))
    sg.function([], updates=[(w, T.specify_shape(w * 2, w.get_value().shape))])()
    same(w.get_value(), np.full((3, 1), 2))


@pytest.mark.parametrize("x", [T.dmatrix(), sized(2, 3)])
def test_a_users_own_body_for_a_library_op_is_not_held_to_its_rule(x):
    class Gram(T.Dot):
        def __init__(self):
            self.shapes = []

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0] @ inputs[1].T

    value = rand(2, 3)
    same(sg.function([x], Gram()(x, x))(value), value @ value.T)
    same(sg.function([x], Gram()(x, x).shape)(value), [2, 2])


def layers(y, count):
    for _ in range(count):
        y = T.tanh(y.reshape((y.shape[0], 2, -1))).dimshuffle(0, 2, 1).reshape((y.shape[0], -1))[:, ::-1]
    return y


def test_a_branch_needs_no_formulas():
    x, train = T.dmatrix(), T.iscalar()
    assert "SizeFormula" not in op_names(sg.function([x, train], sg.ifelse.ifelse(train, layers(x, 5), x)))


@pytest.mark.parametrize("count", [1, 4, 40])
def test_the_shape_of_a_long_chain_stays_one_segment(count):
    x = T.dmatrix()
    f = sg.function([x], layers(x, count)[1:].shape)
    assert len(f.program.segments) == 1
    assert tuple(f(rand(3, 4))) == (2, 4)
    with pytest.raises(ValueError, match="cannot reshape"):
        f(rand(3, 5))


def test_an_inferred_shape_can_be_saved(tmp_path):
    x = T.dmatrix()
    graph = sg.function([x], x.reshape((-1, 2)).shape).maker.fgraph
    sg.save([graph.inputs, graph.outputs], tmp_path / "shape.sg")
    same(sg.function(*sg.load(tmp_path / "shape.sg"))(rand(3, 4)), [[6, 2]])


@pytest.mark.parametrize("build", [lambda x, w: sg.grad((x * w).sum(), w), lambda x, w: T.zeros_like(x + w)])
def test_a_result_has_the_sizes_that_its_type_promised(build, device):
    x, w = T.dmatrix(), sg.shared(np.ones((2, 3)), shape=(2, 3))
    f = sg.function([x], build(x, w))
    assert f(rand(2, 3)).shape == (2, 3)
    with pytest.raises((AssertionError, ValueError)):
        f(rand(2, 4))


@pytest.mark.parametrize("linker", ["py", "cvm"])
def test_a_size_that_depends_on_the_data_is_read_from_the_output(linker):
    x = T.dmatrix()
    f = sg.function([x], [x[x > 0].shape, T.extra_ops.Unique()(x).shape], sg.Mode(linker, "fast_run"))
    same(f([[1.0, -1], [1, 2]]), [[3], [3]])
