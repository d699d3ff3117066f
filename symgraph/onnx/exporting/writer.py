"""Expands each node by its rule until only standard ones are left, and writes those."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from symgraph.errors import built_at
from symgraph.graph.basic import Apply, Constant, Variable, on_behalf_of
from symgraph.graph.op import is_users
from symgraph.graph.walk import ancestors
from symgraph.onnx.exporting import rules as rules  # importing them fills the table
from symgraph.onnx.exporting.nodes import RULES, Call, Rule, Standard, Subgraph, converted
from symgraph.onnx.sizes import Sizes
from symgraph.onnx.standard import CODES, UnsupportedError
from symgraph.ops.builders import FromFunctionOp
from symgraph.ops.ifelse import IfElse
from symgraph.ops.methods import Tensor
from symgraph.ops.printing import Print
from symgraph.ops.rng.host import RandomFunction, SpawnStates
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.ops.type import is_tensor

LARGEST_INLINE = 2**20  # bytes; a larger constant is an initializer, which can go in external data
RANDOM = (PhiloxUniform, RandomFunction, SpawnStates)
_BODIES = ("perform", "make_thunk", "lower_to", "lower")


@dataclass
class Scope:
    """A graph that is being written, and the names of what it can read."""

    names: ChainMap[Variable, str] = field(default_factory=ChainMap)
    constants: ChainMap[object, str] = field(default_factory=ChainMap)
    nodes: list[NodeProto] = field(default_factory=list)


class Writer:
    """The state of one export. It goes on past a node that is refused, so that `refused` lists them all."""

    def __init__(self, known: Sizes) -> None:
        self.known = known
        self.arrays: dict[str, np.ndarray] = {}  # of the initializers
        self.refused: dict[str, None] = {}
        self._taken: set[str] = set()
        self._numbers = itertools.count()
        self._expansions: dict[Apply, Sequence[Tensor] | None] = {}

    def new_name(self, wanted: str) -> str:
        """`wanted`, with a number after it if it is taken."""
        name = wanted
        for number in itertools.count(2):
            if name not in self._taken:
                break
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name

    def _temporary(self, kind: str) -> str:
        return self.new_name(f"{kind}:{next(self._numbers)}")

    def write(self, outputs: Sequence[Variable], scope: Scope) -> list[str]:
        """Add the nodes that compute `outputs`, and give their names."""
        names = scope.names
        sure = _surely_needed(outputs, names)
        stack = list(outputs)[::-1]
        while stack:
            x = stack[-1]
            if x in names:
                stack.pop()
            elif x.owner is None:
                names[x] = self._constant(x, scope)
            elif missing := [y for y in self._needs(x.owner, sure) if y not in names]:
                stack += reversed(missing)
            else:
                names.update(zip(x.owner.outputs, self._written(x.owner, scope), strict=True))
        return [names[x] for x in outputs]

    def _needs(self, node: Apply, sure: set[Variable]) -> Sequence[Variable]:
        if isinstance(node.op, Standard):
            return [*node.inputs, *node.op.captured]
        expansion = self._expansion(node)
        if expansion is None:
            return node.inputs
        if isinstance(node.op, IfElse):  # what is needed anyway goes before the branches
            return [*[x for x in ancestors(node.inputs, sure) if x in sure], *expansion]
        return expansion

    def _expansion(self, node: Apply) -> Sequence[Tensor] | None:
        if node not in self._expansions:
            try:
                self._expansions[node] = self._expand(node)
            except UnsupportedError as error:
                self.refused[f"{node.op}: {error}{built_at(node)}"] = None
                self._expansions[node] = None
        return self._expansions[node]

    def _expand(self, node: Apply) -> list[Tensor]:
        rule = _rule(node)
        outputs = [x for x in node.outputs if is_tensor(x)]
        with on_behalf_of(node.line, rewriting=True):
            results = rule(Call(node.op, outputs, self.known), *node.inputs)
            pairs = zip([results] if isinstance(results, Tensor) else results, outputs, strict=True)
            return [converted(result, x.dtype) for result, x in pairs]

    def _written(self, node: Apply, scope: Scope) -> list[str]:
        """The names of a node's outputs, once what it needs has been written."""
        op = node.op
        if not isinstance(op, Standard):
            expansion = self._expansions[node]
            return ["refused"] * len(node.outputs) if expansion is None else [scope.names[x] for x in expansion]
        attributes = {
            name: self._subgraph(value, scope) if isinstance(value, Subgraph) else value
            for name, value in op.attributes.items()
        }
        outputs = [self._temporary(op.kind) for _ in node.outputs]
        scope.nodes.append(helper.make_node(op.kind, [scope.names[x] for x in node.inputs], outputs, **attributes))  # type: ignore[arg-type]
        return outputs

    def _constant(self, x: Variable, scope: Scope) -> str:
        if not (isinstance(x, Constant) and is_plain(x)):
            return "refused"  # as is the node that reads it
        array = np.asarray(x.data)
        if array.nbytes > LARGEST_INLINE:
            name = scope.names.maps[-1][x] = self.new_name(x.name or "constant")
            self.arrays[name] = array
            return name
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in scope.constants:
            name = scope.constants[key] = self._temporary("Constant")
            scope.nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        return scope.constants[key]

    def _subgraph(self, graph: Subgraph, outer: Scope) -> GraphProto:
        scope = Scope(outer.names.new_child(), outer.constants.new_child())
        scope.names.update({x: self._temporary("input") for x in graph.inputs})
        inputs = [_declared(scope.names[x], x) for x in graph.inputs]
        scope.names.update(zip(graph.bindings, self.write(list(graph.bindings.values()), scope), strict=True))
        names = [self._temporary("output") for _ in graph.outputs]
        self.finish(graph.outputs, names, scope)
        outputs = [_declared(name, x) for name, x in zip(names, graph.outputs, strict=True)]
        return helper.make_graph(scope.nodes, self._temporary("graph"), inputs, outputs)

    def finish(self, outputs: Sequence[Variable], names: Sequence[str], scope: Scope) -> None:
        """Write a graph's outputs under these names."""
        for found, name in zip(self.write(outputs, scope), names, strict=True):
            scope.nodes.append(helper.make_node("Identity", [found], [name]))


