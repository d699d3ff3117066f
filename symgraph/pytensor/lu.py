"""The LU factorisation as LAPACK leaves it, which PyTensor shows to its users."""

from __future__ import annotations

import numpy as np
from scipy.linalg import get_lapack_funcs

import symgraph.tensor as T
from symgraph.kernel.algorithms import factor
from symgraph.kernel.algorithms.stacks import turned
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.linalg.solve import Factoring, operands
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.tensor_op import Arrays, Node, Storage
from symgraph.pytensor.loops import Loop


class PackedLu(Factoring):
    """L and U in one matrix, and for each row in turn the one that it was swapped with."""

    __props__ = ()
    signature = "(n,n)->(n,n),(n)"

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype, "int32")

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        packed = np.empty_like(x)
        pivots = np.empty(x.shape[:-1], "int32")
        for at in np.ndindex(x.shape[:-2]) if x.size else ():
            packed[at], pivots[at], _ = get_lapack_funcs("getrf", (x,))(x[at])
        output_storage[0][0] = packed
        output_storage[1][0] = pivots

    def _routines(self) -> factor.Routines:
        return factor.FOR_LU

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> list[View]:
        factors = factor.lu(ctx, ctx.copy(turned(x)))  # a copy, or they might be another op's factors of the transpose
        pivots = ctx.map(factors.pivots.shape, lambda *at: factors.pivots[at] - 1)
        return [turned(ctx.reshape(factors.lu, x.shape)), ctx.reshape(pivots, x.shape[:-1])]


def row_order(pivots: Tensor) -> Tensor:
    """The row that each position holds after the swaps."""
    positions = T.arange(pivots.shape[0], dtype="int64")
    loop = Loop(pivots.shape[0], may_stop=False)
    order = T.as_tensor_variable(loop.carry(positions))
    pair = T.as_tensor_variable(loop.element(T.stack([positions, T.cast(pivots, "int64")], axis=1)))
    loop.updates[order] = T.set_subtensor(order[pair], order[pair[::-1]])
    loop.run(None)
    return T.as_tensor_variable(loop.finals[order])
