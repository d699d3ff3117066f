"""Running a shape rule on types, as a node is built."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from symgraph import dim
from symgraph.dim import Dim, Dims, Require
from symgraph.errors import node_error
from symgraph.graph.basic import Apply, ArrayType, Constant, StaticShape, Variable, building
from symgraph.ops.static import StaticValues

if TYPE_CHECKING:
    from symgraph.ops.tensor_op import ShapedOp


class StaticAxes(NamedTuple):
    """What an output's type says of its axes."""

    broadcastable: list[bool]
    shape: StaticShape | None  # None unless the graph has been given sizes


def pattern_of(variable: Variable) -> tuple[bool, ...]:
    """A flag for each axis. A type that a user defined may have a rank too; otherwise there are no axes."""
    if isinstance(variable.type, ArrayType):
        return variable.type.broadcastable
    return (False,) * getattr(variable.type, "ndim", 0)


@cache
def placeholder(position: int, axis: int) -> dim.Sym:
    """Stands for the size of one axis of one input."""
    return dim.symbol(f"input {position}, axis {axis}", natural=True)


@cache
def _unsized(position: int, pattern: tuple[bool, ...]) -> Dims:
    return tuple([1 if flag else placeholder(position, axis) for axis, flag in enumerate(pattern)])


def _sized(position: int, variable: Variable) -> Dims:
    if not isinstance(variable.type, ArrayType):
        return _unsized(position, pattern_of(variable))
    shape: StaticShape = variable.data.shape if isinstance(variable, Constant) else variable.type.shape
    return tuple([placeholder(position, axis) if size is None else size for axis, size in enumerate(shape)])


def _known(size: Dim) -> int | None:
    return size if isinstance(size, int) else None


class OnTypes(Require):
    """Runs a rule on what is known before any call: broadcastable axes, and `with_sizes` also sizes."""

    def __init__(self, node: Apply, with_sizes: bool) -> None:
        self.node = node
        self.with_sizes = with_sizes
        self.met_sizes = False  # a size input reads the shape of a variable whose type has sizes
        self.failure: tuple[type[Exception], str] | None = None

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        if holds == 0 and self.failure is None:
            shown = [tuple(map(_known, value)) if isinstance(value, tuple) else _known(value) for value in values]
            self.failure = ValueError if kind is AssertionError else kind, message.format(*shown)

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        if isinstance(a, int) and isinstance(b, int):
            self(int(a == b), message, *values, kind=kind)
        # An axis does not become broadcastable merely by having to equal one that is.
        return b if self.with_sizes and isinstance(b, int) and not isinstance(a, int) else a

    def sizes(self, position: int, count: int) -> Dims:
        values = StaticValues(self.with_sizes)
        found = values.elements(self.node.inputs[position])
        self.met_sizes |= values.met_sizes
        if found is not None and len(found) != count:
            self(0, "expected {} sizes, got {}.", count, len(found))
        if found is None or len(found) != count:
            found = [None] * count
        return tuple([dim.symbol("unknown") if size is None else size for size in found])

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])


def static_shapes(
    op: ShapedOp, node: Apply, given_sizes: bool = False, only_patterns: bool = False
) -> list[StaticAxes]:
    """The axes of each output of a node that has its inputs so far.

    Broadcastable axes are worked out as if no type had sizes, so that giving sizes never changes what a graph computes.
    Sizes are worked out only if some input has them, or the op says that they were `given`: a program that gives none
    has none, and meets its errors when it runs.
    """
    rule = type(op).shapes  # a user's subclass may have an attribute of that name
    size_inputs = op.size_inputs(node)
    shapes: list[Dims] = []
    for k, variable in enumerate(node.inputs):
        shapes.append(() if k in size_inputs else _unsized(k, pattern_of(variable)))
        if isinstance(variable.type, ArrayType) and variable.type.has_sizes:
            given_sizes = True
    require = OnTypes(node, with_sizes=False)
    patterns = [[size == 1 for size in shape] for shape in rule(op, require, *shapes)]
    if only_patterns or not (given_sizes or require.met_sizes):
        return [StaticAxes(pattern, None) for pattern in patterns]

    require = OnTypes(node, with_sizes=True)
    results = rule(op, require, *[() if k in size_inputs else _sized(k, x) for k, x in enumerate(node.inputs)])
    if require.failure is None:
        return [
            StaticAxes(pattern, tuple(map(_known, shape))) for pattern, shape in zip(patterns, results, strict=True)
        ]
    if building.rewriting:  # the user's own graph did not show it, and the node may never run
        return [StaticAxes(pattern, None) for pattern in patterns]
    raise node_error(require.failure[0], node, require.failure[1])
