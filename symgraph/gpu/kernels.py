"""Ops for users' own device code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgraph.gpu.gpuarray import GpuArray, GpuKernel
from symgraph.gpu.type import as_gpuarray_variable, infer_context_name, name_of
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.ops.math import cast
from symgraph.ops.type import as_tensor_variable


def _dense(array: GpuArray) -> GpuArray:
    return array if array.flags.c_contiguous else array.copy()


class GpuContiguous(Op):
    """Its input on a device and in C order, for an op whose `perform` hands it to a kernel."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        x = as_gpuarray_variable(x, infer_context_name(x))
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = _dense(inputs[0])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return list(output_grads)


gpu_contiguous = GpuContiguous()


class GpuKernelOp(Op):
    """An op that launches `kernel` with a thread, or more, for each element of its result.

    The kernel's parameters are the op's inputs (arrays in C order, or scalars), the result, and the result's size.
    The result is like the first input, and all arrays must have one shape. Or else `shape(*inputs)` gives the result's
    shape, of the same rank, from the values of the inputs. `grad(inputs, g)` gives the gradient for each input.
    """

    def __init__(
        self, kernel: GpuKernel, grad: Callable[..., Any] | None = None, shape: Callable[..., Any] | None = None
    ) -> None:
        kinds = [parameter.pointer for parameter in kernel.parameters]
        if len(kinds) < 3 or not kinds[0] or kinds[-2:] != [True, False]:
            raise TypeError(f"Kernel {kernel.name} must take an array, any other inputs, the result and its size.")
        self.kernel, self.gradient, self.shape = kernel, grad, shape

    def __str__(self) -> str:
        return f"GpuKernelOp{{{self.kernel.name}}}"

    def make_node(self, *inputs: Any) -> Apply:
        *parameters, result, _ = self.kernel.parameters
        if len(inputs) != len(parameters):
            raise TypeError(f"{self} takes {len(parameters)} inputs, but was given {len(inputs)}.")
        placed = []
        for parameter, x in zip(parameters, inputs, strict=True):
            x = as_gpuarray_variable(x, name_of(self.kernel.context)) if parameter.pointer else as_tensor_variable(x)
            if parameter.dtype not in (None, x.dtype) if parameter.pointer else x.ndim:
                raise TypeError(f"{self}: parameter {parameter.name} is {parameter}, but it was given {x.type}.")
            placed.append(x if parameter.pointer else cast(x, parameter.dtype))
        pattern = None if self.shape is None else [False] * placed[0].ndim
        return Apply(self, placed, [placed[0].type.clone(result.dtype, pattern)()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        shapes = [x.shape for x in inputs if isinstance(x, GpuArray)]
        if self.shape is None and len(set(shapes)) > 1:
            raise ValueError(f"the arrays must have one shape, not {shapes}.")
        shape = shapes[0] if self.shape is None else self.shape(*inputs)
        out = output_storage[0][0] = GpuArray.empty(self.kernel.context, shape, node.outputs[0].type.dtype)
        self.kernel(*[_dense(x) if isinstance(x, GpuArray) else x for x in inputs], out, out.size, n=out.size)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        if self.gradient is None:
            raise NotImplementedError(f"{self} has no gradient: pass `grad`.")
        return list(self.gradient([*map(as_tensor_variable, inputs)], as_tensor_variable(output_grads[0])))
