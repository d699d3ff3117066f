"""The rules of cuSOLVER and of cuBLAS's batched solves, each with a planted fault."""

import numpy as np
import pytest
from nvmath.bindings import cublas, cusolverDn

from tests.cudasim.bare import cu, download, upload
from tests.cudasim.test_faults import caught

FLOAT, DOUBLE = 0, 1
LOWER, UPPER = 0, 1
VECTORS = 1
ALL = ord("A")
MATRIX = np.array([[4, 1], [1, 3]], "float32")
HOST = np.zeros(64, "uint8")


@pytest.fixture
def handle():
    return cusolverDn.create()


def room(size=1024):
    return int(cu("MemAlloc", size))


def workspaces():
    return room(), 1024, HOST.ctypes.data, HOST.size


def pointers(*addresses):
    return upload(np.array(addresses, "int64"))


def test_only_the_64_bit_interface_takes_more_than_2_to_the_31_elements(handle):
    n = 46341
    assert cusolverDn.sgetrf_buffer_size(handle, n - 1, n - 1, 0, n) > 0
    with caught("INVALID_VALUE", "32-bit"):
        cusolverDn.sgetrf_buffer_size(handle, n, n, 0, n)
    with caught("INVALID_VALUE", "32-bit"):
        cusolverDn.spotrf_buffer_size(handle, UPPER, n, 0, n)
    with caught("INVALID_VALUE", "32-bit"):
        cusolverDn.sorgqr_buffer_size(handle, n, n, n, 0, n, 0)
    assert cusolverDn.xgetrf_buffer_size(handle, 0, n, n, FLOAT, 0, n, FLOAT)[0] > 2**33
    with caught("INVALID_VALUE", "too many elements"):
        cusolverDn.xsyev_batched_buffer_size(handle, 0, VECTORS, LOWER, 2**10, FLOAT, 0, 2**10, FLOAT, 0, FLOAT, 2**11)


def test_workspaces_and_types(handle):
    def factor(device, device_bytes, host, host_bytes, options=0, compute=FLOAT):
        matrix = UPPER, 2, FLOAT, upload(MATRIX), 2, compute
        cusolverDn.xpotrf(handle, options, *matrix, device, device_bytes, host, host_bytes, room())

    device, size, host, host_size = workspaces()
    factor(device, size, host, host_size)
    for sizes in (8, host_size), (size, 0):
        with caught("INVALID_VALUE", "too small"):
            factor(device, sizes[0], host, sizes[1])
    with caught("INVALID_VALUE", "not aligned"):
        factor(device + 64, size - 64, host, host_size)
    with caught("INVALID_VALUE", "on the host"):
        factor(device, size, room(), host_size)
    with caught("INVALID_VALUE", "types differ"):
        factor(*workspaces(), compute=DOUBLE)
    with caught("INVALID_VALUE", "options"):
        factor(*workspaces(), options=cusolverDn.create_gesvdj_info())


def test_pivots_of_the_64_bit_interface_have_64_bits(handle):
    lu, pivots = upload(MATRIX), room()
    cusolverDn.xgetrf(handle, 0, 2, 2, FLOAT, lu, 2, pivots, FLOAT, *workspaces(), room())
    assert download(pivots, 2, "int64").tolist() == [1, 2]
    narrow = upload(np.array([1, 2, 0, 0], "int32"))
    with caught("ILLEGAL_ADDRESS", "pivots"):
        cusolverDn.xgetrs(handle, 0, 0, 2, 1, FLOAT, lu, 2, narrow, FLOAT, room(), 2, room())
        cu("CtxSynchronize")


def test_the_shapes_that_an_svd_takes(handle):
    with caught("INVALID_VALUE", "wider"):
        cusolverDn.xgesvd_buffer_size(handle, 0, ALL, ALL, 2, 3, FLOAT, 0, 2, FLOAT, 0, FLOAT, 0, 2, FLOAT, 0, 3, FLOAT)
    options = cusolverDn.create_gesvdj_info()
    assert cusolverDn.sgesvdj_batched_buffer_size(handle, VECTORS, 2, 32, 0, 2, 0, 0, 2, 0, 32, options, 2)
    with caught("INVALID_VALUE", "at most 32"):
        cusolverDn.sgesvdj_batched_buffer_size(handle, VECTORS, 2, 33, 0, 2, 0, 0, 2, 0, 33, options, 2)


def test_signs_are_not_lapacks(handle):
    a = upload(MATRIX)
    cusolverDn.xsyevd(handle, 0, VECTORS, LOWER, 2, FLOAT, a, 2, FLOAT, room(), FLOAT, *workspaces(), room())
    assert np.allclose(download(a, 4).reshape(2, 2).T, np.linalg.eigh(MATRIX).eigenvectors * [1, -1])


def test_no_reflectors_give_no_identity(handle):
    q = upload(MATRIX)
    cusolverDn.sorgqr(handle, 2, 2, 0, q, 2, 0, room(), 256, room())
    assert (download(q, 4) == MATRIX.ravel()).all()


def test_a_batched_cholesky_spoils_the_other_triangle(handle):
    a = upload(MATRIX)
    cusolverDn.spotrf_batched(handle, UPPER, 2, pointers(a), 2, room(), 1)
    assert np.allclose(download(a, 4), [2, np.nan, 0.5, 2.75**0.5], equal_nan=True)


def test_where_the_arguments_of_batched_solves_lie():
    blas, a, pivots = cublas.create(), upload(MATRIX), room()
    on_host = np.array([a], "int64")
    with caught("INVALID_VALUE", "pointers must be on the device"):
        cublas.sgetrf_batched(blas, 2, on_host.ctypes.data, 2, pivots, room(), 1)
    cublas.sgetrf_batched(blas, 2, pointers(a), 2, pivots, room(), 1)
    b = upload(np.array([5, 4], "float32"))
    with caught("INVALID_VALUE", "info must be on the host"):
        cublas.sgetrs_batched(blas, 0, 2, 1, pointers(a), 2, pivots, pointers(b), 2, room(), 1)
    cublas.sgetrs_batched(blas, 0, 2, 1, pointers(a), 2, pivots, pointers(b), 2, HOST.ctypes.data, 1)
    assert np.allclose(download(b, 2), 1)
