"""GpuKernel, ops made from one, and pygpu's array functions."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu import DeviceError, GpuArrayType, GpuKernel, GpuKernelOp, blas, gpu_contiguous, gpuarray
from symgraph.gpu.gpuarray import GpuArray
from tests.helpers import rand, same

CUBE = """
#include "cluda.h"
KERNEL void cube(GLOBAL_MEM const ga_double* x, ga_double scale, GLOBAL_MEM ga_double* out, ga_size n) {
  ga_size i = GID_0 * LDIM_0 + LID_0;
  if (i < n) out[i] = scale * x[i] * x[i] * x[i];
}"""
TYPES = [GpuArray, "float64", GpuArray, gpuarray.SIZE]

MIRROR = """
KERNEL void mirror(GLOBAL_MEM ga_int* x, ga_size x_offset GA_DECL_SHARED_PARAM(ga_int, row)) {
  GA_DECL_SHARED_BODY(ga_int, row)
  x = (GLOBAL_MEM ga_int*)((GLOBAL_MEM char*)x + x_offset) + GID_1 * LDIM_0;
  row[LID_0] = x[LID_0];
  local_barrier();
  x[LID_0] = row[LDIM_0 - 1 - LID_0];
}"""


def test_one_source_runs_on_every_device(gpu):
    value, out = rand(700), gpuarray.zeros(700)
    cube = pickle.loads(pickle.dumps(GpuKernel(CUBE, "cube", TYPES)))
    cube(gpuarray.array(value), 2, out, 700, n=700)
    cube(out, 2, out, 0, n=0)
    same(out, 2 * value**3)
    if gpu.startswith("cuda"):
        cube(gpuarray.array(value)[1:], 1, out.gpudata, 699, n=699)
        same(out[:699], value[1:] ** 3)


def test_grids_shared_memory_and_offsets(gpu):
    value = np.arange(24, dtype="int32").reshape(3, 8)
    array = gpuarray.array(value)
    GpuKernel(MIRROR, "mirror", [GpuArray, gpuarray.SIZE])(array[1:], array[1:].offset, gs=(1, 2), ls=8, shared=32)
    same(array, np.vstack([value[0], value[1:, ::-1]]))


def test_a_mismatch_names_the_kernel_the_parameter_and_both_types(gpu):
    cube, x = GpuKernel(CUBE, "cube", TYPES), gpuarray.zeros(4)
    for arguments, message in [
        ((x.astype("float32"), 1, x, 4), "x is an array of float64, but it was given GpuArray of float32"),
        ((np.zeros(4), 1, x, 4), "x is an array of float64, but it was given ndarray"),
        ((x, x, x, 4), "scale is a scalar of float64, but it was given GpuArray"),
        ((x, 1, x, 4.5), "n is a scalar of uint64, but it was given float"),
        ((x, 1, x, -1), "n is a scalar of uint64, but -1 does not fit"),
        ((x, 1, x), "takes 4 arguments"),
    ]:
        with pytest.raises(TypeError, match=f"Kernel cube.*{message}"):
            cube(*arguments, n=4)
    with pytest.raises(TypeError, match="scale is a scalar of float64, but `types` says a scalar of int64"):
        GpuKernel(CUBE, "cube", [GpuArray, "int64", GpuArray, "uint64"])
    with pytest.raises(TypeError, match="has 4 parameters"):  # the macro hides the signature, but not from the driver
        GpuKernel("#define real ga_double\n" + CUBE.replace("ga_double", "real"), "cube", TYPES[:3])
    with pytest.raises(DeviceError, match="cube"):
        cube(x, 1, x, 4, gs=1, ls=1 << 20)
    with pytest.raises(DeviceError, match="Kernel square"):
        GpuKernel(CUBE, "square", TYPES)
    with pytest.raises(DeviceError, match="nonsense"):
        GpuKernel(CUBE.replace("scale *", "nonsense *"), "cube", TYPES)


def test_an_op_from_a_kernel_has_values_and_gradients(gpu):
    def grad(inputs, g):
        x, scale = inputs
        return [3 * scale * x**2 * g, (x**3 * g).sum()]

    cube = GpuKernelOp(GpuKernel(CUBE, "cube", TYPES), grad)
    x, scale, value = T.dmatrix(), T.dscalar(), rand(3, 5)
    y = cube(x.T + 1, scale)
    f = sg.function([x, scale], [y, *sg.grad(y.sum(), [x, scale])])
    same(f(value, 2), [2 * (value.T + 1) ** 3, 6 * (value + 1) ** 2, ((value + 1) ** 3).sum()])
    with pytest.raises(TypeError, match=r"cube.*x is an array of float64.*float32"):
        cube(T.fvector(), scale)


def test_gpu_contiguous(gpu):
    x = GpuArrayType("float64", [False, False])()
    y = gpu_contiguous(x)
    dense, slope = sg.function([x], [y, sg.grad((y**2).sum(), x)])(gpuarray.array(rand(3, 4)).T)
    assert dense.flags.c_contiguous
    same([dense, slope], [rand(3, 4).T, 2 * rand(3, 4).T])


def test_stacks_and_splits_match_numpy(gpu):
    for value in (rand(4), rand(2, 4)):
        for name in ("hstack", "vstack", "dstack"):
            same(getattr(gpuarray, name)([value, 2 * value]), getattr(np, name)([value, 2 * value]))
    value = rand(2, 4, 6)
    for name, cuts in [("array_split", 3), ("split", [1, 5]), ("vsplit", 2), ("hsplit", [3, 1]), ("dsplit", 3)]:
        same(getattr(gpuarray, name)(gpuarray.array(value), cuts), getattr(np, name)(value, cuts))


def test_blas_on_arrays(gpu):
    a, b, c, v = rand(4, 3), rand(4, 2), rand(3, 2), rand(3)
    A, B, C, V = map(gpuarray.array, (a, b, c, v))
    same([blas.dot(V, V), blas.gemv(2, A, V), blas.ger(2, V, V[:2], C)], [v @ v, 2 * a @ v, c + 2 * np.outer(v, v[:2])])
    assert blas.gemm(2, A, B, 3, C, trans_a=True, overwrite_c=True) is C
    same(C, 2 * a.T @ b + 3 * c)
