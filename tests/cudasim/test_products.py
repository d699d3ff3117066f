"""Mistakes in calls of cuBLAS and cuBLASLt, and what their mixed precision rounds."""

from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from tests import cudasim
from tests.cudasim.bare import cu, download, upload

ONE, ZERO = np.ones(1, "float32"), np.zeros(1, "float32")
RAMP = np.arange(64, dtype="float32")
F32, F16, BF16 = CudaDataType.CUDA_R_32F, CudaDataType.CUDA_R_16F, CudaDataType.CUDA_R_16BF
FULL, TF32 = cublas.ComputeType.COMPUTE_32F, cublas.ComputeType.COMPUTE_32F_FAST_TF32
Wish, Attribute = cublasLt.MatmulPreferenceAttribute, cublasLt.MatmulDescAttribute

# Its first half adds up to 257, which bfloat16 cannot hold, and the whole to 1.
CANCELLING = np.concatenate([np.arange(320) < 257, -1.0 * (np.arange(320) < 256)]).astype(ml_dtypes.bfloat16)


@contextmanager
def caught(status, why):
    with pytest.raises((cublas.cuBLASError, cublasLt.cuBLASLtError), match=status):
        yield
    assert why in cudasim.take_fault()


def square(handle, a, c, ldb=8, ldc=8, alpha=ONE.ctypes.data):
    cublas.sgemm(handle, 0, 0, 8, 8, 8, alpha, a, 8, a, ldb, ZERO.ctypes.data, c, ldc)


def inner(handle, x, y, terms, types, compute=FULL):
    """The address of x . y, by cublasGemmEx."""
    out = upload(RAMP)
    first, second, result = types
    factors = x, first, 1, y, second, terms
    cublas.gemm_ex(handle, 0, 0, 1, 1, terms, ONE.ctypes.data, *factors, ZERO.ctypes.data, out, result, 1, compute, -1)
    return out


@pytest.mark.parametrize("name", ["ldb", "ldc"])
def test_short_leading_dimension(name):
    with caught("INVALID_VALUE", name):
        square(cublas.create(), upload(RAMP), upload(RAMP), **{name: 7})


def test_scalars_in_the_wrong_memory():
    handle, a, c = cublas.create(), upload(RAMP), upload(RAMP)
    with caught("INVALID_VALUE", "scalars_on_device"):
        square(handle, a, c, alpha=upload(ONE))
    cublas.set_pointer_mode(handle, cublas.PointerMode.DEVICE)
    with caught("INVALID_VALUE", "scalars_on_device"):
        square(handle, a, c)


def test_misaligned_workspace():
    with caught("INVALID_VALUE", "256"):
        cublas.set_workspace(cublas.create(), int(cu("MemAlloc", 4096)) + 64, 1024)


def test_handle_of_another_context():
    handle, a, c = cublas.create(), upload(RAMP), upload(RAMP)
    cu("CtxPushCurrent", cu("DevicePrimaryCtxRetain", 1))
    try:
        with caught("EXECUTION_FAILED", "another context"):
            square(handle, a, c)
    finally:
        cu("CtxPopCurrent")


def test_tf32_rounds_the_factors_only_when_asked():
    handle, a, c = cublas.create(), upload(np.full(64, 1 + 2.0**-12, "float32")), upload(RAMP)
    assert download(inner(handle, a, a, 8, [F32] * 3), 1) > 8
    assert download(inner(handle, a, a, 8, [F32] * 3, TF32), 1) == 8
    square(handle, a, c)
    assert download(c, 1) > 8
    cublas.set_math_mode(handle, cublas.Math.TF32_TENSOR_OP_MATH)
    square(handle, a, c)
    assert download(c, 1) == 8