def is_plain(x: Variable) -> bool:
    """Whether ONNX has its type."""
    return is_tensor(x) and x.dtype in CODES


def _declared(name: str, x: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, CODES.get(x.dtype, 0), [None] * x.ndim)


def _rule(node: Apply) -> Rule:
    if isinstance(node.op, RANDOM):
        raise UnsupportedError("it is a random draw, whose state a model cannot keep.")
    for x in [*node.inputs, *node.outputs]:
        if not is_plain(x):
            raise UnsupportedError(f"ONNX cannot compute with a {x.type}.")
    for kind in type(node.op).__mro__:
        is_own_code = is_users(kind) and not vars(kind).keys().isdisjoint(_BODIES)
        if is_own_code or kind in (FromFunctionOp, Print):
            raise UnsupportedError("it runs Python code.")
        if kind in RULES:
            return RULES[kind]
    raise UnsupportedError("ONNX has no such op.")


def _unconditional(outputs: Iterable[Variable], written: Container[Variable]) -> dict[Variable, None]:
    """`outputs` and what they read, short of any branch."""
    found: dict[Variable, None] = {}
    pending = list(outputs)
    while pending:
        x = pending.pop()
        if x not in found:
            found[x] = None
            if x.owner is not None and x not in written:
                pending += x.owner.inputs[:1] if isinstance(x.owner.op, IfElse) else x.owner.inputs
    return found


def _surely_needed(outputs: Sequence[Variable], written: Container[Variable]) -> set[Variable]:
    """What is computed whichever branches are taken. Otherwise each branch would have a copy of it."""
    pending = list(_unconditional(outputs, written))
    sure = set(pending)
    for x in pending:
        if x.owner is not None and isinstance(x.owner.op, IfElse) and x not in written:
            middle = 1 + len(x.owner.outputs)
            otherwise = _unconditional(x.owner.inputs[middle:], written)
            both = [y for y in _unconditional(x.owner.inputs[1:middle], written) if y in otherwise and y not in sure]
            sure.update(both)
            pending += both
    return sure
