"""Library routines: who supports them, calling them by name, and scales that BLAS mishandles."""

import ctypes

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.binders import Binders, blas_name
from symgraph.device.cpu import blas
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.layouts import MAX_ARGUMENTS
from symgraph.dtype import COMPLEX64, FLOAT16, FLOAT64
from symgraph.kernel import routines
from symgraph.kernel.lowering import Lowering
from symgraph.ops.dot import Gemm
from symgraph.tensor import nlinalg, slinalg

SCALES = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5]
# Long sums, which BLAS cuts into blocks: a large product, two with a vector, and one too small for a library.
SHAPES = [(24, 900, 16), (24, 900, 1), (1, 900, 16), (3, 4, 2)]


def operands(m, k, n, dtype):
    """Small integers, so that sums are exact. The product's first row and column are not finite, if it has more."""
    rng = np.random.default_rng(0)
    z, x, y = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((m, n), (m, k), (k, n)))
    if m > 1:
        x[0, 0] = np.nan
    if n > 1:
        y[1, 0] = np.inf
    z[-1, -1] = np.nan
    return z, x, y


def expected(z, alpha, x, y, beta):
    with np.errstate(invalid="ignore"):
        return beta * z + alpha * (x[:, :, None] * y).sum(axis=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_run_time_scales_follow_ieee(device, dtype):
    z, x, y = (T.matrix(dtype=dtype) for _ in range(3))
    a, b = T.scalar(dtype=dtype), T.scalar(dtype=dtype)
    f = sg.function([z, a, x, y, b], b * z + a * T.dot(x, y))
    assert any("Gemm" in type(node.op).__name__ for node in f.maker.fgraph.toposort())
    for shape in SHAPES:
        zs, xs, ys = operands(*shape, dtype)
        for alpha, beta in [*((scale, 1.0) for scale in SCALES), *((2.0, scale) for scale in SCALES)]:
            np.testing.assert_array_equal(f(zs, alpha, xs, ys, beta), expected(zs, alpha, xs, ys, beta))


@pytest.mark.parametrize("scale", [0.0, np.inf, np.nan])
def test_constant_scales_follow_ieee(device, scale):
    z, x, y = T.dmatrices(3)
    f = sg.function([z, x, y], [Gemm()(z, scale, x, y, 1.0), Gemm()(z, 2.0, x, y, scale)])
    for shape in SHAPES:
        zs, xs, ys = operands(*shape, "float64")
        scaled_product, scaled_z = f(zs, xs, ys)
        np.testing.assert_array_equal(scaled_product, expected(zs, scale, xs, ys, 1.0))
        np.testing.assert_array_equal(scaled_z, expected(zs, 2.0, xs, ys, scale))


def test_each_step_of_a_loop_tests_its_own_scale(device):
    scales, (z, x, y) = T.dvector(), T.dmatrices(3)
    f = sg.function([z, scales, x, y], sg.scan(lambda a: Gemm()(z, a, x, y, 1.0), sequences=scales)[0])
    zs, xs, ys = operands(*SHAPES[0], "float64")
    values = [0.5, *SCALES]
    np.testing.assert_array_equal(f(zs, values, xs, ys), [expected(zs, a, xs, ys, 1.0) for a in values])


def test_names_come_from_the_dtype():
    assert [blas_name(dtype, "gemm") for dtype in (FLOAT64, COMPLEX64)] == ["dgemm", "cgemm"]
    with pytest.raises(TypeError, match="no gemm for float16"):
        blas_name(FLOAT16, "gemm")
    dtypes = ["int32", "float16", "float32", "float64", "complex64"]
    assert [dtype for dtype in dtypes if CPU.target().supports(routines.Gemm, dtype)] == dtypes[2:]


@pytest.mark.parametrize(
    ("build", "needs"),
    [
        (nlinalg.det, {"getrf"}),
        (nlinalg.matrix_inverse, {"getrf", "getrs"}),
        (lambda x: slinalg.solve(x, x), {"getrf", "getrs"}),
        (lambda x: slinalg.solve_lower_triangular(x, x), {"trsm"}),
        (slinalg.cholesky, {"potrf"}),
    ],
)
def test_an_op_asks_for_just_the_routines_that_it_uses(build, needs):
    node, target = build(T.dmatrix()).owner, CPU.target()
    for name in routines.ROUTINES:
        without = target._replace(routines=target.routines - {(name, "float64")})
        assert node.op.lowers(node, without) == (name not in needs)


class Square(sg.Op):
    """The square of each of a stack of matrices."""

    __props__ = ()

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def lower(self, ctx, node, x):
        out = ctx.empty(x.shape, x.dtype)
        ctx.call("gemm", [x, x, None], [out], add=False)
        return out


def on_cpu(x):
    with sg.change_flags(device="cpu"):
        return sg.function([x], Square()(x))


def test_a_routine_can_be_called_by_name():
    values = np.random.default_rng(0).normal(size=(2, 50, 50))
    np.testing.assert_allclose(on_cpu(T.dtensor3())(values), values @ values, atol=1e-12)


def test_bad_calls_are_refused():
    with pytest.raises(NotImplementedError, match="cpu has no routine 'gemm' for int64"):
        on_cpu(T.ltensor3())
    with pytest.raises(TypeError, match="gemm: x must have rank 3, not 2"):
        on_cpu(T.dmatrix())
    ctx = Lowering(CPU.target())
    x = ctx.empty((1, 2, 2), "float64")
    with pytest.raises(TypeError, match="was given 2 inputs and 1 outputs"):
        ctx.call("gemm", [x, x], [x])
    with pytest.raises(NotImplementedError, match="no routine 'syevr'"):
        ctx.call("syevr", [x], [x])
    with ctx.aside() as fallback:
        ctx.copy(x)
    ctx.call("syevr", [x], [x], fallback)
    assert ctx.steps == fallback


def test_routines_with_workspaces_do_not_run_at_once():
    ctx = Lowering(CPU.target())
    matrices, info = ctx.empty((4, 3, 3), "float64"), ctx.empty((4,), "int32")
    with ctx.parallel(4) as k:
        ctx.invoke(routines.Trsm(matrices.pick(0, k), matrices.pick(0, k), lower=True))
    with ctx.parallel(4) as k:
        ctx.invoke(routines.Potrf(matrices.pick(0, k), info.pick(0, k)))
    assert [loop.parallel for loop in ctx.steps] == [True, False]


def call_with(monkeypatch, function, arguments):
    binders = Binders()
    binders.add(routines.Gemm, [FLOAT64], lambda table, call: [table.foreign(function, arguments, 1, call.nodes)])
    monkeypatch.setattr(CPU, "binders", binders)
    on_cpu(T.dtensor3())(np.zeros((1, 2, 2)))


def test_a_foreign_function_gets_all_its_arguments(monkeypatch):
    """As many as dsyevr's 21, with the hidden lengths of its three letters, and more."""
    seen, numbers = [], list(range(100, 100 + MAX_ARGUMENTS - 6))
    pointers = [ctypes.POINTER(ctypes.c_int64)] * (3 + len(numbers))

    @ctypes.CFUNCTYPE(None, *pointers, *[ctypes.c_int64] * 3)
    def record(*arguments):
        seen.extend([*(pointer[0] for pointer in arguments[:-3]), *arguments[-3:]])

    call_with(monkeypatch, ctypes.cast(record, ctypes.c_void_p).value, [*"VAU", *numbers])
    assert len(seen) >= 24 and seen == [*b"VAU", *numbers, 1, 1, 1]


def test_too_many_arguments_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=f"but was given {MAX_ARGUMENTS + 1}"):
        call_with(monkeypatch, blas.address("gemm", FLOAT64), ["N", *range(MAX_ARGUMENTS - 1)])
