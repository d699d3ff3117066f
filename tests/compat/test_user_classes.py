"""Classes written as Theano's documentation taught."""

import pickle

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph import scalar
from symgraph.opt import optimizers
from symgraph.opt.registry import REWRITES
from tests.helpers import op_names, rand, run, same


class Double(sg.Op):
    __props__ = ()
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * 2

    def __call__(self, x):
        return super(sg.Op, self).__call__(x)

    def infer_shape(self, node, shapes):
        return shapes

    def c_code(self, *args):
        raise AssertionError("C code is never asked for")


class Cube(sg.Op):
    """Only a thunk, and only a forward derivative."""

    itypes = otypes = (T.dvector,)

    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        source, target = storage_map[node.inputs[0]], storage_map[node.outputs[0]]

        def thunk():
            target[0] = source[0] ** 3

        return thunk

    def R_op(self, inputs, eval_points):
        return [3 * inputs[0] ** 2 * eval_points[0]]


class Destroyer(Double):
    destroy_map = {0: [0]}  # noqa: RUF012

    def perform(self, node, inputs, output_storage):
        inputs[0] *= 2
        output_storage[0][0] = inputs[0]


class Reversed(Double):
    view_map = {0: [0]}  # noqa: RUF012

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0][::-1]


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_ops(device, mode):
    def build(x):
        e = T.exp(x)
        return [Double()(x) + 1, Cube()(x), Destroyer()(x), Destroyer()(e), e, Reversed()(e) + e, Reversed()(x)]

    value = rand(4)
    got, e = run(build, value, mode=mode), np.exp(value)
    same(got, [value * 2 + 1, value**3, value * 2, e * 2, e, e[::-1] + e, value[::-1]])
    same(value, rand(4))
    assert not np.shares_memory(got[-1], value)


def test_a_view_of_a_shared_variable_outlives_its_update():
    w = sg.shared(np.arange(3.0))
    same(sg.function([], Reversed()(w), updates={w: w + 1})(), [2, 1, 0])


def test_infer_shape_spares_the_op():
    x = T.dvector()
    assert "Double" not in op_names(sg.function([x], Double()(x).shape))


def test_test_values_survive_a_destructive_op_and_graphs_with_thunks_pickle():
    x = T.dvector()
    x.tag.test_value = np.ones(2)
    with sg.change_flags(compute_test_value="raise"):
        y = Cube()(Destroyer()(x))
    same([x.tag.test_value, y.tag.test_value], [[1, 1], [8, 8]])
    same(pickle.loads(pickle.dumps(sg.function([x], y)))([1.0]), [8])


def test_R_op_is_used():
    x, v = rand(4), rand(4, seed=1)
    got = run(lambda x, v: sg.Rop(T.sin(Cube()(Cube()(2 * x))) + x, x, v), x, v)
    same(got, (np.cos((2 * x) ** 9) * 18 * (2 * x) ** 8 + 1) * v)


def test_only_c_code_says_so():
    class OnlyC(sg.Op):
        itypes = otypes = (T.dvector,)

        def c_code(self, *args):
            return ""

    with pytest.raises(NotImplementedError, match="OnlyC has no perform method"):
        run(OnlyC(), rand(2))


def test_a_subclass_of_a_built_in_op_runs_its_own_perform():
    class Halved(T.nnet.Softmax):
        def perform(self, node, inputs, output_storage):
            super().perform(node, inputs, output_storage)
            output_storage[0][0] /= 2

    same(run(Halved(1), np.zeros((1, 2))), [[0.25, 0.25]])


class Hypot(scalar.BinaryScalarOp):
    def impl(self, x, y):
        return (float(x) ** 2 + float(y) ** 2) ** 0.5

    def grad(self, inputs, output_grads):
        assert inputs[0].type in scalar.float_types
        return [output_grads[0] * x / scalar.sqrt(scalar.sqr(inputs[0]) + inputs[1] ** 2) for x in inputs]


class Bessel(scalar.UnaryScalarOp):
    nfunc_spec = ("scipy.special.i0e", 1, 1)


def test_scalar_ops(device):
    hypot = T.Elemwise(Hypot(scalar.upgrade_to_float, name="hypot"))
    x, y = rand(2, 3), rand(3, seed=1)
    bessel = Bessel(scalar.upgrade_to_float_no_complex)
    same(run(lambda x, y: [hypot(x + 1, y) * 2, bessel(x)], x, y), [np.hypot(x + 1, y) * 2, scipy.special.i0e(x)])
    assert hypot(T.bvector(), 1).dtype == "float32"
    assert pickle.loads(pickle.dumps(hypot)) == hypot


