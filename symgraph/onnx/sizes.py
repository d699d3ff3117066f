"""What is known of each variable before any call: its sizes as formulas, and the value of a small one.

Types hold only the sizes that are numbers. To skip a run-time broadcast, the loader must also know that two free sizes
are equal, so it runs each op's shape rule on symbols. That guides what is built, but the graph still reads its sizes
from its arrays and checks them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, toposort
from symgraph.graph.op import run_node
from symgraph.onnx.polynomials import Simplifier
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.tensor_op import has_rule
from symgraph.ops.type import TensorConstant, is_tensor

MOST_ELEMENTS = 64  # of a vector that is followed element by element
MOST_FOLDED = 4096  # elements of a value that is worked out; the optimiser folds larger ones


def free_size() -> Dim:
    """A size that equals no other. A symbol's text is Python source, so it never holds a name from a model."""
    return dim.symbol("free", natural=True)


class Sizes:
    """The shapes and values of variables, each worked out when it is first asked for."""

    def __init__(self) -> None:
        self._shapes: dict[Variable, Dims] = {}
        self._elements: dict[Variable, Dims] = {}
        self._values: dict[Variable, np.ndarray] = {}
        self.simplest = Simplifier()

    def declare(self, x: Variable, shape: Sequence[Dim]) -> None:
        """State the sizes of an input, or of a result that no shape rule describes."""
        self._shapes[x] = tuple(shape)

    def shape(self, x: Variable) -> Dims:
        if x not in self._shapes:
            for node in toposort([x], self._shapes):
                self._visit(node)
        if x not in self._shapes:
            self._shapes[x] = x.data.shape if isinstance(x, TensorConstant) else _from_type(x)
        return self._shapes[x]

    def value(self, x: Variable) -> np.ndarray | None:
        """The array that `x` always holds, if that is known."""
        if isinstance(x, Constant):
            return np.asarray(x.data)
        self.shape(x)
        return self._values.get(x)

    def elements(self, x: Variable) -> Dims | None:
        """Those of a scalar or a short vector of integers, if its length is known."""
        shape = self.shape(x)
        if x not in self._elements:
            count = dim.product(shape)
            is_short = isinstance(count, int) and count <= MOST_ELEMENTS and len(shape) <= 1
            if not (is_short and is_tensor(x) and x.type.element.is_discrete):
                return None
            assert isinstance(count, int)
            if (value := self.value(x)) is not None:
                return tuple([int(number) for number in value.flat])
            self._elements[x] = tuple([dim.symbol("element") for _ in range(count)])
        return self._elements[x]

    def _visit(self, node: Apply) -> None:
        op = node.op
        shapes = [self.shape(x) for x in node.inputs]
        if not has_rule(op):
            for x in node.outputs:
                self._shapes.setdefault(x, _from_type(x))
            return
        sizes = op.size_inputs(node)
        given = [() if k in sizes else shape for k, shape in enumerate(shapes)]
        for x, shape in zip(node.outputs, type(op).shapes(op, _OnFormulas(self, node), *given), strict=True):
            pairs = zip(shape, _from_type(x), strict=True)
            self._shapes.setdefault(x, tuple([b if isinstance(b, int) else self.simplest(a) for a, b in pairs]))
        if not self._fold(node) and op.is_size_arithmetic(node):
            self._follow(node, shapes)

    def _fold(self, node: Apply) -> bool:
        values = [self.value(x) for x in node.inputs]
        counts = [dim.product(self._shapes[x]) for x in node.outputs]
        if any(value is None for value in values) or not all(isinstance(n, int) and n <= MOST_FOLDED for n in counts):
            return False
        with suppress(ValueError, IndexError, AssertionError), np.errstate(all="ignore"):  # a call raises it again
            self._values.update(zip(node.outputs, map(np.asarray, run_node(node, values)), strict=True))
            return True
        return False

    def _follow(self, node: Apply, shapes: list[Dims]) -> None:
        """Work out arithmetic on sizes."""
        inputs = shapes if node.op.reads_shape_only else [self.elements(x) for x in node.inputs]
        known = [x for x in inputs if x is not None]
        result = node.op.as_sizes(node, known) if len(known) == len(inputs) and all(known) else None
        [x] = node.outputs
        if result is None or not is_tensor(x) or not x.type.element.is_discrete or x.ndim > 1:
            return
        found = self._elements[x] = tuple(map(self.simplest, result))
        if all(isinstance(size, int) and abs(size) < 2**63 for size in found):
            self._values[x] = np.array(found, "int64").astype(x.dtype).reshape((-1,) * x.ndim)


def _from_type(x: Variable) -> Dims:
    if not isinstance(x.type, ArrayType):
        return tuple([free_size() for _ in pattern_of(x)])
    return tuple([free_size() if size is None else size for size in x.type.shape])


class _OnFormulas(Require):
    """Runs a shape rule for `Sizes`. It checks nothing, since the op itself will."""

    def __init__(self, known: Sizes, node: Apply) -> None:
        self.known = known
        self.node = node

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        pass

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        return min(a, b, key=lambda size: -math.inf if isinstance(size, int) else size.depth)

    def sizes(self, position: int, count: int) -> Dims:
        found = self.known.elements(self.node.inputs[position])
        return found if found is not None and len(found) == count else tuple([dim.symbol("any") for _ in range(count)])

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])
