"""Sharing memory with other libraries. Stand-ins offer one protocol each, and DLPack's struct is read by hand."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import symgraph as sg
from symgraph.device.cuda.api import cu
from symgraph.gpu import GpuArrayType, gpuarray
from tests.helpers import rand, same


class Interface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class Pack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldPack(Pack):
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = (
            lambda stream: array.__dlpack__(stream=stream),
            array.__dlpack_device__,
        )


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def test_bfloat16_crosses_by_dlpack_alone(cuda):
    ours = gpuarray.array(np.arange(6.0)).astype("bfloat16")[::2]
    theirs = sg.shared(Pack(ours), borrow=True)
    assert theirs.dtype == "bfloat16" and theirs.get_value(True, True).gpudata == ours.gpudata
    assert theirs.get_value().astype("float64").tolist() == [0, 2, 4]
    assert not hasattr(ours, "__cuda_array_interface__")


@pytest.mark.parametrize("foreign", [Interface, Pack, OldPack])
def test_a_view_crosses_with_no_copy(cuda, foreign):
    value = rand(4, 6)
    ours = gpuarray.array(value)
    theirs = gpuarray.asarray(foreign(ours[::-1, 1::2]))
    assert theirs.gpudata == ours.gpudata + (3 * 6 + 1) * 8 and gpuarray.may_share_memory(ours, theirs)
    same(theirs, value[::-1, 1::2])
    theirs[0] = 7
    value[3, 1::2] = 7
    same(ours, value)
    x = GpuArrayType("float64", [False, False])()
    same(sg.function([x], x + 1)(foreign(ours)), value + 1)
    assert gpuarray.asarray(foreign(ours[:0])).shape == (0, 6)


def test_the_capsule_describes_the_array_and_holds_its_memory(cuda):
    array = gpuarray.zeros((4, 6), "float32")[1:, ::2]
    address, memory, capsule = array.gpudata, weakref.ref(array.memory), array.__dlpack__()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = DLTensor.from_address(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
    assert (tensor.data + tensor.byte_offset, tensor.device[:], tensor.dtype[:2]) == (
        address,
        [2, cuda.ordinal],
        [2, 32],
    )
    assert (tensor.shape[:2], tensor.strides[:2]) == ([3, 3], [6, 2])
    del array
    assert memory()
    del capsule
    assert not memory()


def test_streams_are_ordered_both_ways(cuda):
    value, seen = rand(5), np.zeros(5)
    ours, target = gpuarray.array(value) * 2, gpuarray.zeros(5)
    with cuda.current:
        stream = int(cu.StreamCreate(1))
        target.__dlpack__(stream=stream)
        cu.MemcpyDtoDAsync(target.gpudata, ours.gpudata, 40, stream)
    gpuarray.asarray(Interface(target, stream=stream)).read(seen)
    same(seen, 2 * value)


def test_a_foreign_owner_outlives_the_work_queued_on_it(cuda):
    foreign = Interface(gpuarray.array(rand(5)))
    owner, result = weakref.ref(foreign), gpuarray.asarray(foreign) + 1
    del foreign
    gc.collect()
    assert owner()
    same(result, rand(5) + 1)
    assert not owner()


def test_bad_descriptions_are_refused(cuda):
    array = gpuarray.zeros(4)
    for change in [{"stream": 0}, {"strides": (3,)}, {"data": (8, False)}, {"mask": array}]:
        with pytest.raises(ValueError):
            gpuarray.asarray(Interface(array, **change))
    with pytest.raises(TypeError, match="datetime"):
        gpuarray.asarray(Interface(array, typestr="<M8[s]"))


def test_only_cuda_arrays_are_shared_but_any_is_copied_to_the_host(gpu):
    array = gpuarray.array(rand(3))
    assert hasattr(array, "__cuda_array_interface__") == gpu.startswith("cuda")
    same(np.from_dlpack(array, device="cpu"), rand(3))
    with pytest.raises(BufferError):
        gpuarray.from_dlpack(rand(3))


def library_on_gpu(name):
    """How the library takes an array without a copy, and how it gives its address and values."""
    module = pytest.importorskip(name)
    if name == "cupy":
        return module.asarray, lambda a: a.data.ptr, module.asnumpy
    if not (module.cuda.is_available() if name == "torch" else module.default_backend() == "gpu"):
        pytest.skip(f"this {name} cannot use the GPU")
    if name == "torch":
        return module.from_dlpack, lambda a: a.data_ptr(), lambda a: a.cpu().numpy()
    return module.numpy.from_dlpack, lambda a: a.unsafe_buffer_pointer(), np.asarray


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_real_libraries_share_memory_both_ways(cuda, name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    take, address, values = library_on_gpu(name)
    value, x = rand(512, 1024, dtype="float32"), GpuArrayType("float32", [False, False])()
    f = sg.function([x], (x + 1).transfer(None))
    for _ in range(4):  # nothing waits in between, and later calls are replayed
        ours = f(gpuarray.array(value))
        theirs = take(ours)
        doubled = theirs * 2
        result = f(doubled)
        assert address(theirs) == ours.gpudata and gpuarray.asarray(doubled).gpudata == address(doubled)
        del ours
        same(result, 2 * value + 3)
        same(values(theirs), value + 1)


@pytest.mark.parametrize("foreign", [Interface, Pack])
def test_a_read_only_array_stays_so(cuda, foreign):
    owner = gpuarray.array([1.0, 2.0])
    first = gpuarray.asarray(Interface(owner, data=(owner.gpudata, True)))
    view = gpuarray.asarray(foreign(first))[::-1]
    assert view.gpudata == owner.gpudata + 8 and not view.flags.writeable and view.copy().flags["W"]
    for write in (lambda: view.__setitem__(0, 0), lambda: view.__iadd__(1), lambda: view.write(np.zeros(2))):
        with pytest.raises(ValueError, match="read-only"):
            write()
    with pytest.raises(BufferError):
        view.__dlpack__()  # a capsule with no version could not say so
    w = sg.shared(foreign(first), borrow=True)
    double = sg.function([], [], updates={w: 2 * w})
    for _ in range(3):
        double()
    same([owner, w.get_value()], [[1, 2], [8, 16]])


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (True, 2)])
def test_a_capsule_says_whether_it_is_a_copy(cuda, copy, flags):
    capsule = gpuarray.zeros(2).__dlpack__(max_version=(1, 0), copy=copy)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    header = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(header + 24).value == flags
