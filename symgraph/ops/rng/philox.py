"""Uniform random numbers that are computed inside kernels, from a counter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.kernel.expr import Expr, bits, call, index
from symgraph.kernel.functions.philox import philox
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View, dense_strides
from symgraph.ops.elemwise import output
from symgraph.ops.shape import SizedOp, as_size, is_one
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

STATE = TensorType("uint64", [False])  # the key, then the number of the next draw
BAD_STATE = "a state has 2 elements, not {}."


class PhiloxUniform(SizedOp):
    """`op(state, *shape)`: numbers in (0, 1). Each depends only on the state and on its own position in C order."""

    __props__ = ("dtype",)

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype_name(dtype)
        if self.dtype not in ("float32", "float64"):
            raise TypeError(f"{self}: the dtype must be float32 or float64.")

    def make_node(self, state: Any, *shape: Any) -> Apply:
        state, sizes = STATE.filter_variable(as_tensor_variable(state)), [as_size(size, self) for size in shape]
        return Apply(self, [state, *sizes], [output(self.dtype, list(map(is_one, sizes)))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        state, result = inputs[0], np.empty(tuple(map(int, inputs[1:])), self.dtype)
        if len(state) != 2:
            raise ValueError(BAD_STATE.format(len(state)))
        precision = np.finfo(self.dtype).nmant
        cells = philox(np.arange(result.size, dtype="uint64"), state[1:], state[:1]) >> (64 - precision)
        result[...] = ((cells + 0.5) / 2**precision).reshape(result.shape)
        output_storage[0][0] = result

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs[1:]]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes([None], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, state: View, *_: None) -> View:
        ctx.same(state.shape[0], 2, BAD_STATE, state.shape[0])
        shape = [ctx.natural(ctx.size(size)) for size in node.inputs[1:]]
        kind = np.finfo(self.dtype)

        def element(*position: Expr) -> Expr:
            flat = sum((at * stride for at, stride in zip(position, dense_strides(shape), strict=True)), index(0))
            cell = call("philox", flat.cast("uint64"), state[1], state[0]) >> (64 - kind.nmant)
            # As the mantissa of a number in [1, 2) it needs no conversion, and the subtraction is exact.
            number = (cell.cast(f"uint{kind.bits}") | bits(1, self.dtype)).bitcast(self.dtype)
            return number - (1 - float(kind.eps) / 2)

        return ctx.map(shape, element)
