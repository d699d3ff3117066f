"""The names of `theano.gpuarray` that symgraph.gpu has no use for. With no GPU, their results stay on the host."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from symgraph import gpu
from symgraph import tensor as T
from symgraph.compat.dnn import dnn_available
from symgraph.device.registry import get_context, list_contexts
from symgraph.graph.basic import Variable
from symgraph.ops.alloc import AllocEmpty
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import as_tensor_variable, is_tensor

__all__ = ["empty_like", "gpu_alloc", "gpu_alloc_empty", "gpu_contiguous", "gpu_from_host", "gpu_join"]

P = ParamSpec("P")
R = TypeVar("R")

pygpu_activated = property(lambda module: bool(list_contexts()))
on_gpu = property(lambda module: dnn_available())
pygpu = property(lambda module: __import__("pygpu"))


def _any_layout(value: R) -> R | Tensor:
    """`value` from before any `gpu_contiguous`. Our kernels need none, and it would split a function in two."""
    if isinstance(value, Variable) and is_tensor(value) and (node := made_by(value, gpu.GpuContiguous)):
        return node.inputs[0]
    return value


def on_device(build: Callable[P, R]) -> Callable[P, R]:
    """`build`, which gives a tensor or a tuple of them, with those on the device of its arguments."""

    @wraps(build)
    def placed(*args: P.args, **options: P.kwargs) -> R:
        name = gpu.infer_context_name(*args, *options.values())

        def moved(x: Tensor) -> Tensor:
            fits = dnn_available(name) and x.dtype in get_context(name).dtypes
            return gpu.as_gpuarray_variable(x, name) if fits else x

        loose = cast(Callable[..., Tensor | tuple[Tensor, ...]], build)
        built = loose(*map(_any_layout, args), **{key: _any_layout(value) for key, value in options.items()})
        return cast(R, tuple(map(moved, built)) if isinstance(built, tuple) else moved(built))

    return placed


def gpu_contiguous(x: TensorLike) -> Tensor:
    """`x` on a device and in C order. With no GPU there is no kernel to read it, and it is `x`."""
    if not dnn_available(gpu.infer_context_name(x)):
        return as_tensor_variable(x)
    return gpu.gpu_contiguous(_any_layout(x))


@on_device
def empty_like(var: Tensor) -> Tensor:
    """An array of the shape and dtype of `var`, whose contents are undefined."""
    return AllocEmpty(var.dtype)(*[var.shape[axis] for axis in range(var.ndim)])


gpu_join = on_device(T.join)

# Theano 0.9 made these ops through functions.
gpu_alloc = gpu.GpuAlloc
gpu_from_host = gpu.GpuFromHost


def gpu_alloc_empty(ctx: str | None, dtype: DTypeLike) -> gpu.GpuAllocEmpty:
    """The op that makes arrays of `dtype` in the context named `ctx`."""
    return gpu.GpuAllocEmpty(dtype, ctx)
