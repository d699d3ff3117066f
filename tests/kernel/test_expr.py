"""What a kernel writer may call, and the errors for what they get wrong, which come as the op is lowered."""

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.dim import symbol
from symgraph.dtype import DTYPES
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel import Builder, along, call, const, fma, index, maximum, where
from symgraph.kernel.verify import check_lowering
from symgraph.kernel.view import Buffer, reduction

X = Buffer("float32", [symbol("n")]).view()
F, N, B = const(1, "float32"), const(1, "int32"), const(True, "bool")


def test_every_dtype_is_a_row_and_equals_its_name():
    for thing, name in [(X, "float32"), (X[0], "float32"), (F.cast("int8"), "int8"), (F < 1, "bool")]:
        assert thing.dtype is DTYPES[name] and thing.dtype == name
    assert F.cast(np.float64).dtype is DTYPES["float64"]


MISTAKES = [
    (lambda: N / 2, TypeError, "takes floats, not int32: use //"),
    (lambda: 2 / index(3), TypeError, "takes floats, not int64: use //"),
    (lambda: F & F, TypeError, "`and` takes bools or integers, not float32"),
    (lambda: ~F, TypeError, "`xor` takes bools or integers"),
    (lambda: F << 1, TypeError, "`shl` takes integers"),
    (lambda: F + N, TypeError, "mixes int32 with float32"),
    (lambda: fma(N, N, N), TypeError, r"write a \* b \+ c"),
    (lambda: call("exp", N), TypeError, "`exp` takes floats, not int32: cast"),
    (lambda: call("sqtr", F), ValueError, "no function 'sqtr'. Did you mean 'sqrt'"),
    (lambda: call("store", F), ValueError, "no function 'store'"),
    (lambda: call("hypot", F), TypeError, "takes 2 operands, not 1"),
    (lambda: call("exp", 1.0), TypeError, "`exp` cannot tell a dtype from 1.0"),
    (lambda: where(B, 1, 2), TypeError, "`where` cannot tell a dtype from 1 and 2"),
    (lambda: where(True, F, F), TypeError, "condition of `where` must be an expression"),
    (lambda: maximum(0, F), TypeError, "first operand of `maximum`"),
    (lambda: F.bitcast("int64"), TypeError, "Cannot bitcast float32 to int64"),
    (lambda: B.bitcast("uint8"), TypeError, "Cannot bitcast bool to uint8"),
    (lambda: F.cast("flaot64"), TypeError, "no dtype 'flaot64'.*Did you mean 'float64'"),
    (lambda: const(1, "complex32"), TypeError, "no dtype 'complex32'"),
    (lambda: Buffer("float16", [2]).view()[0] + 1, TypeError, "cannot compute in float16"),
    (lambda: X[0.5], TypeError, "axis 0 has 0.5"),
    (lambda: X[along(-1)], TypeError, "`index` on the counter"),
    (lambda: X.pick(0, N), TypeError, "A view can start only at"),
    (lambda: X.load(0, N), TypeError, "A mask must be an expression of dtype bool"),
    (lambda: index(0.5), TypeError, "`index` takes an int"),
    (lambda: reduction(X.access, "max", F), ValueError, "Cannot combine by 'max'.*Did you mean 'maximum'"),
    (lambda: reduction(X.access, "xor", F), TypeError, "'xor' takes bools or integers"),
    (lambda: Builder((), None).store(X, 0, F, mask=F), TypeError, "A mask must be"),
    (lambda: Builder((), None).when(N).__enter__(), TypeError, "condition of `when`"),
    (lambda: Builder((), None).check(F, ValueError, ""), TypeError, "condition of `check`"),
    (lambda: Builder((), None).local(0.0), TypeError, "first value of a local"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES, ids=[row[2][:30] for row in MISTAKES])
def test_a_mistake_is_refused_as_it_is_written(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def test_break_needs_a_loop():
    k = Builder((), None)
    with k.loop(0, 3), k.when(B):
        k.break_if(B)
    with k.when(B), pytest.raises(ValueError, match="must be inside"):
        k.break_if(B)


@pytest.mark.parametrize("leak", ["counter", "local", "value"])
def test_nothing_outlives_its_block(leak):
    k = Builder((), None)
    outer = k.local(F)
    with k.loop(0, 3) as i:
        local = k.local(F)
        value = outer.get()
    leaks = {"counter": lambda: X[i + 1], "local": local.get, "value": lambda: value}
    k.store(X, 0, leaks[leak]())
    with pytest.raises(ValueError, match=f"{leak} is used outside its block"):
        check_lowering([k.finish()], [], 0)


def test_nothing_outlives_its_kernel():
    value = Builder((), None).keep(F)
    k = Builder((), None)
    k.store(X, 0, value)
    with pytest.raises(ValueError, match="of one kernel is used in another"):
        k.finish()


class Calls(Op):
    """Applies each named function of the C library to its first operands."""

    def __init__(self, arities):
        self.arities = arities

    def make_node(self, x, y):
        return Apply(self, [x, y], [x.type() for _ in self.arities])

    def lower(self, ctx, node, x, y):
        def element(name, arity):
            return lambda i: call(name, *[x[i], y[i]][:arity])

        return [ctx.map(x.shape, element(name, arity)) for name, arity in self.arities.items()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_the_c_library_that_no_op_uses(device, dtype):
    unary = {"cbrt": np.cbrt, "lgamma": scipy.special.gammaln, "logb": lambda x: np.floor(np.log2(x))}
    binary = {"hypot": np.hypot, "fmod": np.fmod, "fmax": np.fmax, "fmin": np.fmin, "nextafter": np.nextafter}
    binary |= {"fdim": lambda x, y: np.maximum(x - y, 0), "remainder": lambda x, y: x - y * np.rint(x / y)}
    a, b = np.array([[0.3, 2.5, 27.0], [4.0, 0.7, 8.0]], dtype)
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    f = sg.function([x, y], Calls(dict.fromkeys(unary, 1) | dict.fromkeys(binary, 2))(x, y))
    wanted = [function(a) for function in unary.values()] + [function(a, b) for function in binary.values()]
    np.testing.assert_allclose(f(a, b), wanted, rtol=1e-5)
