"""What can be known of a variable's value while the graph is being built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from symgraph import dim, ops
from symgraph.dim import Dim
from symgraph.errors import NotScalarConstantError
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, toposort
from symgraph.graph.op import run_node
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import as_tensor_variable, is_tensor

_MOST_NODES = 64  # so that asking is cheap however large the graph is


def _nearby(variable: Variable, follow: Callable[[Apply], bool]) -> list[Apply]:
    budget = iter(range(_MOST_NODES))
    return toposort([variable], skip=lambda node: not follow(node) or next(budget, None) is None)


def _is_elementwise(node: Apply) -> bool:
    return isinstance(node.op, ops.elemwise.Elemwise)


def _picks_from_constant(node: Apply) -> bool:
    """Whether the node reads one element or one size of a constant."""
    if not isinstance(node.op, ops.subtensor.Subtensor | ops.shape.Shape_i):
        return False
    [output] = node.outputs
    return is_tensor(output) and not output.ndim and all(isinstance(x, Constant) for x in node.inputs)


def _is_plain_arithmetic(node: Apply) -> bool:
    """A formula is left out: it is long, and constant folding deals with one whose inputs are all known."""
    op = node.op
    return (
        op.is_size_arithmetic(node) and not op.reads_shape_only and not isinstance(op, ops.inferred_sizes.SizeFormula)
    )


class StaticValues:
    """Works out integer scalars and vectors from constants and broadcastable axes; `with_sizes`, from all sizes."""

    def __init__(self, with_sizes: bool) -> None:
        self.with_sizes = with_sizes
        self.met_sizes = False  # it read the shape of a variable whose type has sizes
        self._computed: dict[Variable, Sequence[Dim] | None] = {}

    def elements(self, variable: Variable) -> list[int | None] | None:
        """The elements, with None for each unknown one; None if even their number is."""
        for node in _nearby(variable, _is_plain_arithmetic):
            self._computed[node.outputs[0]] = self._compute(node)
        found = self._dims(variable)
        return None if found is None else [n if isinstance(n, int) else None for n in found]

    def _compute(self, node: Apply) -> Sequence[Dim] | None:
        inputs = [dims for variable in node.inputs if (dims := self._dims(variable)) is not None]
        if len(inputs) < len(node.inputs):
            return None
        result = node.op.as_sizes(node, inputs)
        if result is None and _is_elementwise(node):
            return [dim.symbol("unknown") for _ in max(inputs, key=len)]
        return result

    def _dims(self, variable: Variable) -> Sequence[Dim] | None:
        if not is_tensor(variable):
            return None
        if isinstance(variable, Constant) and variable.type.element.is_discrete and variable.data.size <= _MOST_NODES:
            return [int(n) for n in np.ravel(variable.data)]
        node = variable.owner
        if node is not None and node.op.reads_shape_only:
            return node.op.as_sizes(node, [self._shape(node.inputs[0])])
        found = self._computed.get(variable)
        if found is None and all(variable.broadcastable):
            return [dim.symbol("unknown")]
        return found

    def _shape(self, variable: Variable) -> list[Dim]:
        kind = variable.type
        if not isinstance(kind, ArrayType):  # a user's own type, of which only the rank is asked
            return [dim.symbol("unknown") for _ in range(getattr(kind, "ndim", 0))]
        self.met_sizes |= kind.has_sizes
        if self.with_sizes:
            return [dim.symbol("unknown") if size is None else size for size in kind.shape]
        return [1 if flag else dim.symbol("unknown") for flag in kind.broadcastable]


def static_elements(variable: Variable) -> list[int | None] | None:
    """The elements of an integer scalar or vector, with None for each unknown one; None if even its length is.

    It ignores the sizes in types, so that what is built from the answer is the same with or without them.
    """
    return StaticValues(with_sizes=False).elements(variable)


def get_vector_length(v: TensorLike) -> int:
    """The length of a vector, if the graph shows it; otherwise ValueError."""
    vector = as_tensor_variable(v)
    if vector.ndim != 1:
        raise TypeError(f"Expected a vector, but {vector} has {vector.ndim} dimensions.")
    if isinstance(vector, Constant):
        return len(vector.data)
    if vector.type.shape[0] is not None:
        return vector.type.shape[0]
    found = static_elements(vector)
    if found is None:
        raise ValueError(f"The length of {vector} is not known until the function runs.")
    return len(found)


def is_single(x: Tensor) -> bool:
    """Whether x is one number, repeated to fit whatever it meets."""
    return all(x.type.broadcastable)


def uniform_value(variable: Variable) -> np.ndarray | None:
    """The 0-d array that every element of a variable equals, seen through copies and fills; else None."""
    for _ in range(_MOST_NODES):
        if isinstance(variable, Constant):
            return _uniform(variable.data)
        node = variable.owner
        if node is None or node.op.repeats_input is None:
            return None
        variable = node.inputs[node.op.repeats_input]
    return None


def _uniform(data: object) -> np.ndarray | None:
    if not (isinstance(data, np.ndarray) and data.size):
        return None
    first = np.array(data.flat[0])
    return first if data.size == 1 or data.tobytes() == first.tobytes() * data.size else None


def get_scalar_constant_value(v: TensorLike | None) -> np.ndarray:
    """The one number that `v` holds everywhere, as a 0-d array; NotScalarConstantError if that is not known."""
    if v is None:
        raise NotScalarConstantError("None is not a number.")
    variable = as_tensor_variable(v)
    values: dict[Variable, np.ndarray] = {}
    for node in _nearby(variable, lambda node: _is_elementwise(node) or _picks_from_constant(node)):
        [output] = node.outputs
        if not _is_elementwise(node):
            with suppress(IndexError):  # the function will report it
                [picked] = run_node(node, [x.data for x in node.inputs if isinstance(x, Constant)])
                values[output] = np.asarray(picked)
            continue
        inputs = [value for x in node.inputs if (value := values.get(x, uniform_value(x))) is not None]
        if len(inputs) == len(node.inputs) and is_tensor(output):
            [result] = run_node(node, [value.reshape((1,) * output.ndim) for value in inputs])
            values[output] = np.asarray(result).reshape(())
    if (value := values.get(variable, uniform_value(variable))) is not None:
        return value
    if variable.type.element.is_integer:
        found = set(StaticValues(with_sizes=True).elements(variable) or [None])
        if len(found) == 1 and None not in found:
            return np.array(found.pop(), variable.dtype)
    raise NotScalarConstantError(f"{variable} is not a constant.")
