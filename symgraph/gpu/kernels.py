"""Ops for users' own device code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from symgraph.device.gpu.user_kernel import Parameter
from symgraph.dim import Dims, Require, Shapes
from symgraph.gpu.gpuarray import GpuArray, GpuKernel
from symgraph.gpu.type import as_gpuarray_variable, infer_context_name, name_of
from symgraph.graph.basic import Apply
from symgraph.graph.op import Cell, Op
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Gradients, Node, TensorOp
from symgraph.ops.type import as_tensor_variable

Values: TypeAlias = Sequence[GpuArray | np.ndarray]  # a scalar stays on the host


def _dense(array: GpuArray) -> GpuArray:
    return array if array.flags.c_contiguous else array.copy()


class GpuContiguous(TensorOp):
    """Its input on a device and in C order, for an op whose `perform` hands it to a kernel."""

    __props__ = ()
    takes_halves = True

    def make_node(self, x: TensorLike) -> Node:
        x = as_gpuarray_variable(x, infer_context_name(x))
        return Apply(self, [x], [x.type()])

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def perform(self, node: Node, inputs: Sequence[GpuArray], output_storage: Sequence[Cell]) -> None:
        output_storage[0][0] = _dense(inputs[0])

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return list(output_grads)


gpu_contiguous = GpuContiguous()


class GpuKernelOp(Op[Tensor]):
    """An op that launches `kernel` with a thread, or more, for each element of its result.

    The kernel's parameters are the op's inputs (arrays in C order, or scalars), the result, and the result's size.
    The result is like the first input, and all arrays must have one shape. Or else `shape(*inputs)` gives the result's
    shape, of the same rank, from the values of the inputs. `grad(inputs, g)` gives the gradient for each input.
    """

    def __init__(
        self,
        kernel: GpuKernel,
        grad: Callable[[list[Tensor], Tensor], Gradients] | None = None,
        shape: Callable[..., Sequence[int]] | None = None,
    ) -> None:
        is_array = [parameter.pointer for parameter in kernel.parameters]
        if len(is_array) < 3 or not is_array[0] or is_array[-2:] != [True, False]:
            raise TypeError(f"Kernel {kernel.name} must take an array, any other inputs, the result and its size.")
        self.kernel = kernel
        self.gradient = grad
        self.shape = shape

    def __str__(self) -> str:
        return f"GpuKernelOp{{{self.kernel.name}}}"

    def make_node(self, *inputs: TensorLike) -> Node:
        *parameters, result, _ = self.kernel.parameters
        if len(inputs) != len(parameters):
            raise TypeError(f"{self} takes {len(parameters)} inputs, but was given {len(inputs)}.")
        arguments = [self._argument(parameter, x) for parameter, x in zip(parameters, inputs, strict=True)]
        first = arguments[0]
        pattern = None if self.shape is None else [False] * first.ndim
        return Apply(self, arguments, [first.type.clone(result.dtype, pattern)()])

    def _argument(self, parameter: Parameter, value: TensorLike) -> Tensor:
        """An array on the kernel's device, or a scalar on the host."""
        if parameter.pointer:
            x = as_gpuarray_variable(value, name_of(self.kernel.context))
            if parameter.dtype in (None, x.dtype):
                return x
        else:
            x = as_tensor_variable(value)
            if x.ndim == 0:
                return cast(x, parameter.dtype)
        raise TypeError(f"{self}: parameter {parameter.name} is {parameter}, but it was given {x.type}.")

    def _result_shape(self, inputs: Values) -> Sequence[int]:
        if self.shape is not None:
            return self.shape(*inputs)
        shapes = [x.shape for x in inputs if isinstance(x, GpuArray)]
        if len(set(shapes)) > 1:
            raise ValueError(f"the arrays must have one shape, not {shapes}.")
        return shapes[0]

    def perform(self, node: Node, inputs: Values, output_storage: Sequence[Cell]) -> None:
        out = GpuArray.empty(self.kernel.context, self._result_shape(inputs), node.outputs[0].dtype)
        arguments = [_dense(x) if isinstance(x, GpuArray) else x for x in inputs]
        self.kernel(*arguments, out, out.size, n=out.size)
        output_storage[0][0] = out

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        if self.gradient is None:
            raise NotImplementedError(f"{self} has no gradient: pass `grad`.")
        return list(self.gradient([*map(as_tensor_variable, inputs)], as_tensor_variable(output_grads[0])))
