"""Work out shapes from those of the inputs, so that asking for one computes nothing."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.errors import ShapeError
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import SymbolicShape, defines, has_hook
from symgraph.ops import inferred_sizes, math
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.shape import Shape_i
from symgraph.ops.static import is_single
from symgraph.ops.tensor_op import ShapedOp, has_rule, made_by
from symgraph.ops.type import constant, is_tensor
from symgraph.opt.registry import switch

_MOST_FORMULAS = 20  # in a row. A longer chain would cease to count as arithmetic on sizes, so the op is run instead.

# A value of which only the shape is needed is not computed, so a bad index or size in it may go unnoticed.
_SHAPE_WITHOUT_VALUE = "shape_without_value"
switch(_SHAPE_WITHOUT_VALUE, ["shape"], "unsafe", "always")


def is_fill(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and node.op in (math.second, math.spread)


def _needed(nodes: Sequence[Apply], outputs: Sequence[Variable]) -> set[Apply | None]:
    """Of sorted `nodes`, those whose values are needed, and not only their shapes. A branch's count too."""
    needed = {output.owner for output in outputs}
    for node in reversed(nodes):
        if node in needed and not node.op.reads_shape_only:
            values = node.inputs[1:] if is_fill(node) else node.inputs
            needed.update([variable.owner for variable in values])
    return needed


def _has_nothing_to_infer(node: Apply) -> bool:
    return not has_hook(node.op, "infer_shape") or all(is_tensor(x) and is_single(x) for x in node.outputs)


class InferredShapes:
    """Infers each variable's sizes once, when first asked."""

    def __init__(self, fgraph: FunctionGraph, nodes: Sequence[Apply]) -> None:
        self.skips_checks = fgraph.query is None or fgraph.query.selects(_SHAPE_WITHOUT_VALUE)
        self.known: dict[Variable, Tensors | None] = {}
        self.needed = _needed(nodes, fgraph.outputs)
        self.depths: dict[Variable, int] = {}  # how many formulas in a row a size takes
        self.one = constant(1, dtype="int64")

    def may_skip(self, variable: Variable) -> bool:
        """Whether a reader of the variable's shape may do without the variable, which would then go unchecked."""
        return self.skips_checks or variable.owner is None or variable.owner in self.needed

    def __getitem__(self, variable: Tensor) -> Tensors:
        for node in toposort([variable], self.known, _has_nothing_to_infer):
            for output, sizes in zip(node.outputs, self._infer(node), strict=True):
                self._settle(output, sizes)
        return self._settle(variable) or ()

    def _infer(self, node: Apply) -> Sequence[SymbolicShape | None]:
        op = node.op
        input_shapes = [self._settle(x) for x in node.inputs]
        if not has_rule(op) or defines(op, ShapedOp.infer_shape):
            try:
                return op.infer_shape(node, input_shapes)
            except (ShapeError, NotImplementedError):
                return [None] * len(node.outputs)
        if node in self.needed:
            return inferred_sizes.infer(op, node, input_shapes, runs_anyway=True)

        depth = max((self.depths.get(size, 0) for shape in input_shapes for size in shape or ()), default=0)
        if depth >= _MOST_FORMULAS:
            return [None] * len(node.outputs)
        shapes = inferred_sizes.infer(op, node, input_shapes)
        for size in [size for shape in shapes for size in shape]:
            if made_by(size, inferred_sizes.SizeFormula):
                self.depths.setdefault(size, depth + 1)
        return shapes

    def _settle(self, variable: Variable, sizes: SymbolicShape | None = None) -> Tensors | None:
        """The variable's sizes, which are `sizes` unless they are known already. None if it is not a tensor."""
        if variable not in self.known:
            self.known[variable] = self._sizes(variable, sizes) if is_tensor(variable) else None
        return self.known[variable]

    def _sizes(self, variable: Tensor, inferred: SymbolicShape | None) -> Tensors:
        node = variable.owner
        if isinstance(variable, Constant):
            inferred = variable.data.shape
        if node is not None and inferred is not None and len(inferred) != variable.ndim:
            raise ValueError(f"{node.op}: infer_shape gave {len(inferred)} sizes for a {variable.type}.")
        # A size in a type stands for a check, which a node that does not run leaves to its inferred shape.
        is_checked = node is None or node in self.needed
        sizes: list[Tensor] = []
        for axis, static in enumerate(variable.type.shape):
            if variable.broadcastable[axis]:
                sizes.append(self.one)
            elif static is not None and is_checked:
                sizes.append(constant(static, dtype="int64"))
            elif inferred is None:
                sizes.append(Shape_i(axis)(variable))
            else:
                sizes.append(_as_int64(inferred[axis]))
        return tuple(sizes)


def _as_int64(size: Variable | int) -> Tensor:
    return math.cast(size, "int64") if isinstance(size, Variable) else constant(size, dtype="int64")
