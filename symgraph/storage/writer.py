"""From objects to a JSON document and a list of arrays."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from symgraph.compile import Function, In
from symgraph.device.gpu.array import GpuArray
from symgraph.gpu.type import GpuArrayType, Transfer
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.shared import SharedVariable
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.scalar import ScalarOp
from symgraph.storage.vocabulary import CLASSES, EXCEPTIONS, describe


class Writer:
    """`records` define the variables, numbered in order; each refers only to earlier ones. Devices are left out."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.records: list[dict[str, Any]] = []
        self.numbers: dict[Variable, int] = {}
        self.count = 0
        self.advancing: list[Any] = []  # shared variables whose default update is yet to be written

    def document(self, obj: Any) -> dict[str, Any]:
        result, default_updates = self.value(obj), []
        while self.advancing:
            variable = self.advancing.pop()
            default_updates.append([self.variable(variable), self.value(variable.default_update)])
        return {"records": self.records, "default_updates": default_updates, "result": result}

    def value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is list:
            return [self.value(item) for item in value]
        tag, content = self._tagged(value)
        return {tag: content}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if type(value) is float:
            return "float", repr(value)
        if type(value) is tuple:
            return "tuple", self.value(list(value))
        if isinstance(value, dict):
            return "dict", self.value([list(pair) for pair in value.items()])
        if isinstance(value, Variable):
            return "variable", self.variable(value)
        if isinstance(value, np.ndarray | np.generic | GpuArray) and value.dtype.kind in "biufc":
            self.arrays.append(np.asarray(value))
            return "number" if isinstance(value, np.generic) else "array", len(self.arrays) - 1
        if getattr(value, "format", None) in ("csr", "csc") and hasattr(value, "indptr"):
            return "sparse", self.value([value.format, value.shape, value.data, value.indices, value.indptr])
        if isinstance(value, np.random.RandomState):
            return "random_state", self.value(value.get_state())
        if type(value) is ScalarOp and ScalarOp.registry.get(value.name) is value:
            return "scalar_op", value.name
        if isinstance(value, type) and value in EXCEPTIONS.values():
            return "exception", value.__name__
        if isinstance(value, Function):
            return "function", self._function(value)
        name, positional, named = describe(value.on_host() if isinstance(value, GpuArrayType) else value)
        return "object", [name, self.value(positional), {key: self.value(item) for key, item in named.items()}]

    def _function(self, function: Function) -> dict[str, Any]:
        maker = function.maker
        parts = {
            "inputs": [_with_default(entry, function[k]) for k, entry in enumerate(maker.inputs)],
            "outputs": maker.outputs,
            "returns": function.returns,
            "updates": maker.updates,
            "name": function.name,
            "linker": maker.mode.linker,
            "rewrites": [sorted(tags) for tags in maker.mode.query],
        }
        return {key: self.value(part) for key, part in parts.items()}

    def variable(self, root: Variable) -> int:
        for node in toposort([root], self.numbers):
            self._node(node)
        if root not in self.numbers:
            self._leaf(root)
        return self.numbers[root]

    def _define(self, variables: list[Variable], **record: Any) -> None:
        record["variables"] = [[self.value(variable.type), variable.name] for variable in variables]
        self.records.append(record)
        for variable in variables:
            self.numbers[variable] = self.count
            self.count += 1

    def _leaf(self, variable: Variable) -> None:
        if isinstance(variable, SharedVariable):
            options = [variable.strict, variable.allow_downcast]
            self._define([variable], shared=self.value(variable.get_value(borrow=True)), options=options)
            self.advancing += [variable] * (getattr(variable, "default_update", None) is not None)
        elif isinstance(variable, Constant):
            self._define([variable], constant=self.value(variable.data))
        else:
            self._define([variable])

    def _node(self, node: Apply) -> None:
        if isinstance(node.op, OpFromGraph) and node.op.overrides != "default":
            raise TypeError(f"Cannot save {node.op}: its own gradient is Python code. Use pickle.")
        if isinstance(node.op, Transfer | OpFromGraph):
            sources = node.inputs if isinstance(node.op, Transfer) else node.op.expand(node.inputs)
            self.numbers.update(zip(node.outputs, [self.variable(source) for source in sources], strict=True))
        else:
            inputs = [self.variable(source) for source in node.inputs]
            op = getattr(node.op, "host", node.op)
            self._define(node.outputs, op=self.value(op), inputs=inputs)
            name, positional, named = describe(op)  # better refused now than wrong when loaded
            if CLASSES[name](*positional, **named).make_node(*node.inputs).op._props() != op._props():
                raise TypeError(f"Cannot save {op}: its constructor's arguments do not make it again.")


def _with_default(entry: In, value: Any) -> In:
    """The input as it is now. Its update, with `givens` applied, is among the function's."""
    entry = copy.copy(entry)
    entry.value, entry.update = value, None
    return entry