def test_split_sums_are_rounded_unless_that_is_disallowed():
    handle, x, y = cublas.create(), upload(CANCELLING), upload(np.ones_like(CANCELLING))
    assert download(inner(handle, x, y, 640, [BF16] * 3), 1, ml_dtypes.bfloat16) == 0
    cublas.set_math_mode(handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
    assert download(inner(handle, x, y, 640, [BF16] * 3), 1, ml_dtypes.bfloat16) == 1


def test_types_that_do_not_go_together():
    handle, a = cublas.create(), upload(RAMP)
    for types in (F16, BF16, F32), (F32, F16, F32), (F16, F16, BF16), (F32, F32, F16):
        with caught("NOT_SUPPORTED", "b == a"):
            inner(handle, a, a, 8, types)
    with caught("INVALID_VALUE", "size_of"):
        inner(handle, a + 1, a, 8, [F16] * 3)


def test_bfloat16_before_ampere(monkeypatch):
    monkeypatch.setenv("CUDASIM_BLAS_ARCHITECTURE", "75")
    handle, a = cublas.create(), upload(np.ones(8, "float16"))
    assert download(inner(handle, a, a, 8, [F16, F16, F32]), 1) == 8
    with caught("NOT_SUPPORTED", "architecture >= 80"):
        inner(handle, a, a, 8, [BF16] * 3)


class Biased:
    """x . y + bias in bfloat16, by cuBLASLt. `wishes` are those of the search for an algorithm."""

    def __init__(self, bias, **wishes):
        self.handle, self.how = cublasLt.create(), cublasLt.matmul_desc_create(FULL, F32)
        self.describe(Attribute.EPILOGUE, np.uint32(cublasLt.Epilogue.BIAS))
        self.describe(Attribute.BIAS_POINTER, np.uint64(bias))
        self.layouts = [cublasLt.matrix_layout_create(BF16, m, n, m) for m, n in ((1, 640), (640, 1), (1, 1), (1, 1))]
        preference = cublasLt.matmul_preference_create()
        for name, value in wishes.items():
            value = np.array(value)
            cublasLt.matmul_preference_set_attribute(preference, Wish[name], value.ctypes.data, value.nbytes)
        self.choice, found = np.zeros(1, cublasLt.matmul_heuristic_result_dtype), np.zeros(1, "int32")
        results = self.choice.ctypes.data, found.ctypes.data
        cublasLt.matmul_algo_get_heuristic(self.handle, self.how, *self.layouts, preference, 1, *results)
        assert found == 1

    def describe(self, attribute, value):
        value = np.array(value)
        cublasLt.matmul_desc_set_attribute(self.how, attribute, value.ctypes.data, value.nbytes)

    def __call__(self, x, workspace=(0, 0)):
        y, out = upload(np.ones_like(CANCELLING)), upload(RAMP)
        a, b, c, d = self.layouts
        operands = ONE.ctypes.data, x, a, y, b, ZERO.ctypes.data, out, c, out, d
        cublasLt.matmul(self.handle, self.how, *operands, self.choice.ctypes.data, *workspace, 0)
        return download(out, 1, ml_dtypes.bfloat16)


@pytest.fixture
def bias():
    return upload(np.full(16, 4, ml_dtypes.bfloat16))


def test_the_search_allows_rounded_split_sums_unless_told(bias):
    assert Biased(bias)(upload(CANCELLING)) == 4
    assert Biased(bias, REDUCTION_SCHEME_MASK=np.uint32(2))(upload(CANCELLING)) == 5


def test_the_search_assumes_alignment_unless_told(bias):
    x = upload(np.ones(700, ml_dtypes.bfloat16)) + 4
    with caught("NOT_SUPPORTED", "aligned"):
        Biased(bias)(x)
    product = Biased(bias, MIN_ALIGNMENT_A_BYTES=np.uint32(4))
    assert product(x) == 644
    product.describe(Attribute.BIAS_POINTER, np.uint64(bias + 4))
    with caught("NOT_SUPPORTED", "aligned"):
        product(x)


def test_the_workspace_of_a_call(bias):
    product, room = Biased(bias, MAX_WORKSPACE_BYTES=np.uint64(1024)), int(cu("MemAlloc", 4096))
    for workspace in (room, 512), (room + 64, 1024):
        with caught("INVALID_VALUE", "workspace"):
            product(upload(CANCELLING), workspace)


def test_an_attribute_of_the_wrong_size(bias):
    with caught("INVALID_VALUE", "sizeof"):
        Biased(bias, MAX_WORKSPACE_BYTES=np.uint32(1024))