def test_scalar_gradients():
    T.verify_grad(T.Elemwise(Hypot(scalar.upgrade_to_float)), [rand(2, 3), rand(1, 3, seed=1)])
    x = T.dscalar()
    with pytest.raises(sg.gradient.NullTypeGradError):
        T.grad(Bessel(scalar.upgrade_to_float)(x), x)


def test_scalar_ops_with_different_settings_are_not_merged():
    class Scale(scalar.UnaryScalarOp):
        def __init__(self, factor):
            super().__init__(scalar.same_out)
            self.factor = factor

        def impl(self, x):
            return x * self.factor

    same(run(lambda x: [Scale(2)(x), Scale(3)(x)], np.ones(1)), [[2], [3]])


def test_a_scalar_op_with_a_loose_eq_is_not_taken_for_a_built_in_one():
    class Same(scalar.UnaryScalarOp):
        def impl(self, x):
            return x

        def grad(self, inputs, output_grads):
            return output_grads

        def __eq__(self, other):
            return isinstance(self, type(other))

        def __hash__(self):
            return 0

    op = Same(scalar.same_out)
    same(run(lambda x: [y := T.log(op(x)), T.grad(y, x)], np.array(2.0)), [np.log(2), 0.5])


def test_built_in_scalar_ops_have_classes():
    class Shifted(scalar.Exp):
        def impl(self, x):
            return super().impl(x) + 1

    assert T.Elemwise(scalar.GammaLn(scalar.upgrade_to_float, name="mine")) == T.gammaln
    assert isinstance(T.exp.scalar_op, scalar.Exp) and not isinstance(T.log.scalar_op, scalar.Exp)
    same(run(lambda x: [y := Shifted(scalar.upgrade_to_float)(x), T.grad(y, x)], np.array(1.0)), [np.e + 1, np.e])


def test_subclasses_of_tensor_variable():
    class Named:
        def __init__(self, *args, label, **options):
            super().__init__(*args, **options)
            self.label = label

    class Parameter(Named, T.TensorVariable):
        pass

    p, observed = Parameter(T.dvector, name="p", label="free"), Parameter(T.dvector, label="observed")
    sg.Apply(sg.compile.view_op, [p * 2], [observed])
    same(sg.function([p], T.grad((observed**2).sum(), p))([1.0]), [8])


@pytest.fixture
def registry():
    before = dict(REWRITES)
    yield
    REWRITES.clear()
    REWRITES.update(before)


def test_local_optimizers_by_name(theano, registry):
    @theano.tensor.opt.register_specialize("mine")
    @theano.tensor.opt.register_canonicalize
    @theano.gof.local_optimizer([T.add])
    def twice(node):
        if node.op == T.add and node.inputs[0] is node.inputs[1] and len(node.inputs[0].clients) == 2:
            return [Double()(node.inputs[0])]

    x = T.dvector()
    y = T.add(*[T.sin(x)] * 2)
    f = sg.function([x], y)
    assert "Double" in op_names(f)
    same(f([1.0]), [2 * np.sin(1)])
    for tag in ("twice", "mine"):
        assert "Double" not in op_names(sg.function([x], y, mode=sg.Mode().excluding(tag)))
    assert not hasattr(x, "clients")


def test_the_database_runs_a_rewrite_only_in_modes_that_name_it(theano, registry):
    pattern = optimizers.PatternSub((Double(), (Double(), "x")), (T.mul, "x", 4))
    theano.compile.optdb.register("quadruple", optimizers.in2out(pattern), 49.5, "rare")
    x = T.dvector()
    y = Double()(Double()(x))
    assert op_names(sg.function([x], y)) == ["Double", "Double"]
    f = sg.function([x], y, mode=sg.Mode().including("rare"))
    assert op_names(f) == ["Elemwise"]
    same(f([1.0]), [4])


def test_a_whole_graph_optimizer():
    @optimizers.optimizer
    def undouble(fgraph):
        for node in fgraph.toposort():
            if node.op == Double():
                fgraph.replace_validate(node.outputs[0], node.inputs[0])

    x = T.dvector("x")
    undouble.optimize(fgraph := sg.FunctionGraph([x], [T.exp(Double()(x))]))
    assert sg.pp(fgraph.outputs[0]) == "exp(x)"
