"""How a user's kernel takes scalars."""

import numpy as np
import pytest

from symgraph.gpu import GpuKernel, gpuarray

SOURCE = """
KERNEL void put(GLOBAL_MEM ga_float* out, ga_float real, ga_ubyte whole, ga_bool flag) {
    out[0] = real; out[1] = whole; out[2] = flag;
}
"""


def test_a_scalar_takes_only_numbers_that_it_can_hold(gpu):
    put = GpuKernel(SOURCE, "put", [gpuarray.GpuArray, "float32", "uint8", "bool"])
    out = gpuarray.zeros(3, "float32")
    for scalars in [(0.5, 255, True), (3, True, np.False_), (np.array(2.0), np.int64(7), np.array(True))]:
        put(out, *scalars, gs=1, ls=1)
        assert np.asarray(out).tolist() == list(scalars)
    for scalars, message in [
        ((1j, 1, True), "real is a scalar of float32, but it was given complex"),
        ((np.zeros(1), 1, True), "real is a scalar of float32, but it was given ndarray of float64"),
        ((0.5, 1.0, True), "whole is a scalar of uint8, but it was given float"),
        ((0.5, 256, True), "256 does not fit"),
        ((0.5, -1, True), "-1 does not fit"),
        ((0.5, 1, 1), "flag is a scalar of bool, but it was given int"),
    ]:
        with pytest.raises(TypeError, match=message):
            put(out, *scalars, gs=1, ls=1)
