"""Uniform random numbers that are computed inside kernels, from a counter."""

from __future__ import annotations

import math

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.graph.batch import Batch
from symgraph.kernel.expr import Expr, bits, call, index
from symgraph.kernel.functions.philox import philox
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View, dense_strides
from symgraph.ops.math import cast
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp, as_size
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

BAD_STATE = "a state has 2 elements, not {}."  # the key, then the number of the next draw


class PhiloxUniform(SizedOp):
    """`op(state, *shape)`: numbers in (0, 1). Each depends only on the state and on its own position in C order.

    A stack of states gives a stack of samples.
    """

    __props__ = ("dtype",)

    def __init__(self, dtype: DTypeLike = None) -> None:
        self.dtype = dtype_name(dtype)
        if self.dtype not in ("float32", "float64"):
            raise TypeError(f"{self}: the dtype must be float32 or float64.")

    def make_node(self, state: TensorLike, *shape: TensorLike) -> Node:
        state = as_tensor_variable(state)
        state = TensorType("uint64", [*state.broadcastable[:-1], False]).filter_variable(state)
        return self.apply_to([state, *(as_size(size, self) for size in shape)], self.dtype)

    def shapes(self, require: Require, state: Dims, *sizes: Dims) -> Shapes:
        require.same(state[-1], 2, BAD_STATE, state[-1])
        return [[*state[:-1], *[require.natural(require.size(1 + axis)) for axis in range(len(sizes))]]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        state, *sizes = inputs
        shape = [int(size) for size in sizes]
        result = np.empty([*state.shape[:-1], *shape], self.dtype)
        precision = np.finfo(self.dtype).nmant
        positions = np.arange(math.prod(shape), dtype="uint64")
        cells = philox(positions, state[..., 1:], state[..., :1]) >> (64 - precision)
        result[...] = ((cells + 0.5) / 2**precision).reshape(result.shape)
        output_storage[0][0] = result

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([None], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [self(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, state: View, *_: None) -> View:
        stacked = state.ndim - 1
        shape = ctx.shapes[0][stacked:]
        limits = np.finfo(self.dtype)
        unsigned = find_dtype(Kind.UNSIGNED, DTYPES[self.dtype].size)

        def element(*point: Expr) -> Expr:
            sample, position = point[:stacked], point[stacked:]
            flat = sum((at * stride for at, stride in zip(position, dense_strides(shape), strict=True)), index(0))
            cell = call("philox", flat.cast("uint64"), state[*sample, 1], state[*sample, 0]) >> (64 - limits.nmant)
            # As the mantissa of a number in [1, 2) it needs no conversion, and the subtraction is exact.
            number = (cell.cast(unsigned) | bits(1, self.dtype)).bitcast(self.dtype)
            return number - (1 - float(limits.eps) / 2)

        return ctx.map(ctx.shapes[0], element)


def spawned_states(state: TensorLike, count: Tensor) -> Tensor:
    """A stack of `count` new states, which are unrelated to each other and to those that the next draw would give."""
    parts = cast(PhiloxUniform("float32")(state, count, 3) * np.float32(2**21), "uint64")
    keys = (parts * np.array([1, 2**21, 2**42], "uint64")).sum(1, keepdims=True)
    return keys * np.array([1, 0], "uint64")
