"""The arithmetic and reductions of device arrays, against NumPy's."""

import operator

import numpy as np
import pytest

import symgraph as sg
from symgraph.gpu import blas, gpuarray
from tests.helpers import rand, same


def agree(got, want):
    assert isinstance(got, gpuarray.GpuArray) and got.dtype == want.dtype
    same(got, want)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_plus_and_divmod(gpu, dtype):
    host = np.array([-7, 7, 3], dtype)
    array = gpuarray.array(host)
    agree(+array, host)
    assert not gpuarray.may_share_memory(+array, array)
    for pair in [lambda a: divmod(a, -3), lambda a: divmod(20, a), lambda a: divmod(a, a[::-1])]:
        for got, want in zip(pair(array), pair(host), strict=True):
            agree(got, want)
    with pytest.raises(TypeError):
        divmod(array, "three")


def test_python_numbers_need_not_fit_a_comparison_or_a_quotient(gpu):
    host = np.array([0, 7, 255], "uint8")
    for function, number in [(operator.lt, 300), (operator.eq, -1), (operator.truediv, -300)]:
        agree(function(gpuarray.array(host), number), function(host, number))
    agree(gpuarray.array([2**62, 2**62 + 1]) == 2**62, np.array([True, False]))
    with pytest.raises(OverflowError):
        gpuarray.array(host) + 300


def test_a_quotient_of_integers_ignores_the_flags(gpu):
    host = np.array([1, 2, 7], "int8")
    with sg.change_flags(floatX="float32"):
        agree(gpuarray.array(host) / gpuarray.array(host[::-1]), host / host[::-1])


def test_an_operator_in_place_keeps_the_shape(gpu):
    array = gpuarray.zeros(3)
    for shape in [(1, 3), (2, 3)]:
        with pytest.raises(ValueError, match="broadcast"):
            array += np.ones(shape)
    same(array, np.zeros(3))


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "all", "any"])
def test_reductions_fill_out(gpu, name):
    host = np.array([[1, 0, 3], [4, 0, -6]], "int16")
    array = gpuarray.array(host)
    want = getattr(host, name)(axis=0)
    whole = gpuarray.zeros(6, want.dtype)
    out = whole[::-2]
    assert getattr(array, name)(axis=0, out=out) is out
    agree(out, want)
    same(whole[::2], np.zeros(3))
    agree(getattr(np, name)(array, axis=0, keepdims=True), want[None])
    for bad in [gpuarray.empty((1, 3), want.dtype), gpuarray.empty(3, "float32"), want]:
        with pytest.raises(TypeError, match="out"):
            getattr(array, name)(axis=0, out=bad)


def test_sum_and_prod_cast_to_their_dtype_first(gpu):
    host = np.array([[100.7, 50.7], [60.7, 2.7]])
    array = gpuarray.array(host)
    agree(array.sum(0, "int8"), host.sum(0, "int8"))
    agree(array.prod(dtype="float32"), host.prod(dtype="float32"))
    agree(array.sum(1, "bool"), host.sum(1, "bool"))


def test_take1(gpu):
    host = rand(4, 3)
    array = gpuarray.array(host)[::-1]
    agree(array.take1(gpuarray.array([3, -4, 3])), host[::-1][[3, -4, 3]])
    with pytest.raises(IndexError):
        array.take1(gpuarray.array([4, 0]))


def test_a_numpy_scale_does_not_widen_a_product(gpu):
    a, c = rand(2, 3, dtype="float32"), rand(2, 2, dtype="float32")
    left, total = gpuarray.array(a), gpuarray.array(c)
    agree(blas.gemm(np.float64(2), left, left, np.float64(3), total, trans_b=True), 2 * a @ a.T + 3 * c)
    agree(blas.ger(np.float64(2), left[0], left[1]), 2 * np.outer(*a))
