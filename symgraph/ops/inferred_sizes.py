"""Running a shape rule on symbolic sizes, to give each output's shape as a graph of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Check, Dim, Dims, Require, Shapes, Sym
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.op import SymbolicShape
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import MakeVector, Shape_i, SizedOp, as_size
from symgraph.ops.static import static_elements
from symgraph.ops.static_shapes import pattern_of, placeholder
from symgraph.ops.tensor_op import Arrays, Gradients, Node, ShapedOp, Storage, made_by
from symgraph.ops.type import as_tensor_variable, constant

# Each operation on Dims, on int64 variables.
_ON_VARIABLES: dict[object, Callable[..., Tensor]] = {
    "+": math.plus,
    "*": math.times,
    "//": math.int_div,
    "%": math.mod,
    "min": math.minimum,
    "max": math.maximum,
    "<": lambda a, b: math.cast(math.lt(a, b), "int64"),
    "==": lambda a, b: math.cast(math.eq(a, b), "int64"),
    "?": math.switch,
}


class CheckedSize(SizedOp):
    """`(size, holds, *values)` gives `size`, and raises as the op called `blamed` would have unless `holds`.

    It keeps the check of an op that is not run because only its shape is needed. `lengths` groups the values for the
    message: a number for a tuple of that many, None for a single one.
    """

    __props__ = ("blamed", "kind", "message", "lengths")

    def __init__(self, blamed: str, kind: type[Exception], message: str, lengths: Sequence[int | None]) -> None:
        self.blamed = blamed
        self.kind = kind
        self.message = message
        self.lengths = tuple(lengths)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.blamed}}}"

    def make_node(self, *sizes: TensorLike) -> Node:
        return self.apply_to([as_size(size, self) for size in sizes], "int64")

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        holds, *rest = [require.size(position) for position in range(1, len(inputs))]
        flat = iter(rest)
        values = [next(flat) if n is None else tuple([next(flat) for _ in range(n)]) for n in self.lengths]
        require(holds, self.message, *values, kind=self.kind)
        return [()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes(output_grads, inputs)

    def is_size_arithmetic(self, node: Node) -> bool:
        return True

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return inputs[0]

    def lower_to(self, ctx: Lowering, node: Node, size: View, *_: None) -> View:
        return size


class OnVariables(Require):
    """Runs a rule on symbols that stand for variables, and turns its results into variables.

    As in Theano, an inferred shape takes for granted that sizes which must be equal are, and that none is negative.
    The rule's other checks are gathered in `checks`.
    """

    def __init__(self, op: ShapedOp, node: Apply, input_shapes: Sequence[SymbolicShape | None]) -> None:
        self.node = node
        self.checks: list[Check] = []
        self.variables: dict[Dim, Tensor] = {}
        size_inputs = op.size_inputs(node)
        shapes = [() if k in size_inputs else self._shape(k, shape) for k, shape in enumerate(input_shapes)]
        self.results = op.shapes(self, *shapes)

    def _shape(self, position: int, sizes: SymbolicShape | None) -> Dims:
        variable = self.node.inputs[position]
        if sizes is None:
            sizes = [Shape_i(axis)(variable) for axis in range(len(pattern_of(variable)))]
        return tuple([self._dim(size, placeholder(position, axis)) for axis, size in enumerate(sizes)])

    def _dim(self, size: Variable | int, symbol: Sym) -> Dim:
        if isinstance(size, Constant):
            return int(size.data)
        if not isinstance(size, Variable):
            return int(size)
        self.variables[symbol] = math.cast(size, "int64")
        return symbol

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        if isinstance(holds, Sym) or not holds:
            self.checks.append(Check(holds, kind, message, values, self.node))

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        return a

    def natural(self, size: Dim) -> Dim:
        return size

    def sizes(self, position: int, count: int) -> Dims:
        given = as_tensor_variable(self.node.inputs[position])
        packed = made_by(given, MakeVector)
        known = static_elements(given) or []
        found = []
        for k in range(count):
            if len(known) == count and (value := known[k]) is not None:
                found.append(self._element(constant(np.int64(value))))
            elif packed is not None and packed.nin == count:
                found.append(self._element(packed.inputs[k]))
            else:
                found.append(self._element(given[k] if given.ndim else given))
        return tuple(found)

    def _element(self, size: Tensor) -> Dim:
        return self._dim(size, dim.symbol("size input", natural=made_by(size, Shape_i) is not None))

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])

    def variable(self, root: Dim, only_sums: bool = False) -> Tensor | None:
        """A size as an int64 variable. None if it depends on the data, or is more than `only_sums` allows."""
        if root in self.variables:
            return self.variables[root]
        order = dim.postorder(root, self.variables)
        allowed = ("+",) if only_sums else _ON_VARIABLES
        if any(isinstance(size, Sym) and size.op not in allowed for size in order):
            return None
        for size in order:
            if isinstance(size, int):
                self.variables[size] = constant(size, dtype="int64")
            else:
                self.variables[size] = _ON_VARIABLES[size.op](*[self.variables[arg] for arg in size.args])
        return self.variables[root]

    def checked(self, size: Tensor) -> Tensor:
        """`size`, behind each check that can be made without the data."""
        for check in self.checks:
            groups = [value if isinstance(value, tuple) else (value,) for value in check.values]
            operands = [self.variable(part) for group in [(check.holds,), *groups] for part in group]
            if all(operand is not None for operand in operands):
                lengths = [len(value) if isinstance(value, tuple) else None for value in check.values]
                size = CheckedSize(str(self.node.op), check.kind, check.message, lengths)(size, *operands)
        return size


def infer(
    op: ShapedOp, node: Apply, input_shapes: Sequence[SymbolicShape | None], runs_anyway: bool = False
) -> list[list[Tensor]]:
    """The sizes of each output, from those of the inputs where they can be.

    A node that `runs_anyway` makes its own checks, and reading its output's size is cheaper than a long formula.
    """
    require = OnVariables(op, node, input_shapes)
    shapes = []
    for output, sizes in zip(node.outputs, require.results, strict=True):
        shape = []
        for axis, size in enumerate(sizes):
            variable = require.variable(size, only_sums=runs_anyway)
            if variable is None:
                variable = Shape_i(axis)(output)
            elif not runs_anyway:
                variable = require.checked(variable)
            shape.append(variable)
        shapes.append(shape)
    return shapes
