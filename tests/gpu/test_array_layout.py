"""The shapes, strides, orders and flags of device arrays, against NumPy's."""

import itertools

import numpy as np
import pytest

import symgraph as sg
from symgraph.gpu import GpuArrayType, gpuarray
from symgraph.gpu.gpuarray import GpuArray
from tests.helpers import same

VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[1:],
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[:, :2],
    lambda a: a[::-1, ::-1, ::-1],
    lambda a: a.transpose(1, 0, 2),
    lambda a: a[:, 1:2],
    lambda a: a[1, :, 2],
    lambda a: a[1, 2, 3, ...],
    lambda a: a[:0],
]


def pairs():
    """Views on the host, each with its like on the device."""
    host = np.arange(24, dtype="float32").reshape(2, 3, 4)
    array = gpuarray.array(host)
    return [(view(host), view(array)) for view in VIEWS]


def shapes_of(size):
    factors = [k for k in range(1, size + 1) if size % k == 0] or [0, 2]
    every = (shape for rank in range(4) for shape in itertools.product(factors, repeat=rank))
    return [shape for shape in every if np.prod(shape) == size]


def layout(array):
    """The strides that matter."""
    return [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1 and array.size]


def elements(array, memory):
    """What a device view holds, worked out on the host from its layout and a copy of its memory."""
    return np.ndarray(array.shape, array.dtype, memory, array.offset, array.strides)


def test_assigning_a_shape_is_a_reshape_in_place(gpu):
    memory = np.arange(24, dtype="float32")
    refused = 0
    for host, array in pairs():
        for shape in shapes_of(host.size):
            want, view = host.reshape(shape), array.view()
            if host.size and not np.shares_memory(want, host):
                with pytest.raises(AttributeError, match="reshape"):
                    view.shape = shape
                assert (view.shape, view.strides) == (array.shape, array.strides)
                refused += 1
            else:
                view.shape = shape
                assert layout(view) == layout(want)
                same(elements(view, memory), want)
    assert refused


def test_a_shape_must_hold_the_same_elements(gpu):
    array = gpuarray.array(np.arange(6.0))
    for shape in [(7,), (2, 4), (), (-1, 4), (-1, -1)]:
        with pytest.raises(ValueError):
            array.shape = shape
    with pytest.raises(TypeError):
        array.shape = (2.0, 3.0)
    array.shape = [-1, 2]
    same(array, np.arange(6.0).reshape(3, 2))
    array.shape = 6
    same(array, np.arange(6.0))


def test_a_function_sees_a_new_shape(gpu):
    x = GpuArrayType("float64", [False, False])()
    f = sg.function([x], x.sum(axis=0))
    array = gpuarray.array(np.arange(6.0).reshape(2, 3))
    for _ in range(3):
        same(f(array), [3, 5, 7])
    array.shape = (3, 2)
    same(f(array), [6, 9])


def test_assigning_a_dtype_reinterprets_the_bytes(gpu):
    host = np.arange(12, dtype="float32").reshape(3, 4)
    for dtype in ["int32", "uint8", "int64"]:
        array = gpuarray.array(host)[::-1]
        array.dtype = dtype
        assert array.dtype == dtype and np.array_equal(np.asarray(array), host[::-1].view(dtype))
    array = gpuarray.array(host)
    for view in [array[:, :3], array.T, array[:, 1:3], array[0, 0]]:  # the third would be misaligned
        with pytest.raises(ValueError):
            view.dtype = "float64"
        assert view.dtype == "float32"
    with pytest.raises(TypeError, match="datetime64"):
        array.dtype = "datetime64[s]"


def test_an_offset_stays_aligned_and_within_the_allocation(gpu):
    view = gpuarray.array(np.arange(6.0))[:2]
    view.offset = 32
    same(view, [4, 5])
    for offset in [40, -8, 4]:
        with pytest.raises(ValueError, match="offset"):
            view.offset = offset
    same(view, [4, 5])


def test_the_rest_of_a_layout_cannot_be_assigned(gpu):
    array = gpuarray.zeros(3)
    for name in ["context", "memory", "ndim", "size", "itemsize", "typecode", "gpudata", "flags"]:
        with pytest.raises(AttributeError):
            setattr(array, name, getattr(array, name))
    with pytest.raises(AttributeError):
        array.flags.writeable = False
    with pytest.raises(TypeError):
        array.flags["WRITEABLE"] = False
    array.label = "a user's own"
    assert array.label == "a user's own"


def test_flags(gpu):
    keys = "C F W A B CA X FNC FORC CARRAY FORTRAN CONTIGUOUS C_CONTIGUOUS F_CONTIGUOUS BEHAVED WRITEABLE".split()
    for host, array in pairs():
        for key in keys:
            assert array.flags[key] is host.flags[key], key
        for name in "contiguous fortran c_contiguous f_contiguous fnc forc carray behaved aligned writeable".split():
            assert getattr(array.flags, name) is getattr(host.flags, name), name
        assert array.flags.num == host.flags.num & ~4  # but for the bit of OWNDATA
        assert array.flags.owndata and array.flags["O"] and not array.flags["UPDATEIFCOPY"]
    assert [gpuarray.empty((2, 3), order=order).flags.farray for order in "CF"] == [False, True]
    with pytest.raises(KeyError):
        array.flags["items"]


