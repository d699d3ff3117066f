"""From a JSON document back to objects. Every node is built by its op's `make_node`, so is checked like a user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.compile import Function, Mode
from symgraph.compile.maker import gather
from symgraph.config import config
from symgraph.errors import FormatError
from symgraph.graph.shared import SharedVariable, shared
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.shape import with_axes_of
from symgraph.ops.type import TensorType
from symgraph.opt.registry import Query
from symgraph.storage.vocabulary import CLASSES, EXCEPTIONS


class Reader:
    def __init__(self, document: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
        self.document, self.arrays = document, arrays
        self.variables: list[Any] = []

    def result(self) -> Any:
        for record in self.document["records"]:
            types = [self.value(kind) for kind, _ in record["variables"]]
            made = self._node(record, types) if "op" in record else [self._leaf(record, *types)]
            for variable, (_, name) in zip(made, record["variables"], strict=True):
                variable.name = None if name is None else str(name)
            self.variables += made
        for number, update in self.document["default_updates"]:
            self.variables[number].default_update = self.value(update)
        return self.value(self.document["result"])

    def value(self, item: Any) -> Any:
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
            case "sparse":
                return _sparse(*self.value(content))
            case "random_state":
                return _random_state(*self.value(content))
            case "scalar_op" | "exception":
                return _known(ScalarOp.registry if tag == "scalar_op" else EXCEPTIONS, content)
            case "function":
                return _function(**{key: self.value(part) for key, part in content.items()})
            case "object":
                name, positional, named = content
                return _known(CLASSES, name)(*self.value(positional), **{k: self.value(v) for k, v in named.items()})
        return _known({}, tag)

    def _leaf(self, record: dict[str, Any], kind: Any) -> Any:
        if "constant" in record:
            return kind.make_constant(self.value(record["constant"]))
        if "shared" not in record:
            return kind.make_variable()
        value, (strict, allow_downcast) = kind.filter(self.value(record["shared"])), record["options"]
        options: dict[str, Any] = (
            {"broadcastable": kind.broadcastable, "shape": kind.shape} if isinstance(kind, TensorType) else {}
        )
        variable = shared(value, borrow=True, **options)
        if not isinstance(kind, TensorType) and variable.type != kind:
            variable = SharedVariable(None, kind, value)
        variable.strict, variable.allow_downcast = bool(strict), allow_downcast
        return variable

    def _node(self, record: dict[str, Any], types: list[Any]) -> list[Any]:
        op, inputs = self.value(record["op"]), [self.variables[number] for number in record["inputs"]]
        node = op.make_node(*inputs)
        if getattr(op, "scalar_op", None) is ScalarOp.registry["true_div"] and node.out.dtype == config.floatX:
            node.out.type = node.out.type.clone(_quotient_dtype(node, types[0].dtype))
        outputs = [
            with_axes_of(out, kind) if isinstance(kind, TensorType) else out
            for out, kind in zip(node.outputs, types, strict=True)
        ]
        if [out.type for out in outputs] != types:
            raise FormatError(f"it is damaged: {op} gives {[out.type for out in outputs]}, not {types}.")
        return outputs


def _quotient_dtype(node: Any, saved: str) -> str:
    """A quotient of integers has the dtype that floatX had when it was built."""
    return saved if saved[0] == "f" and all(x.dtype[0] in "biu" for x in node.inputs) else node.out.dtype


def _known(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise FormatError(f"it uses {name!r}, which this symgraph does not have. A newer one may have written it.")
    return table[name]


def _sparse(format: str, shape: tuple[int, int], data: Any, indices: Any, indptr: Any) -> Any:
    import scipy.sparse

    matrix = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}[format]((data, indices, indptr), shape)
    matrix.check_format()  # SciPy's own loops trust the indices
    return matrix


def _random_state(name: str, key: Any, position: int, has_spare: int, spare: float) -> np.random.RandomState:
    if not 0 <= position <= 624:  # NumPy would read outside the key
        raise FormatError(f"it is damaged: a random state is at position {position}.")
    state = np.random.RandomState(0)
    state.set_state((name, key, position, has_spare, spare))
    return state


def _function(inputs: Any, outputs: Any, returns: Any, updates: Any, name: Any, linker: str, rewrites: Any) -> Function:
    for entry in inputs:
        entry.update = updates.pop(entry.variable, None)
    mode = Mode(linker, Query(*map(frozenset, rewrites)))
    return Function(gather(inputs, outputs, updates, None, True, "ignore", True, mode), returns, name)
