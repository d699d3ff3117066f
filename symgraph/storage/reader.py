"""From a JSON document back to objects. Every node is built by its op's `make_node`, so is checked like a user's.

The document may be damaged in any way. `load` turns whatever that trips over into a FormatError.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from symgraph.compile.function import Function, Returns
from symgraph.compile.io import In, Out
from symgraph.compile.maker import gather
from symgraph.compile.mode import Mode
from symgraph.config import config
from symgraph.dtype import BFLOAT16
from symgraph.errors import FormatError
from symgraph.graph.basic import Apply, Type, Variable
from symgraph.graph.op import Op
from symgraph.graph.shared import SharedVariable, shared
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.shape import with_axes_of
from symgraph.ops.sparse.type import FORMATS, SparseType, scipy_matrix
from symgraph.ops.tensor_op import is_node_of
from symgraph.ops.type import TensorType
from symgraph.opt.registry import Query
from symgraph.storage.archive import Document, Record
from symgraph.storage.vocabulary import CLASSES, EXCEPTIONS

EntryT = TypeVar("EntryT")

KEY_LENGTH = 624  # of the Mersenne Twister behind a RandomState


class Reader:
    """Builds the variables that a document's records define, in order, and then the value that was saved."""

    def __init__(self, document: Document, arrays: Sequence[np.ndarray]) -> None:
        self.document = document
        self.arrays = arrays
        self.variables: list[Variable] = []

    def result(self) -> Any:
        for record in self.document["records"]:
            self._define(record)
        for number, update in self.document["default_updates"]:
            variable = self.variables[number]
            if not isinstance(variable, SharedVariable):
                raise FormatError(f"it is damaged: {variable} has a default update, but is not shared.")
            variable.default_update = self.value(update)
        return self.value(self.document["result"])

    def value(self, item: object) -> Any:
        """The object that a piece of JSON stands for."""
        if isinstance(item, list):
            return [self.value(part) for part in item]
        if not isinstance(item, dict):
            return item
        [(tag, content)] = item.items()
        match tag:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.value(content))
            case "dict":
                return dict(self.value(content))
            case "variable":
                return self.variables[content]
            case "array":
                return self.arrays[content]
            case "number":
                return self.arrays[content][()]
            case "bfloat16":
                return _bfloat16(self.value(content))
            case "sparse":
                return _sparse(*self.value(content))
            case "random_state":
                return _random_state(*self.value(content))
            case "scalar_op":
                return _look_up(ScalarOp.registry, content)
            case "exception":
                return _look_up(EXCEPTIONS, content)
            case "function":
                return _function(**self._named(content))
            case "object":
                name, positional, named = content
                return _look_up(CLASSES, name)(*self.value(positional), **self._named(named))
        _refuse(tag)

    def _named(self, items: Mapping[str, object]) -> dict[str, Any]:
        return {name: self.value(item) for name, item in items.items()}

    def _define(self, record: Record) -> None:
        types: list[Type] = [self.value(kind) for kind, _ in record["variables"]]
        made = self._node(record, types) if "op" in record else [self._leaf(record, *types)]
        for variable, (_, name) in zip(made, record["variables"], strict=True):
            variable.name = None if name is None else str(name)
        self.variables += made

    def _leaf(self, record: Record, kind: Type) -> Variable:
        if "constant" in record:
            return kind.make_constant(self.value(record["constant"]))
        if "shared" not in record:
            return kind.make_variable()
        if "clone_of" in record:
            variable = _clone(self.variables[record["clone_of"]], kind)
        else:
            variable = _shared(kind, kind.filter(self.value(record["shared"])))
        strict, allow_downcast = record["options"]
        variable.strict = bool(strict)
        variable.allow_downcast = allow_downcast
        return variable

    def _node(self, record: Record, types: list[Type]) -> list[Variable]:
        """The outputs get their saved types, even where this version would know more of their sizes."""
        op: Op = self.value(record["op"])
        node = op.make_node(*[self.variables[number] for number in record["inputs"]])
        _restore_quotient_dtype(node, types[0])
        outputs = [
            with_axes_of(out, kind) if isinstance(kind, TensorType) else out
            for out, kind in zip(node.outputs, types, strict=True)
        ]
        found = [out.type for out in outputs]
        if found != types:
            raise FormatError(f"it is damaged: {op} gives {found}, not {types}.")
        return outputs


def _on_host(kind: Type) -> Type:
    return kind.on_host() if isinstance(kind, TensorType | SparseType) else kind


def _shared(kind: Type, value: object) -> SharedVariable:
    """It lives where a new shared variable would."""
    if isinstance(kind, TensorType):
        tensor: SharedVariable = shared(value, borrow=True, broadcastable=kind.broadcastable, shape=kind.shape)
        return tensor
    variable: SharedVariable = shared(value, borrow=True)
    return variable if _on_host(variable.type) == kind else SharedVariable(None, kind, value)


def _clone(original: Variable, kind: Type) -> SharedVariable:
    if not isinstance(original, SharedVariable) or _on_host(original.type) != kind:
        raise FormatError(f"it is damaged: a shared variable of {kind} cannot be a clone of {original}.")
    return original.clone()


def _restore_quotient_dtype(node: Apply, saved: Type) -> None:
    """A quotient of integers has the dtype that floatX had when it was built."""
    if not is_node_of(node, Elemwise) or node.op.scalar_op is not ScalarOp.registry["true_div"]:
        return
    of_integers = node.out.dtype == config.floatX and all(x.type.element.is_discrete for x in node.inputs)
    if of_integers and isinstance(saved, TensorType) and saved.element.is_float:
        node.out.type = node.out.type.clone(saved.dtype)


def _refuse(name: str) -> NoReturn:
    raise FormatError(f"it uses {name!r}, which this symgraph does not have. A newer one may have written it.")


def _look_up(table: Mapping[str, EntryT], name: str) -> EntryT:
    if name not in table:
        _refuse(name)
    return table[name]


def _bfloat16(pattern: object) -> np.ndarray | np.generic:
    if not isinstance(pattern, np.ndarray | np.generic) or pattern.dtype.name != "uint16":
        raise FormatError("the bits of a bfloat16 array must be uint16.")
    number: np.ndarray | np.generic = pattern.astype("uint16", copy=False).view(BFLOAT16.numpy)
    return number


def _sparse(format: str, shape: tuple[int, int], data: np.ndarray, indices: np.ndarray, indptr: np.ndarray) -> Any:
    if format not in FORMATS:
        _refuse(format)
    matrix = scipy_matrix(format)((data, indices, indptr), shape)
    matrix.check_format()  # SciPy's own loops trust the indices
    return matrix


def _random_state(name: str, key: np.ndarray, position: int, has_spare: int, spare: float) -> np.random.RandomState:
    if not 0 <= position <= KEY_LENGTH:  # NumPy would read outside the key
        raise FormatError(f"it is damaged: a random state is at position {position}.")
    state = np.random.RandomState(0)
    state.set_state((name, key, position, has_spare, spare))
    return state


def _function(
    inputs: list[In],
    outputs: list[Out],
    returns: Returns,
    updates: dict[Variable, Variable],
    name: str | None,
    linker: str,
    rewrites: list[list[str]],
) -> Function:
    for entry in inputs:
        entry.update = updates.pop(entry.variable, None)
    include, require, exclude = map(frozenset, rewrites)
    mode = Mode(linker, Query(include, require, exclude))
    maker = gather(inputs, outputs, mode, updates=updates, no_default_updates=True)  # those are among `updates`
    return Function(maker, returns, name)
