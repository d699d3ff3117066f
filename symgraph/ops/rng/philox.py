"""Uniform random numbers that are computed inside kernels, from a counter."""

from __future__ import annotations

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES, Kind, find_dtype
from symgraph.kernel.expr import Expr, bits, call, index
from symgraph.kernel.functions.philox import philox
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View, dense_strides
from symgraph.ops.methods import DTypeLike, TensorLike, Tensors
from symgraph.ops.shape import SizedOp, as_size
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

STATE = TensorType("uint64", [False])  # the key, then the number of the next draw
BAD_STATE = "a state has 2 elements, not {}."


class PhiloxUniform(SizedOp):
    """`op(state, *shape)`: numbers in (0, 1). Each depends only on the state and on its own position in C order."""

    __props__ = ("dtype",)

    def __init__(self, dtype: DTypeLike = None) -> None:
        self.dtype = dtype_name(dtype)
        if self.dtype not in ("float32", "float64"):
            raise TypeError(f"{self}: the dtype must be float32 or float64.")

    def make_node(self, state: TensorLike, *shape: TensorLike) -> Node:
        state = STATE.filter_variable(as_tensor_variable(state))
        return self.apply_to([state, *(as_size(size, self) for size in shape)], self.dtype)

    def shapes(self, require: Require, state: Dims, *sizes: Dims) -> Shapes:
        require.same(state[0], 2, BAD_STATE, state[0])
        return [[require.natural(require.size(1 + axis)) for axis in range(len(sizes))]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        state, *sizes = inputs
        result = np.empty([int(size) for size in sizes], self.dtype)
        precision = np.finfo(self.dtype).nmant
        cells = philox(np.arange(result.size, dtype="uint64"), state[1:], state[:1]) >> (64 - precision)
        result[...] = ((cells + 0.5) / 2**precision).reshape(result.shape)
        output_storage[0][0] = result

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([None], inputs)

    def lower_to(self, ctx: Lowering, node: Node, state: View, *_: None) -> View:
        [shape] = ctx.shapes
        limits = np.finfo(self.dtype)
        unsigned = find_dtype(Kind.UNSIGNED, DTYPES[self.dtype].size)

        def element(*position: Expr) -> Expr:
            flat = sum((at * stride for at, stride in zip(position, dense_strides(shape), strict=True)), index(0))
            cell = call("philox", flat.cast("uint64"), state[1], state[0]) >> (64 - limits.nmant)
            # As the mantissa of a number in [1, 2) it needs no conversion, and the subtraction is exact.
            number = (cell.cast(unsigned) | bits(1, self.dtype)).bitcast(self.dtype)
            return number - (1 - float(limits.eps) / 2)

        return ctx.map(shape, element)
