"""The real bindings with nothing of symgraph's between, so that the simulator's tests can make mistakes."""

import ctypes

import numpy as np
from cuda.bindings import driver

from tests.cudasim.spills import compile_with_nvrtc


class Refused(Exception):
    pass


def cu(name, *arguments):
    status, *results = getattr(driver, f"cu{name}")(*arguments)
    if status:
        raise Refused(status.name)
    return results[0] if results else None


def new_stream():
    return cu("StreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def upload(array):
    address = int(cu("MemAlloc", array.nbytes))
    cu("MemcpyHtoD", address, array.ctypes.data, array.nbytes)
    cu("CtxSynchronize")
    return address


def download(address, length, dtype="float32"):
    """On the legacy stream, which does not wait for a non-blocking one."""
    array = np.empty(length, dtype)
    cu("MemcpyDtoH", array.ctypes.data, address, array.nbytes)
    return array


def pinned(length):
    address = int(cu("MemHostAlloc", 4 * length, 0))
    return np.frombuffer((ctypes.c_float * length).from_address(address), "float32")


def load(source, architecture=80):
    cubin, _ = compile_with_nvrtc(source, [f"--gpu-architecture=sm_{architecture}"])
    return cu("ModuleGetFunction", cu("ModuleLoadData", cubin), b"k")


def kernel(body, parameters="float* x", architecture=80):
    """A kernel in which `i` is the thread's position in the grid."""
    position = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return load(f'extern "C" __global__ void k({parameters}) {{ {position} {body} }}', architecture)


def launch(function, grid, block, *addresses, stream=0, shared=0):
    grid = grid if isinstance(grid, tuple) else (grid, 1, 1)
    arguments = addresses, (ctypes.c_void_p,) * len(addresses)
    cu("LaunchKernel", function, *grid, block, 1, 1, shared, stream, arguments, 0)


def run(body, values, grid=1, block=64):
    """The array `x`, which starts as `values`, after the kernel."""
    values = np.asarray(values, "float32")
    address = upload(values)
    launch(kernel(body), grid, block, address)
    return download(address, len(values))
