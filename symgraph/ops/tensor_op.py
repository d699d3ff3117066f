"""Ops with one shape rule, from which their types, their inferred shapes and their checks all follow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np

from symgraph import ops
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.errors import ShapeError
from symgraph.graph.basic import Apply, ArrayType, StaticShape, Variable, VariableT
from symgraph.graph.op import Op, SymbolicShape, is_users
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.static_shapes import pattern_of, static_shapes
from symgraph.ops.type import TensorType, TensorVariable

__all__ = ["TensorOp"]

Node: TypeAlias = Apply[Op, Tensor]  # a node between tensors
Arrays: TypeAlias = Sequence[np.ndarray]  # what `perform` is given
Storage: TypeAlias = Sequence[list[np.ndarray]]  # where it puts its results
Gradients: TypeAlias = Sequence[Variable | None]  # what `L_op` returns


class ShapedOp(Op[VariableT]):
    """An op that states its outputs' shapes, and what it demands of its inputs', once: in `shapes`.

    | That rule is run on | To give |
    |---|---|
    | the inputs' types | the outputs' broadcastable axes and known sizes, and an error if known sizes do not fit |
    | symbolic sizes | `infer_shape`, so that asking for a shape need not run the op |
    | the arrays' shapes | the checks before each `perform`, which so needs none of its own |
    | a program's Dims | the checks of compiled code, and `ctx.shapes` for `lower_to` |
    """

    _widens_perform = True

    def shapes(self, require: Require, *inputs: Any, **_: Any) -> Shapes:
        """The sizes of each output, given a tuple of those of each input.

        An op names its own inputs in place of `*inputs`. For one that is not an array, or is among `size_inputs`, the
        tuple is empty; `require.size` and `require.sizes` give the values of the latter.
        """
        raise NotImplementedError(f"{self} has no shape rule: give it a shapes method.")

    def infer_shape(
        self, node: Apply[Op, VariableT], input_shapes: Sequence[SymbolicShape | None]
    ) -> Sequence[SymbolicShape | None]:
        if not has_rule(self):
            raise ShapeError(f"{self} has no shape rule.")
        return ops.inferred_sizes.infer(self, node, input_shapes)

    def _vouches_for_sizes(self) -> bool:
        return has_rule(self)

    def _enforce_shape_rule(self, node: Apply[Op, VariableT], inputs: Sequence[Any]) -> None:
        if has_rule(self):
            self.shapes_of(node, inputs)

    def shapes_of(self, node: Apply[Op, VariableT], inputs: Sequence[Any]) -> Shapes:
        """Run the rule on the values of the inputs, for a `perform` that needs its results."""
        sizes = self.size_inputs(node)
        shapes = [
            np.shape(value) if k not in sizes and isinstance(variable.type, ArrayType) else ()
            for k, (variable, value) in enumerate(zip(node.inputs, inputs, strict=True))
        ]
        return type(self).shapes(self, OnArrays(node, inputs), *shapes)

    def _lower_by_shape_rule(
        self, ctx: Lowering, node: Apply[Op, VariableT], *inputs: View | None
    ) -> View | Sequence[View]:
        if type(self).shapes is not ShapedOp.shapes:
            found = type(self).shapes(self, ctx.rule, *[() if view is None else view.shape for view in inputs])
            ctx.shapes = [tuple(shape) for shape in found]
        return self.lower_to(ctx, node, *inputs)

    if not TYPE_CHECKING:  # a factorisation has a flag of this name
        lower = _lower_by_shape_rule  # for a user's subclass whose own `lower` calls that of its base


class TensorOp(ShapedOp[Tensor]):
    """An op between tensors. It gives a shape rule, `shapes`, and its `make_node` ends in `apply_to`."""

    def apply_to(
        self,
        inputs: Sequence[Tensor],
        *dtypes: DTypeLike,
        broadcastable: Mapping[int, bool] | None = None,
        gives_sizes: bool = False,
    ) -> Node:
        """A node on `inputs`, with an output of each of `dtypes`.

        An output's axis is broadcastable if the rule gives it size 1 whatever the other sizes are. `broadcastable`
        overrules that for the axes that it names, in every output. The types have sizes if an input's does, or if
        stating sizes is the op's purpose: `gives_sizes`.
        """
        node: Node = Apply(self, inputs, [])
        axes = static_shapes(self, node, gives_sizes, only_patterns=not has_rule(self))
        for index, (dtype, (pattern, sizes)) in enumerate(zip(dtypes, axes, strict=True)):
            if broadcastable:
                pattern, sizes = _overruled(pattern, sizes, broadcastable)
            node.outputs.append(TensorVariable(TensorType(dtype, pattern, shape=sizes), node, index))
        return node

    def results(self, *inputs: TensorLike) -> list[Tensor]:
        """Like calling the op, but it gives a list however many outputs there are."""
        outputs: list[Tensor] = super().__call__(*inputs, return_list=True)
        return outputs

    if TYPE_CHECKING:  # right for one output, as nearly all have; the others are called through `results`

        def __call__(self, *inputs: Any, **options: Any) -> Tensor: ...


def _overruled(
    pattern: Sequence[bool], sizes: StaticShape | None, flags: Mapping[int, bool]
) -> tuple[list[bool], StaticShape | None]:
    """An axis that is made broadcastable has size 1, as is checked when the function runs."""
    if sizes is not None:
        sizes = tuple([1 if flags.get(axis) else size for axis, size in enumerate(sizes)])
    return [flags.get(axis, flag) for axis, flag in enumerate(pattern)], sizes


@cache
def _class_has_rule(kind: type) -> bool:
    replaced: set[str] = set()
    for base in kind.__mro__:
        if "shapes" in vars(base) and issubclass(base, ShapedOp):
            # A user's own body for one of the library's ops may give it other shapes.
            is_overruled = not is_users(base) and not replaced.isdisjoint(("perform", "make_thunk"))
            return base is not ShapedOp and not is_overruled
        if is_users(base):
            replaced.update(vars(base))
    return False


def has_rule(op: Op) -> TypeGuard[ShapedOp]:
    """Whether `op.shapes` describes the op."""
    kind: type = type(op)
    return _class_has_rule(kind)


class OnArrays(Require):
    """Runs a shape rule on the values that `perform` is given. A failed check raises at once."""

    def __init__(self, node: Apply, values: Sequence[np.ndarray]) -> None:
        self.node = node
        self.values = values

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        if holds == 0:
            raise kind(message.format(*values))

    def sizes(self, position: int, count: int) -> tuple[int, ...]:
        elements = np.asarray(self.values[position]).ravel()
        if len(elements) != count:
            raise ValueError(f"expected {count} sizes, got {len(elements)}.")
        return tuple([int(element) for element in elements])

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])


OpT = TypeVar("OpT", bound=Op[Tensor])


def is_node_of(node: object, kind: type[OpT]) -> TypeGuard[Apply[OpT, Tensor]]:
    """Whether `node` is a node, and its op one of this class of ops between tensors."""
    return isinstance(node, Apply) and isinstance(node.op, kind)


def made_by(variable: Variable, kind: type[OpT]) -> Apply[OpT, Tensor] | None:
    """The node that computes `variable`, if its op is of this class."""
    node = variable.owner
    return node if is_node_of(node, kind) else None
