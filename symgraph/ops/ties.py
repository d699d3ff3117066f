"""What becomes of a maximum's gradient when several elements equal it."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.gradient_ops import ViewOp
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.math import cast, maximum
from symgraph.ops.methods import TensorLike
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable, upcast


def shares(ties: str) -> bool:
    """Whether the keyword `ties` asks for equal shares."""
    if ties not in ("whole", "share"):
        raise ValueError(f'ties must be "whole" or "share", not {ties!r}.')
    return ties == "share"


class GradShare(ViewOp):
    """`op(top, count)` is `top`. Its gradient is divided by the `count` of the elements that will each be given it."""

    def make_node(self, *inputs: TensorLike) -> Apply:
        top, count = map(as_tensor_variable, inputs)
        return Apply(self, [top, count], [top.type()])

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        return inputs[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        g = as_tensor_variable(output_grads[0])
        count = maximum(inputs[1], 1)  # nothing equals a NaN
        share = g / cast(count, upcast(g.dtype, "float32"))
        return [cast(share, g.dtype), disconnected()]

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        return [self(batch.stacked(0), batch.aligned(1))]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, *_: View) -> View:
        return x
