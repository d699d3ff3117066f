"""PyCUDA in symgraph's contexts: `pycuda.autoinit`, `with context:`, and Theano's conversions between arrays."""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.abc import Loader
from types import ModuleType
from typing import Protocol

from symgraph.compat import flags
from symgraph.config import config
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.exchange import adopted
from symgraph.device.gpu.array import GpuArray
from symgraph.device.registry import get_context, list_contexts

__all__ = ["to_cudandarray", "to_gpuarray"]

AUTOINIT = ("pycuda.autoinit", "pycuda.autoprimaryctx")


class _Context(Protocol):
    """A `pycuda.driver.Context`."""

    def push(self) -> None: ...
    def pop(self) -> None: ...
    def get_device(self) -> object: ...


@cache
def _primary(ordinal: int) -> _Context:
    """PyCUDA's object for the context that symgraph uses on a device."""
    driver = importlib.import_module("pycuda.driver")
    driver.init()
    context: _Context = driver.Device(ordinal).retain_primary_context()
    return context


@contextmanager
def follow(context: CudaContext) -> Iterator[None]:
    """PyCUDA keeps its own stack of contexts for each thread, and compiles and allocates in the top one."""
    if "pycuda.driver" not in sys.modules:
        yield
        return
    theirs = _primary(context.ordinal)
    theirs.push()
    try:
        yield
    finally:
        theirs.pop()


def _chosen_ordinal() -> int:
    """The default device's number, or else that of a named one. With neither, PyCUDA's variable CUDA_DEVICE."""
    if "theano" not in sys.modules:
        flags.read()
    for name in sorted(list_contexts(), key=lambda name: name is not None):
        context = get_context(name)
        if isinstance(context, CudaContext):
            return context.ordinal
    return int(os.environ.get("CUDA_DEVICE", 0))


class AutoInit(Loader):
    """Loads a module like PyCUDA's `autoinit`, but with symgraph's context in place of a new one."""

    def exec_module(self, module: ModuleType) -> None:
        context = _primary(_chosen_ordinal())
        context.push()
        vars(module).update(context=context, device=context.get_device())
        atexit.register(importlib.import_module("pycuda.tools").clear_context_caches)
        atexit.register(context.pop)  # PyCUDA aborts a process that ends with a context on its stack


def _is_installed() -> bool:
    return "pycuda" in sys.modules or importlib.util.find_spec("pycuda") is not None


pycuda_available = property(lambda module: _is_installed())


def start() -> None:
    """What importing `theano.misc.pycuda_init` does: give PyCUDA the context, if there is one for it."""
    if _is_installed() and config.device.startswith("cuda"):
        importlib.import_module("pycuda.autoinit")


def to_gpuarray(x: GpuArray, copyif: bool = False) -> object:
    """A PyCUDA array over the memory of `x`. That must be in C order, or with `copyif` is copied."""
    if not (isinstance(x, GpuArray) and isinstance(x.context, CudaContext)):
        raise ValueError(f"to_gpuarray takes an array on a CUDA device, not {type(x).__name__}.")
    if not x.flags.c_contiguous:
        if not copyif:
            raise ValueError(f"The array, of shape {x.shape} and strides {x.strides}, is not in C order: set `copyif`.")
        x = x.copy()
    with x.context:
        return importlib.import_module("pycuda.gpuarray").GPUArray(x.shape, x.dtype, gpudata=x.gpudata, base=x)


def to_cudandarray(x: object) -> GpuArray:
    """A GpuArray over the memory of the PyCUDA array `x`."""
    array = adopted(x)
    if not isinstance(array, GpuArray):
        raise ValueError(f"to_cudandarray takes a PyCUDA array, not {type(x).__name__}.")
    return array
