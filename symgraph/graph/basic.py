"""The pieces of a graph: Type, Variable and Apply.

A variable's *value* can be any Python object, since users define types of their own. Hence the `Any`s here.
"""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias

from typing_extensions import TypeVar

from symgraph.dtype import DTYPES, DType
from symgraph.errors import Line, user_line

if TYPE_CHECKING:
    from symgraph.graph.op import NodeThunk, Op

__all__ = ["Apply", "Constant", "Type", "Variable"]

# `Apply[Dot, Tensor]` is a node of that op between such variables. A bare `Apply` is any node.
OpT = TypeVar("OpT", bound="Op", default="Op", covariant=True)
VariableT = TypeVar("VariableT", bound="Variable", default="Variable", covariant=True)

StaticShape: TypeAlias = tuple[int | None, ...]  # None for a size that only a call will tell


class _Building(threading.local):
    line: Line | None = None  # set while the compiler builds nodes on behalf of one of the user's
    rewriting = False
    made: list[Apply] | None = None  # while it is a list, each new node is added to it


building = _Building()


@contextmanager
def on_behalf_of(line: Line | None, rewriting: bool = False) -> Iterator[None]:
    """Nodes built inside the block are blamed on `line`. Unless `rewriting`, they are the gradient of its own."""
    outer_line = building.line
    was_rewriting = building.rewriting
    building.line = line if rewriting or line is None else line.gradient()
    building.rewriting = rewriting or was_rewriting
    try:
        yield
    finally:
        building.line = outer_line
        building.rewriting = was_rewriting


@contextmanager
def nodes_built() -> Iterator[list[Apply]]:
    """A list that gains each node built inside the block."""
    outer = building.made
    made: list[Apply] = []
    building.made = made
    try:
        yield made
    finally:
        building.made = outer
        if outer is not None:
            outer += made


class _HigherFloors:
    """What variables can do only with the help of higher floors. `symgraph/__init__.py` fills it in."""

    evaluate: Callable[[Variable, Mapping[Variable, object] | None], object]
    draw: Callable[[Any], str | None]  # of a variable or a function
    transfer: Callable[[Variable, str | None], Variable]


higher_floors = _HigherFloors()


class Tag:
    """A place for notes on a variable or node, such as `test_value`."""

    def __repr__(self) -> str:
        return f"Tag({vars(self)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: object) -> None: ...


class Residence(Protocol):
    """A device, as far as graphs know it."""

    @property
    def name(self) -> str: ...


