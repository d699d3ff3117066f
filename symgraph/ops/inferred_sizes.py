"""Running a shape rule on symbolic sizes, to give each output's shape as a graph of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph import dim
from symgraph.dim import Check, Dim, Dims, Require, Shapes, Sym
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.op import SymbolicShape
from symgraph.kernel.expr import index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.elemwise import output
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import MakeVector, Shape_i, SizedOp, as_int64, as_size
from symgraph.ops.static import static_elements
from symgraph.ops.static_shapes import pattern_of, placeholder
from symgraph.ops.tensor_op import Arrays, Gradients, Node, ShapedOp, Storage, made_by
from symgraph.ops.type import as_tensor_variable, constant

# A formula numbers its inputs and then its terms. It is made of plain tuples, so that it can be compared and saved.
Term: TypeAlias = int | tuple[str, tuple[int, ...]]  # a constant, or an operation on Dims with its operands' numbers
Condition: TypeAlias = tuple[int, type[Exception], str, tuple[int | tuple[int, ...], ...]]  # a Check, by numbers


class SizeFormula(SizedOp):
    """A size that the op called `blamed` would give, worked out from the sizes that it would be given.

    It stands for an op that is not run because only its shape is needed, and raises as that op would unless its
    `conditions` hold. It is one node however long the formula, so that a chain of ops stays cheap arithmetic on sizes.
    """

    __props__ = ("blamed", "terms", "result", "conditions")
    first_size = 0

    def __init__(self, blamed: str, terms: Sequence[Term], result: int, conditions: Sequence[Condition]) -> None:
        self.blamed = blamed
        self.terms = tuple(terms)
        self.result = result
        self.conditions = tuple(conditions)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.blamed}}}"

    def _values(self, inputs: Sequence[Dim]) -> list[Dim]:
        values = list(inputs)
        for term in self.terms:
            if isinstance(term, int):
                values.append(term)
            else:
                operation, operands = term
                values.append(dim.OPERATIONS[operation](*[values[k] for k in operands]))
        return values

    def make_node(self, *sizes: TensorLike) -> Node:
        # The rule would tell nothing of a scalar, and takes time.
        return Apply(self, [as_size(size, self) for size in sizes], [output("int64", ())])

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        if self.conditions:
            values = self._values([require.size(position) for position in range(len(inputs))])
            for holds, kind, message, shown in self.conditions:
                arguments = [values[k] if isinstance(k, int) else tuple([values[j] for j in k]) for k in shown]
                require(values[holds], message, *arguments, kind=kind)
        return [()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.array(self._values([int(size) for size in inputs])[self.result], "int64")

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([], inputs)

    def is_size_arithmetic(self, node: Node) -> bool:
        return True

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return [self._values([size for [size] in inputs])[self.result]]

    def lower_to(self, ctx: Lowering, node: Node, *_: None) -> View:
        result = self._values([ctx.size(size) for size in node.inputs])[self.result]
        return ctx.map((), lambda: index(result))


def common_size(blamed: str, sizes: Tensors, messages: Sequence[str]) -> Tensor:
    """The first of `sizes`, behind a check that each other equals it. Each has a message, with a `{}` for both."""
    terms: list[Term] = [("==", (0, k)) for k in range(1, len(sizes))]
    conditions = [(len(sizes) + k, ValueError, message, (0, 1 + k)) for k, message in enumerate(messages)]
    return SizeFormula(blamed, terms, 0, conditions)(*sizes)


def _parts(check: Check) -> list[Dim]:
    groups = [value if isinstance(value, tuple) else (value,) for value in check.values]
    return [check.holds, *(part for group in groups for part in group)]


class OnVariables(Require):
    """Runs a rule on symbols that stand for variables, and turns its results into variables.

    As in Theano, an inferred shape takes for granted that sizes which must match do, and that none is negative.
    The rule's other checks are gathered in `checks`.
    """

    def __init__(self, op: ShapedOp, node: Apply, input_shapes: Sequence[SymbolicShape | None]) -> None:
        self.node = node
        self.checks: list[Check] = []
        self.variables: dict[Dim, Tensor] = {}  # for each symbol
        size_inputs = op.size_inputs(node)
        shapes = [() if k in size_inputs else self._shape(k, shape) for k, shape in enumerate(input_shapes)]
        self.results = type(op).shapes(op, self, *shapes)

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
        self.variables[symbol] = as_int64(size)
        return symbol

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        if isinstance(holds, Sym) or not holds:
            self.checks.append(Check(holds, kind, message, values, self.node))

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        return a

    def stretches(self, own: Dim, size: Dim, message: str, *values: Dim | Dims) -> Dim:
        return size

    def natural(self, size: Dim) -> Dim:
        return size

    def sizes(self, position: int, count: int) -> Dims:
        given = as_tensor_variable(self.node.inputs[position])
        packed = made_by(given, MakeVector)
        known = static_elements(given) or []
        found: list[Dim] = []
        for k in range(count):
            if packed is not None and packed.nin == count:
                element = packed.inputs[k]
            else:
                element = given[k] if given.ndim else given
            value = known[k] if len(known) == count else None
            natural = made_by(element, Shape_i) is not None
            found.append(self._dim(element if value is None else value, dim.symbol("size input", natural)))
        return tuple(found)

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return pattern_of(self.node.inputs[position])

    def as_sum(self, root: Dim) -> Tensor | None:
        """A size that is a constant, a variable or a sum of those, as an int64 variable; else None."""
        if root in self.variables:
            return self.variables[root]
        order = dim.postorder(root, self.variables)
        if any(isinstance(size, Sym) and size.op != "+" for size in order):
            return None
        built = dict(self.variables)
        for size in order:
            if isinstance(size, int):
                built[size] = constant(size, dtype="int64")
            else:
                built[size] = math.plus(*[built[operand] for operand in size.args])
        return built[root]

    def _is_known(self, root: Dim) -> bool:
        """Whether a size is free of those that depend on the data."""
        return all(isinstance(size, int) or size.op in dim.OPERATIONS for size in dim.postorder(root, self.variables))

    def checked(self, root: Dim) -> Tensor | None:
        """A size, behind each check that can be made without the data. None if the size itself needs the data."""
        checks = [check for check in self.checks if all(map(self._is_known, _parts(check)))]
        if not checks and (plain := self.as_sum(root)) is not None:
            return plain
        if not self._is_known(root):
            return None

        needed: dict[Dim, None] = {}
        for part in [root, *(part for check in checks for part in _parts(check))]:
            needed.update(dict.fromkeys(dim.postorder(part, needed)))
        inputs = [size for size in needed if size in self.variables]
        computed = [size for size in needed if size not in self.variables]
        number = {size: k for k, size in enumerate([*inputs, *computed])}

        def numbers(sizes: Dims) -> tuple[int, ...]:
            return tuple([number[size] for size in sizes])

        terms = [size if isinstance(size, int) else (str(size.op), numbers(size.args)) for size in computed]
        conditions = []
        for check in checks:
            shown = tuple([numbers(value) if isinstance(value, tuple) else number[value] for value in check.values])
            conditions.append((number[check.holds], check.kind, check.message, shown))
        formula = SizeFormula(str(self.node.op), terms, number[root], conditions)
        return formula(*[self.variables[size] for size in inputs])


def infer(
    op: ShapedOp, node: Apply, input_shapes: Sequence[SymbolicShape | None], runs_anyway: bool = False
) -> list[list[Tensor]]:
    """The sizes of each output, from those of the inputs where they can be.

    A node that `runs_anyway` makes its own checks, and reading its output's size is cheaper than a formula.
    """
    require = OnVariables(op, node, input_shapes)
    as_variable = require.as_sum if runs_anyway else require.checked
    shapes = []
    for result, sizes in zip(node.outputs, require.results, strict=True):
        found = [as_variable(size) for size in sizes]
        shapes.append([Shape_i(axis)(result) if size is None else size for axis, size in enumerate(found)])
    return shapes
