"""float64 in integer arithmetic, against NumPy's. Any OpenCL device can run it, whether or not it needs to."""

from fractions import Fraction
from functools import partial

import numpy as np
import scipy.special

from symgraph.device.base import KernelStore
from symgraph.device.gpu.dialects import OPENCL_WITHOUT_FLOAT64
from symgraph.device.gpu.queue import Queue
from symgraph.dtype import FLOAT64, as_dtype
from symgraph.kernel.body import BodyBuilder
from symgraph.kernel.expr import call
from symgraph.kernel.plan import Launch, Operand, Plan, Port

EDGES = np.array([0, 5e-324, 1e-310, 2.0**-1022, 1e-45, 2.0**-150, 0.5, 1, 1.5, 2.5, 3, 1 + 2.0**-24, 1 - 2.0**-53])
EDGES = np.array([*EDGES, 2.0**52 - 0.5, 2.0**53, 3.4028235677973366e38, np.finfo("float64").max, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


class Emulating(Queue):
    def kernel_store(self):
        return KernelStore(partial(self.context.build, dialect=OPENCL_WITHOUT_FLOAT64))


def emulate(context, build, *arrays):
    """`build` of the arrays' elements, which gives a list of expressions."""
    k = BodyBuilder()
    results = build(*[k.operand(as_dtype(array.dtype))[0] for array in arrays])
    for result in results:
        k.store(k.operand(result.dtype), 0, result)
    shape = arrays[0].shape
    inputs = [Port(shape, as_dtype(array.dtype), on_host=True) for array in arrays]
    outputs = [Port(shape, result.dtype, on_host=True) for result in results]
    launch = Launch(k.body(), shape, [Operand(1 + n, 0, 0, (1,)) for n in range(len(inputs + outputs))], [])
    queue = Emulating(Plan([launch], 0, inputs, [], outputs, 0, 0, []), context)
    return queue(arrays, ())


def assert_identical(got, want, name):
    np.testing.assert_array_equal(got, want, err_msg=name)
    if want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=name)


def samples(count):
    """Three arrays: of any bits, of like sizes, of sums that cancel, and every pair of edges."""
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**64, (3, count), "uint64").view("float64")
    alike = rng.normal(size=(3, count)) * 2.0 ** rng.integers(-40, 40, (3, count))
    a, b = rng.normal(size=(2, count))
    tiny = [a * 1e-160, b * 1e-155, a * 1e-315]
    edges = [grid.ravel() for grid in np.meshgrid(EDGES, EDGES, [0, -0.0, 1, -5e-324, np.inf, -np.inf, np.nan])]
    return np.concatenate([anything, alike, [a, b, -a * b], [a, -a * (1 + b * 1e-14), b], tiny, edges], axis=1)


def exact_fma(a, b, c):
    if not (np.isfinite(a) and np.isfinite(b) and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    total = Fraction(a) * Fraction(b) + Fraction(c)
    return float(total) if abs(total) < 2**1024 - 2**970 else np.inf * (1 if total > 0 else -1)


def test_arithmetic_is_rounded_exactly(context):
    a, b, c = samples(1500)
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "nextafter": np.nextafter}
    binary |= {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "fmod": np.fmod}
    unary = {"sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint}

    def build(x, y, z):
        return [*(call(name, x, y) for name in binary), *(call(name, x) for name in unary), call("fma", x, y, z)]

    with np.errstate(all="ignore"):
        wanted = [*(f(a, b) for f in binary.values()), *(f(a) for f in unary.values())]
        wanted.append(np.array(list(map(exact_fma, a, b, c))))
    for name, got, want in zip([*binary, *unary, "fma"], emulate(context, build, a, b, c), wanted, strict=True):
        assert_identical(got, want, name)


def test_casts(context):
    a = samples(500)[0]
    rng = np.random.default_rng(1)
    singles = rng.integers(0, 2**32, a.size, "uint32").view("float32")
    singles[:5] = 0, -0.0, np.inf, 1e-45, -1e-40
    whole = rng.integers(-(2**63), 2**63, a.size) >> rng.integers(0, 64, a.size)
    whole[:3] = -(2**63), 2**63 - 1, 2**53 + 1
    sources = [singles, whole, whole.view("uint64"), whole.astype("int8"), whole > 0]
    moderate = np.where(np.abs(a) < 2**62, a, 0)

    def build(x, y, *others):
        narrowed = [x.cast("float32"), x.cast("bool"), y.cast("int64"), abs(y).cast("uint64")]
        return [*narrowed, *(other.cast(FLOAT64) for other in others)]

    with np.errstate(all="ignore"):
        wanted = [a.astype("float32"), a != 0, moderate.astype("int64"), np.abs(moderate).astype("uint64")]
        wanted += [source.astype("float64") for source in sources]
    for k, (got, want) in enumerate(zip(emulate(context, build, a, moderate, *sources), wanted, strict=True)):
        assert_identical(got, want, f"cast {k}")


def test_maths_functions(context):
    x = np.array([*np.linspace(-30, 30, 41), 1e-300, 2.0**40, -3e15, 1e22, 1e150, 1.7e308, np.inf, np.nan])
    functions = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "erf": scipy.special.erf}
    got = emulate(context, lambda value: [call(name, value) for name in functions], x)
    with np.errstate(all="ignore"):
        for result, (name, f) in zip(got, functions.items(), strict=True):
            np.testing.assert_allclose(result, f(x), rtol=1e-14, atol=1e-15 * (name in ("sin", "cos")), err_msg=name)