class Type:
    """The set of values that a variable may take. Calling a type makes a variable."""

    device: Residence | None = None  # where values live; None is the host
    has_sizes = False  # it knows sizes of its values, beyond which axes are broadcastable

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """Return `value` in this type's own form, or raise TypeError."""
        return value

    def is_subtype_of(self, other: Type) -> bool:
        """Whether this type is `other`, or differs only by knowing more sizes."""
        return self == other

    def agrees_with(self, other: Type) -> bool:
        """Whether the types are equal but for sizes that only one knows. A rewrite may swap such variables."""
        return self == other

    def without_sizes(self) -> Type:
        return self

    def convert_variable(self, variable: Variable) -> Variable | None:
        """`variable` as one of exactly this type, if that changes no value."""
        return variable if variable.type == self else None

    def filter_variable(self, other: object, allow_convert: bool = True) -> Variable:
        """Like `convert_variable`, but it also takes plain values, and raises TypeError."""
        if not isinstance(other, Variable):
            return self.make_constant(other)
        converted = None
        if allow_convert or other.type.is_subtype_of(self):
            converted = self.convert_variable(other)
        if converted is None:
            raise TypeError(f"{other} has type {other.type}, which cannot stand in for {self}.")
        return converted

    def make_variable(self, name: str | None = None) -> Variable:
        return Variable(self, name=name)

    def make_constant(self, value: object, name: str | None = None) -> Constant:
        return Constant(self, value, name)

    def copy_value(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def signature(self, value: Any) -> Hashable:
        """Constants of one type with equal signatures are merged."""
        return id(value)

    def __call__(self, name: str | None = None) -> Variable:
        variable = self.make_variable(name)
        variable.line = building.line or user_line()
        return variable


class ArrayType(Type):
    """A type whose values have a dtype and a shape: tensors, and sparse matrices.

    `shape` holds the sizes that are known when the graph is built. An axis that is `broadcastable` has size 1 and is
    repeated to fit; an axis that is merely known to have size 1 is not. So sizes never change what a graph computes.
    """

    dtype: str
    ndim: int
    broadcastable: tuple[bool, ...]
    shape: StaticShape
    dense = False  # a value is a strided array, which kernels can read

    @property
    def element(self) -> DType:
        """The row of the dtype table."""
        return DTYPES[self.dtype]


def dense_type(variable: Variable) -> ArrayType | None:
    """The variable's type, if its values are strided arrays."""
    kind = variable.type
    return kind if isinstance(kind, ArrayType) and kind.dense else None


class Variable:
    """A value in a graph: an input if `owner` is None, else output number `index` of that node."""

    line: Line | None = None

    def __init__(
        self, type: Type, owner: Apply | None = None, index: int | None = None, name: str | None = None
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"A variable's name must be a string, not {name!r}.")
        self.type = type
        self.owner = owner
        self.index = index
        self.name = name
        self.tag = Tag()

    def clone(self) -> Self:
        """A variable of the same type and name, with no owner."""
        twin = self.type.make_variable(self.name)
        twin.line = self.line
        vars(twin.tag).update(vars(self.tag))
        return twin  # type: ignore[return-value]  # a type makes variables of one class

    def get_parents(self) -> list[Apply]:
        return [] if self.owner is None else [self.owner]

    def eval(self, inputs_to_values: Mapping[Variable, object] | None = None) -> Any:
        """The variable's value, given a dict of the values of its inputs. The function is compiled once and kept."""
        return higher_floors.evaluate(self, inputs_to_values)

    def _repr_svg_(self) -> str | None:
        return higher_floors.draw(self)

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        return f"<{self.type}>" if self.owner is None else f"{self.owner.op}.{self.index}"

    def __repr__(self) -> str:
        return str(self)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_evaluators"}


class Constant(Variable):
    """A variable whose value, `data`, is fixed."""

    def __init__(self, type: Type, data: object, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.data = type.filter(data)

    @property
    def value(self) -> Any:
        return self.data

    def signature(self) -> Hashable:
        return self.type, self.type.signature(self.data)

    def clone(self) -> Self:
        return type(self)(self.type, self.data, self.name)

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        text = " ".join(str(self.data).split())
        if len(text) > 24:
            text = f"{text[:10]}..{text[-10:]}"
        return f"{type(self).__name__}{{{text}}}"


def _line_of_use() -> Line | None:
    """The user's line, or if that is in the `make_node` of an op of theirs, the one that used the op."""
    line = user_line()
    while line is not None and line.caller is not None and line.function == "make_node":
        line = line.caller
    return line


class Apply(Generic[OpT, VariableT]):
    """One use of an op: a node with input and output variables, and the user's line that built it."""

    thunk: NodeThunk | None = None  # made on first use, for an op that has its own `make_thunk`

    def __init__(
        self, op: OpT, inputs: Iterable[VariableT], outputs: Iterable[VariableT], *, line: Line | None = None
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.line = line or building.line or _line_of_use()
        self.tag = Tag()
        if building.made is not None:
            building.made.append(self)
        for variable in (*self.inputs, *self.outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"{op}: a node's inputs and outputs must be variables, not {variable!r}.")
        for index, output in enumerate(self.outputs):
            if output.owner is not None:
                raise ValueError(f"{op}: the output {output} already belongs to another node.")
            output.owner = self
            output.index = index
            if output.type.has_sizes and any(x.type.has_sizes for x in self.inputs) and not op._vouches_for_sizes():
                output.type = output.type.without_sizes()

    @property
    def nin(self) -> int:
        return len(self.inputs)

    @property
    def nout(self) -> int:
        return len(self.outputs)

    def default_output(self) -> VariableT:
        if self.op.default_output is None and len(self.outputs) != 1:
            raise AttributeError(f"{self.op} has {len(self.outputs)} outputs and no default_output.")
        return self.outputs[self.op.default_output or 0]

    @property
    def out(self) -> VariableT:
        return self.default_output()

    def get_parents(self) -> list[VariableT]:
        return list(self.inputs)

    def clone(self) -> Apply:
        """The same op on the same inputs, with new outputs."""
        return self.clone_with_new_inputs(self.inputs)

    def clone_with_new_inputs(self, inputs: Sequence[Variable], strict: bool = True) -> Apply:
        """The same op on other inputs. Unless `strict`, their types may differ, and so may the outputs'."""
        pairs = list(zip(self.inputs, inputs, strict=True))
        node: Apply
        if all(old.type == new.type for old, new in pairs):
            node = Apply(self.op, inputs, [output.clone() for output in self.outputs], line=self.line)
        elif strict:
            converted = [old.type.filter_variable(new) for old, new in pairs]
            node = Apply(self.op, converted, [output.clone() for output in self.outputs])
        else:
            node = self.op.make_node(*inputs)
        node.line = self.line
        return node

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.inputs))})"

    def __getstate__(self) -> _NodeState:
        # Pickle recurses, so it is first handed the node's ancestors, oldest first: each then finds its inputs done.
        progress = _Progress.current()
        attributes = {name: value for name, value in vars(self).items() if name != "thunk"}
        return progress, _Ancestors(self, progress), attributes

    def __setstate__(self, state: _NodeState) -> None:
        vars(self).update(state[-1])


