"""The pieces of a graph: Type, Variable and Apply."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from symgraph.errors import Line, user_line

__all__ = ["Apply", "Constant", "Type", "Variable"]


class _Building(threading.local):
    line: Line | None = None  # set while the compiler builds nodes on behalf of one of the user's
    rewriting = False


building = _Building()


@contextmanager
def on_behalf_of(line: Line | None, rewriting: bool = False) -> Iterator[None]:
    """Nodes built inside the block are blamed on `line`."""
    before = building.line, building.rewriting
    building.line, building.rewriting = line, rewriting or building.rewriting
    try:
        yield
    finally:
        building.line, building.rewriting = before


class Tag:
    """A place for notes on a variable or node, such as `test_value`."""

    def __repr__(self) -> str:
        return f"Tag({vars(self)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Type:
    """The set of values that a variable may take. Calling a type makes a variable."""

    device: Any = None  # where values live; None is the host

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """Return `value` in this type's own form, or raise TypeError."""
        return value

    def convert_variable(self, variable: Variable) -> Variable | None:
        """`variable` as one of exactly this type, if that loses nothing."""
        return variable if variable.type == self else None

    def filter_variable(self, other: Any, allow_convert: bool = True) -> Variable:
        """Like `convert_variable`, but it also takes plain values, and raises TypeError."""
        if not isinstance(other, Variable):
            return self.make_constant(other)
        converted = self.convert_variable(other) if allow_convert or other.type == self else None
        if converted is None:
            raise TypeError(f"{other} has type {other.type}, which cannot stand in for {self}.")
        return converted

    def make_variable(self, name: str | None = None) -> Any:
        return Variable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return Constant(self, value, name)

    def copy_value(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def signature(self, value: Any) -> Hashable:
        """Constants of one type with equal signatures are merged."""
        return id(value)

    def __call__(self, name: str | None = None) -> Any:
        variable = self.make_variable(name)
        variable.line = building.line or user_line()
        return variable


class Variable:
    """A value in a graph: an input if `owner` is None, else output number `index` of that node."""

    line: Line | None = None

    def __init__(self, type: Any, owner: Any = None, index: int | None = None, name: str | None = None) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"A variable's name must be a string, not {name!r}.")
        self.type: Any = type
        self.owner: Any = owner
        self.index: Any = index
        self.name = name
        self.tag = Tag()

    def clone(self) -> Any:
        """A variable of the same type and name, with no owner."""
        twin = self.type.make_variable(self.name)
        twin.line = self.line
        vars(twin.tag).update(vars(self.tag))
        return twin

    def get_parents(self) -> list[Apply]:
        return [] if self.owner is None else [self.owner]

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        return f"<{self.type}>" if self.owner is None else f"{self.owner.op}.{self.index}"

    def __repr__(self) -> str:
        return str(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_evaluators"}

    if TYPE_CHECKING:  # operators and methods are attached by the floors above

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __neg__(self) -> Any: ...
        def __add__(self, other: Any) -> Any: ...

        __abs__ = __invert__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lt__ = __le__ = __gt__ = __ge__ = __add__


class Constant(Variable):
    """A variable whose value, `data`, is fixed."""

    def __init__(self, type: Any, data: Any, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.data = type.filter(data)

    @property
    def value(self) -> Any:
        return self.data

    def signature(self) -> Hashable:
        return self.type, self.type.signature(self.data)

    def clone(self) -> Any:
        return type(self)(self.type, self.data, self.name)

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        text = " ".join(str(self.data).split())
        return f"{type(self).__name__}{{{text if len(text) <= 24 else text[:10] + '..' + text[-10:]}}}"


class Apply:
    """One use of an op: a node with input and output variables, and the user's line that built it."""

    def __init__(self, op: Any, inputs: Iterable[Variable], outputs: Iterable[Variable]) -> None:
        self.op = op
        self.inputs: list[Any] = list(inputs)
        self.outputs: list[Any] = list(outputs)
        self.line = building.line or user_line()
        self.tag = Tag()
        for variable in (*self.inputs, *self.outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"{op}: a node's inputs and outputs must be variables, not {variable!r}.")
        for index, output in enumerate(self.outputs):
            if output.owner is not None:
                raise ValueError(f"{op}: the output {output} already belongs to another node.")
            output.owner, output.index = self, index

    @property
    def nin(self) -> int:
        return len(self.inputs)

    @property
    def nout(self) -> int:
        return len(self.outputs)

    def default_output(self) -> Any:
        if self.op.default_output is None and len(self.outputs) != 1:
            raise AttributeError(f"{self.op} has {len(self.outputs)} outputs and no default_output.")
        return self.outputs[self.op.default_output or 0]

    out = property(default_output)

    def get_parents(self) -> list[Variable]:
        return list(self.inputs)

    def clone(self) -> Apply:
        """The same op on the same inputs, with new outputs."""
        return self.clone_with_new_inputs(self.inputs)

    def clone_with_new_inputs(self, inputs: Sequence[Variable], strict: bool = True) -> Apply:
        """The same op on other inputs. Unless `strict`, their types may differ, and so may the outputs'."""
        with_same_types = all(old.type == new.type for old, new in zip(self.inputs, inputs, strict=True))
        if with_same_types:
            node = Apply(self.op, inputs, [output.clone() for output in self.outputs])
        elif strict:
            converted = [old.type.filter_variable(new) for old, new in zip(self.inputs, inputs, strict=True)]
            node = Apply(self.op, converted, [output.clone() for output in self.outputs])
        else:
            node = self.op.make_node(*inputs)
        node.line = self.line
        return node

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.inputs))})"

    def __getstate__(self) -> tuple[Any, ...]:
        # Pickle recurses, so it is first handed the node's ancestors, oldest first: each then finds its inputs done.
        progress = _Progress.current()
        return progress, _Ancestors(self, progress), {name: v for name, v in vars(self).items() if name != "thunk"}

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[-1])


def toposort(
    outputs: Iterable[Variable], stop: Container[Variable] = (), skip: Callable[[Apply], bool] | None = None
) -> list[Apply]:
    """The nodes that compute `outputs`, each after those that it reads. The walk ends at `stop` and at `skip`."""
    order: list[Apply] = []
    seen: set[Apply] = set()
    stack: list[tuple[Any, Iterator[Variable]]] = [(None, iter(outputs))]
    while stack:
        for variable in stack[-1][1]:
            node = variable.owner
            if node is not None and node not in seen and variable not in stop and not (skip and skip(node)):
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


class _Progress:
    """The nodes that the running pickler has been handed. Only that pickler's memo keeps this alive."""

    _local = threading.local()

    def __init__(self) -> None:
        self.listed: set[Apply] = set()

    @classmethod
    def current(cls) -> _Progress:
        found = cls._local.reference() if hasattr(cls._local, "reference") else None
        if found is None:
            found = cls()
            cls._local.reference = weakref.ref(found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        self.listed.clear()  # a pickler asks once, so this is a new one
        return tuple, ()


class _Ancestors:
    def __init__(self, node: Apply, progress: _Progress) -> None:
        self.node, self.progress = node, progress

    def __reduce__(self) -> tuple[Any, ...]:
        listed = self.progress.listed
        nodes = toposort(self.node.inputs, skip=listed.__contains__)
        listed.update(nodes, [self.node])
        return len, (nodes,)