@pytest.mark.parametrize("order", ["C", "f", "A", "k", None])
def test_orders(gpu, order):
    for host, array in pairs():
        copies = [(array.copy(order), host.copy(order))]
        if order is not None:
            copies.append((array.astype("float32", order), host.astype("float32", order)))
            copies.append((gpuarray.array(array, order=order), host.copy(order)))
            kept = host.astype("float32", order, copy=False) is host
            assert (array.astype("float32", order, copy=False) is array) == kept
        if order != "k":
            copies.append((array.reshape((-1, 1), order), host.reshape((-1, 1), order=order)))
        for got, want in copies:
            assert layout(got) == layout(want)
            same(got, want)
    assert gpuarray.zeros((2, 3), order=order).strides == ((8, 16) if order == "f" else (24, 8))


def test_reshape_copies_only_where_numpy_does(gpu):
    for (host, array), order in itertools.product(pairs(), "cFa"):
        for shape in shapes_of(host.size)[::5]:
            got, want = array.reshape(shape, order=order), host.reshape(shape, order=order)
            assert gpuarray.may_share_memory(got, array) == np.shares_memory(want, host)
            assert layout(got) == layout(want)
            same(got, want)


def test_bad_orders_and_classes(gpu):
    array = gpuarray.zeros((2, 3))
    for action in [array.copy, lambda order: gpuarray.array([1], order=order), lambda order: array.reshape(6, order)]:
        with pytest.raises(ValueError, match="order"):
            action("Z")
    with pytest.raises(ValueError, match="'K'"):
        array.reshape(6, order="K")
    for action in [array.view, lambda cls: gpuarray.empty(2, cls=cls)]:
        with pytest.raises(TypeError, match="subclass"):
            action(np.int64)


def test_a_subclass_is_kept(gpu):
    class Mine(GpuArray):
        pass

    a = gpuarray.array(np.eye(2), cls=Mine)
    made = [gpuarray.zeros(2, cls=Mine), gpuarray.array(gpuarray.zeros(2), cls=Mine), gpuarray.concatenate([a, a])]
    derived = [a[0], a.T, a.copy(), a.astype("int8"), a.reshape(4), a._empty_like_me(), a + a, 2 - a, +a, a.sum(0)]
    assert {type(result) for result in made + derived} == {Mine}
    assert type(a.view(GpuArray)) is GpuArray
    assert gpuarray.array(a, copy=False, cls=Mine) is a


def test_a_typecode_serves_as_a_dtype(gpu):
    for dtype, code in [("bool", 0), ("int8", 1), ("uint64", 8), ("float32", 11), ("float64", 12)]:
        array = gpuarray.array([1], code)
        assert (array.dtype, array.typecode) == (dtype, code)
        assert gpuarray.empty(1, code).dtype == gpuarray.array(gpuarray.zeros(1), code).dtype == dtype
    with pytest.raises(ValueError, match="typecode 99"):
        gpuarray.empty(1, 99)


def test_what_lies_under_a_view(gpu):
    array = gpuarray.array(np.arange(4.0))
    assert array[1:].base is None
    if array.context.has_addresses:
        borrowed = gpuarray.from_gpudata(array.gpudata, 8, array.typecode, 3, base=array)
        assert borrowed[::2].base is array and not hasattr(array, "base_data")
        same(borrowed, [1, 2, 3])
    else:
        assert array[1:].base_data == array.gpudata


def test_subscripts_and_assigned_values(gpu):
    host = np.arange(6.0).reshape(2, 3)
    array = gpuarray.array(host)
    same([array[np.array(1)], array[[slice(1), 2]]], [host[1], host[:1, 2]])
    array[0] = host[0] = np.full((1, 1, 3), 9.0)
    same(array, host)
    assert str(array) == str(host)
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3,\)"):
        array[0] = array
    for key in [True, np.True_, 1.0, np.array([0]), array]:
        with pytest.raises(IndexError):
            array[key]


@pytest.mark.parametrize("order", "CF")
def test_read_and_write(gpu, order):
    array = gpuarray.zeros((2, 3), order=order)
    flat = np.arange(6.0)
    array.write(flat)
    same(array, flat.reshape((2, 3), order=order))
    back = np.empty((3, 2), order=order)
    array.read(back)
    same(back.ravel(order), flat)
    array[:, ::2].write(np.eye(2))
    same(array[:, ::2], np.eye(2))
    for host in [np.empty(5), np.empty(6, "float32")]:
        for method in [array.read, array.write]:
            with pytest.raises(ValueError, match="Expected"):
                method(host)
    with pytest.raises(ValueError, match="order"):
        array.read(np.empty(12)[::2])
    with pytest.raises(ValueError, match="Expected"):
        array[:, ::-1].write(flat)