def toposort(
    outputs: Iterable[Variable],
    stop: Container[Variable] = (),
    skip: Callable[[Apply], bool] | None = None,
    last_input_first: bool = False,
) -> list[Apply]:
    """The nodes that compute `outputs`, each after those that it reads. The walk ends at `stop` and at `skip`."""
    order: list[Apply] = []
    seen: set[Apply] = set()
    path: list[Apply] = []
    unvisited = [iter(outputs)]  # the outputs, then the inputs of each node on the path
    while unvisited:
        for variable in unvisited[-1]:
            node = variable.owner
            if node is not None and node not in seen and variable not in stop and not (skip and skip(node)):
                seen.add(node)
                path.append(node)
                unvisited.append(reversed(node.inputs) if last_input_first else iter(node.inputs))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


class _Pickling(threading.local):
    progress: weakref.ref[_Progress] | None = None


_pickling = _Pickling()


class _Progress:
    """The nodes that the running pickler has been handed. Only that pickler's memo keeps this alive."""

    def __init__(self) -> None:
        self.listed: set[Apply] = set()

    @classmethod
    def current(cls) -> _Progress:
        found = None if _pickling.progress is None else _pickling.progress()
        if found is None:
            found = cls()
            _pickling.progress = weakref.ref(found)
        return found

    def __reduce__(self) -> tuple[type, tuple[()]]:
        self.listed.clear()  # a pickler asks once, so this is a new one
        return tuple, ()


class _Ancestors:
    def __init__(self, node: Apply, progress: _Progress) -> None:
        self.node = node
        self.progress = progress

    def __reduce__(self) -> tuple[Callable[[list[Apply]], int], tuple[list[Apply]]]:
        listed = self.progress.listed
        nodes = toposort(self.node.inputs, skip=listed.__contains__)
        listed.update(nodes, [self.node])
        return len, (nodes,)


_NodeState: TypeAlias = tuple[_Progress, _Ancestors, dict[str, object]]
