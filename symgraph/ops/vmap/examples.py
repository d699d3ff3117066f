"""The part of a graph that a loop must run for one example at a time, because it has no rule or its sizes vary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgraph import dim
from symgraph.dim import Dim, Dims, Require
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.walk import graph_inputs
from symgraph.ops.ifelse import IfElse
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.op import Scan
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.tensor_op import has_rule

_LOOP_NAME = "vmap over "

Flags = tuple[bool, ...]  # for each axis, whether its length may differ by example


class Padded(NamedTuple):
    """The examples' rows, of which each has only the first `lengths`. Its last row is repeated to fill the stack.

    Each has at least `fewest`, unless all have as many as the stack.
    """

    stack: Tensor
    lengths: Tensor
    fewest: int


class Unstacked(NamedTuple):
    """A value that has no stack. `variable` computes it for one example, from the stand-ins of `ExampleLoops`."""

    variable: Variable
    varies: Flags
    padded: Padded | None = None


class ExampleLoops:
    """Makes loops over `size` examples. Their bodies are built on stand-ins for variables of the outer graph."""

    def __init__(self, size: Tensor) -> None:
        self.size = size
        self._stacks: dict[Variable, Variable] = {}
        self._shared: dict[Variable, Variable] = {}

    def stand_in(self, like: Variable, value: Variable, is_stack: bool) -> Variable:
        """A variable of the type of `like`, for one example's part of `value`."""
        variable = like.type.make_variable(like.name)
        (self._stacks if is_stack else self._shared)[variable] = value
        return variable

    def stacks(self, variables: Sequence[Variable], cause: object) -> list[Variable]:
        """The stacks of variables that were built on stand-ins. `explain` blames the loop on `cause`."""
        inputs = graph_inputs(variables)
        elements = tuple([x for x in inputs if x in self._stacks])
        constants = tuple([x for x in inputs if x in self._shared])
        body = Body(carries=(), elements=elements, constants=constants, updates=(), stacked=tuple(variables))
        loop = Scan(body, name=f"{_LOOP_NAME}{cause}")
        return loop.results(self.size, *[self._stacks[x] for x in elements], *[self._shared[x] for x in constants])


def looped_op(loop: Scan) -> str | None:
    """The op for whose sake `vmap` made this loop, or the loop that this is the gradient of; else None."""
    _, found, cause = loop.name.partition(_LOOP_NAME)
    return cause if found else None


class _OnExamples(Require):
    """Runs a shape rule to see which of its results follow from sizes that differ by example."""

    def __init__(self, node: Apply, mapped: Sequence[bool]) -> None:
        self.node = node
        self.mapped = mapped
        self.varying: set[Dim] = set()

    def symbol(self, varies: bool) -> Dim:
        size = dim.symbol("size")
        if varies:
            self.varying.add(size)
        return size

    def varies(self, size: Dim) -> bool:
        return not self.varying.isdisjoint(dim.postorder(size, ()))

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        pass

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        return b if self.varies(a) else a

    def sizes(self, position: int, count: int) -> Dims:
        return tuple([self.symbol(self.mapped[position]) for _ in range(count)])

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])

    def unknown(self) -> Dim:
        return self.symbol(varies=True)


def varying_axes(node: Apply, mapped: Sequence[bool], inputs: Sequence[Flags]) -> list[Flags]:
    """Those of each output, given which inputs differ by example, and which of their axes do."""
    op = node.op
    size_inputs = op.size_inputs(node)
    if has_rule(op):
        require = _OnExamples(node, mapped)
        shapes = [() if k in size_inputs else tuple(map(require.symbol, flags)) for k, flags in enumerate(inputs)]
        found = [tuple(map(require.varies, shape)) for shape in type(op).shapes(op, require, *shapes)]
    else:
        # An op without a rule is taken to give equal shapes for equal shapes. If it does not, its loop says so.
        may_vary = any(map(any, inputs)) or (isinstance(op, Scan) and op.trimmed)
        if not isinstance(op, IfElse):
            may_vary = may_vary or any(mapped[k] for k in size_inputs)
        found = [(may_vary,) * len(pattern_of(out)) for out in node.outputs]
        if isinstance(op, Scan):  # a state keeps its shape
            starts = op.body.split_inputs(inputs[1:]).carries
            found[: len(starts)] = starts
    return [
        tuple([varies and not single for varies, single in zip(flags, pattern_of(out), strict=True)])
        for flags, out in zip(found, node.outputs, strict=True)
    ]
