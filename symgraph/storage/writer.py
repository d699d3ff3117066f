"""From objects to a JSON document and a list of arrays."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from symgraph.compile import Function, In
from symgraph.device.gpu.array import GpuArray
from symgraph.dtype import BFLOAT16
from symgraph.gpu.sparse import GpuSparse, GpuSparseType
from symgraph.gpu.twins import Twin
from symgraph.gpu.type import GpuArrayType, Transfer
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.container import Container, Snapshot
from symgraph.graph.shared import SharedVariable, default_update_of
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.sparse.type import FORMATS, is_sparse_value
from symgraph.storage.archive import NUMERIC_KINDS, Document, Json, Record
from symgraph.storage.vocabulary import EXCEPTIONS, describe


class Writer:
    """`records` define the variables, numbered in order; each refers only to earlier ones. Devices are left out."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.records: list[Record] = []
        self.numbers: dict[Variable, int] = {}  # a transfer's output has the number of its input
        self.count = 0
        self.advancing: list[SharedVariable] = []  # those whose default update is yet to be written
        self.snapshot = Snapshot()  # other threads may be training
        self.owners: dict[Container, Variable | tuple[Function, int]] = {}  # the first that was written with each
        self.values: dict[Container, Json] = {}

    def document(self, obj: object) -> Document:
        result = self.value(obj)
        default_updates = []
        while self.advancing:
            variable = self.advancing.pop()
            default_updates.append((self.variable(variable), self.value(variable.default_update)))
        return Document(records=self.records, default_updates=default_updates, result=result)

    def value(self, value: Any) -> Json:
        """Types must match exactly, since a subclass would come back as its base."""
        if value is None or type(value) in (bool, int, str):
            plain: Json = value
            return plain
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if type(value) is list:
            return [self.value(item) for item in value]
        if type(value) is tuple:
            return {"tuple": self.value(list(value))}
        if isinstance(value, dict):
            return {"dict": self.value([list(pair) for pair in value.items()])}
        if isinstance(value, Variable):
            return {"variable": self.variable(value)}
        if isinstance(value, np.ndarray | np.generic | GpuArray) and value.dtype.name == BFLOAT16:
            pattern = np.asarray(value).view("uint16")  # .npy cannot name the dtype
            return {"bfloat16": self.value(pattern[()] if isinstance(value, np.generic) else pattern)}
        if isinstance(value, np.ndarray | np.generic | GpuArray) and value.dtype.kind in NUMERIC_KINDS:
            tag = "number" if isinstance(value, np.generic) else "array"
            self.arrays.append(np.asarray(value))
            return {tag: len(self.arrays) - 1}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.value(value.get_state())}
        if type(value) is ScalarOp and ScalarOp.registry.get(value.name) is value:
            return {"scalar_op": value.name}
        if isinstance(value, type) and value in EXCEPTIONS.values():
            return {"exception": value.__name__}
        if isinstance(value, Function):
            return {"function": self._function(value)}
        return self._object(value)

    def _object(self, value: Any) -> Json:
        if isinstance(value, GpuSparse):
            value = value.to_scipy()
        if is_sparse_value(value) and value.format in FORMATS:
            return {"sparse": self.value([value.format, value.shape, value.data, value.indices, value.indptr])}
        call = describe(value.on_host() if isinstance(value, GpuArrayType | GpuSparseType) else value)
        return {"object": [call.name, self.value(call.positional), self._named(call.named)]}

    def _named(self, values: Mapping[str, object]) -> Json:
        return {name: self.value(value) for name, value in values.items()}

    def _function(self, function: Function) -> Json:
        maker = function.maker
        query = maker.mode.query
        parts = {
            "inputs": [_with_default(entry, self._default(function, k)) for k, entry in enumerate(maker.inputs)],
            "outputs": maker.outputs,
            "returns": function.returns,
            "updates": maker.updates,
            "name": function.name,
            "linker": maker.mode.linker,
            "rewrites": [sorted(query.include), sorted(query.require), sorted(query.exclude)],
        }
        return self._named(parts)

    def _default(self, function: Function, position: int) -> object:
        container = function._defaults[position]
        if container is None:
            return None
        if self.owners.setdefault(container, (function, position)) != (function, position):
            _refuse_shared_default()
        return self.snapshot.read(container)

    def variable(self, root: Variable) -> int:
        """The variable's number, once it and all that it depends on have their records."""
        for node in toposort([root], self.numbers):
            self._node(node)
        if root not in self.numbers:
            self._leaf(root)
        return self.numbers[root]

    def _define(self, variables: Sequence[Variable], record: Record) -> None:
        record["variables"] = [(self.value(variable.type), variable.name) for variable in variables]
        self.records.append(record)
        for variable in variables:
            self.numbers[variable] = self.count
            self.count += 1

    def _leaf(self, variable: Variable) -> None:
        record = Record()
        if isinstance(variable, SharedVariable):
            self._shared_value(variable, record)
            record["options"] = (variable.strict, variable.allow_downcast)
            if default_update_of(variable) is not None:
                self.advancing.append(variable)
        elif isinstance(variable, Constant):
            record["constant"] = self.value(variable.data)
        self._define([variable], record)

    def _shared_value(self, variable: SharedVariable, record: Record) -> None:
        """A clone has the value too, for releases that do not know `clone_of`."""
        container = variable.container
        owner = self.owners.setdefault(container, variable)
        if owner is variable:
            self.values[container] = self.value(self.snapshot.read(container))
        elif isinstance(owner, Variable):
            if owner.type != variable.type:
                raise TypeError(f"Cannot save {owner} and {variable}, which hold one value as two types. Use pickle.")
            record["clone_of"] = self.numbers[owner]
        else:
            _refuse_shared_default()
        record["shared"] = self.values[container]

    def _node(self, node: Apply) -> None:
        op = node.op
        if isinstance(op, Transfer):
            self._stand_for(node.outputs, node.inputs)
            return
        if isinstance(op, OpFromGraph):
            if op.overrides != "default" or op.rop_overrides != "default":
                raise TypeError(f"Cannot save {op}: its own gradient is Python code. Use pickle.")
            self._stand_for(node.outputs, op.expand(node.inputs))
            return
        if isinstance(op, Twin):
            op = op.host
        inputs = [self.variable(source) for source in node.inputs]
        self._define(node.outputs, Record(op=self.value(op), inputs=inputs))
        remade = describe(op).make().make_node(*node.inputs).op  # better refused now than wrong when loaded
        if remade._props() != op._props():
            raise TypeError(f"Cannot save {op}: its constructor's arguments do not make it again.")

    def _stand_for(self, outputs: Sequence[Variable], sources: Sequence[Variable]) -> None:
        """Write `sources` in place of the node that gives `outputs`."""
        numbers = [self.variable(source) for source in sources]
        self.numbers.update(zip(outputs, numbers, strict=True))


def _refuse_shared_default() -> NoReturn:
    raise TypeError("Cannot save an input whose default is shared with another input or variable. Use pickle.")


def _with_default(entry: In, value: object) -> In:
    """The input as it is now. Its update, with `givens` applied, is among the function's."""
    entry = copy.copy(entry)
    entry.value = value
    entry.update = None
    return entry
