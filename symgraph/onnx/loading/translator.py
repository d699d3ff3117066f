"""Walks the nodes of a model, and builds each by its rule or from its function body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper
from onnx.defs import OpSchema

import symgraph.tensor as T
from symgraph.dtype import as_dtype
from symgraph.errors import FormatError
from symgraph.graph.basic import Variable
from symgraph.graph.shared import SharedVariable, shared
from symgraph.onnx.files import read_array
from symgraph.onnx.loading.call import RULES, Call
from symgraph.onnx.loading.folding import Folder
from symgraph.onnx.loading.support import domain_of, schema_with_body, versions
from symgraph.onnx.sizes import Sizes
from symgraph.onnx.standard import CODES, SHARED, UnsupportedError
from symgraph.ops.methods import Tensor

DEEPEST = 48  # of functions and subgraphs inside each other


@dataclass(frozen=True)
class Scope:
    """Where a node lies."""

    values: ChainMap[str, Tensor | None]  # None for an input that a function's caller left out
    opset: int
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the function's caller
    depth: int = 0
    in_loop: bool = False

    def __getitem__(self, name: str) -> Tensor:
        value = self.values.get(name)
        if value is None:
            raise FormatError(f"the value {name!r} is read, but nothing before defines it.")
        return value

    def optional(self, name: str) -> Tensor | None:
        if not name or (name in self.values and self.values[name] is None):
            return None
        return self[name]


class Translator:
    """The state of one load. `path` is that of the model's file, if it has one."""

    def __init__(self, model: ModelProto, path: Path | None) -> None:
        self.path = path
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.known = Sizes()
        self.folded = Folder(self.known)
        self.weights: dict[str, SharedVariable] = {}
        self.stored: dict[Variable, np.ndarray] = {}

    def graph(self, graph: GraphProto, scope: Scope) -> list[Tensor]:
        """The outputs. `scope` has the inputs."""
        for tensor in graph.initializer:
            if tensor.name not in scope.values.maps[0]:
                scope.values[tensor.name] = self._initializer(tensor)
        self._nodes(graph.node, scope)
        return [scope[output.name] for output in graph.output]

    def _initializer(self, tensor: TensorProto) -> Tensor:
        """Integers and lone numbers are sizes, axes and coefficients, which must be constants to fold."""
        array = read_array(tensor, self.path)
        is_weight = as_dtype(array.dtype.name).is_float and array.ndim > 0 and array.size > 0
        if not is_weight and tensor.doc_string != SHARED:
            return T.constant(array, tensor.name, dtype=array.dtype.name)
        name = tensor.name
        while name in self.weights:  # two subgraphs may use one name
            name += "'"
        self.weights[name] = shared(array, name, borrow=True, shape=array.shape)
        x = T.as_tensor_variable(self.weights[name])
        self.known.declare(x, array.shape)
        self.stored[x] = array
        return x

    def _nodes(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        if scope.depth > DEEPEST:
            raise FormatError("its functions or subgraphs nest without end.")
        for node in nodes:
            try:
                results = self._node(node, scope)
                for position, name in enumerate(node.output):
                    if name and (result := results[position]) is not None:
                        scope.values[name] = self.folded(result)
            except (UnsupportedError, FormatError) as error:
                if not scope.depth:
                    error.args = (f"{_title(node)}: {error}",)
                raise
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
                raise FormatError(f"{_title(node)} is not valid: {error}") from error

    def _node(self, node: NodeProto, scope: Scope) -> Sequence[Tensor | None]:
        inputs = [scope.optional(name) for name in node.input]
        attributes = _resolved(node, scope)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._function(function, inputs, attributes, scope)
        if not domain_of(node.domain) and node.op_type in RULES:
            return self._by_rule(node, inputs, attributes, scope)
        schema = None if domain_of(node.domain) else schema_with_body(node.op_type, scope.opset)
        if schema is None:
            raise UnsupportedError(f"it needs the op {node.op_type!r}, which is not supported.")
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        body = self._body(schema, node, inputs, attributes, scope.opset)
        return self._function(body, inputs, defaults | attributes, scope)

    def _by_rule(
        self, node: NodeProto, inputs: list[Tensor | None], attributes: Mapping[str, AttributeProto], scope: Scope
    ) -> Sequence[Tensor]:
        def subgraph(graph: GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
            bound = zip([x.name for x in graph.input], arguments, strict=True)
            in_loop = scope.in_loop or node.op_type != "If"
            inner = replace(scope, values=scope.values.new_child(dict(bound)), depth=scope.depth + 1, in_loop=in_loop)
            return self.graph(graph, inner)

        while inputs and inputs[-1] is None:
            inputs.pop()
        call = Call(node.op_type, scope.opset, len(node.output), self.known, self.stored, subgraph, scope.in_loop)
        options = {name: self._attribute(a) for name, a in attributes.items() if name != "consumed_inputs"}
        results = RULES[node.op_type](call, *inputs, **options)
        return [results] if isinstance(results, Tensor) else results

    def _attribute(self, attribute: AttributeProto) -> object:
        match attribute.type:
            case AttributeProto.TENSOR:
                return read_array(attribute.t, self.path)
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in attribute.strings]
        return helper.get_attribute_value(attribute)

    def _body(
        self,
        schema: OpSchema,
        node: NodeProto,
        inputs: Sequence[Tensor | None],
        attributes: Mapping[str, AttributeProto],
        opset: int,
    ) -> FunctionProto:
        """The standard's own definition of a node. Some depend on its attributes and types."""
        if schema.has_function:  # type: ignore[attr-defined]
            version = _nearest(schema.function_opset_versions, opset)  # type: ignore[attr-defined]
            text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            given = ["" if x is None else name for name, x in zip(node.input, inputs, strict=True)]
            plain = NodeProto(op_type=node.op_type, input=given, output=node.output, attribute=attributes.values())
            version = _nearest(schema.context_dependent_function_opset_versions, opset)  # type: ignore[attr-defined]
            write = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
            text = write(version, plain.SerializeToString(), [self._type(x) for x in inputs])
        if not text:
            raise UnsupportedError("the standard gives no function body for these inputs and attributes.")
        body: FunctionProto = FunctionProto.FromString(text)
        return body

    def _type(self, x: Tensor | None) -> bytes:
        if x is None:
            return b""
        shape = [size if isinstance(size, int) else None for size in self.known.shape(x)]
        return bytes(helper.make_tensor_type_proto(CODES[x.dtype], shape).SerializeToString())

    def _function(
        self,
        function: FunctionProto,
        inputs: Sequence[Tensor | None],
        attributes: Mapping[str, AttributeProto],
        caller: Scope,
    ) -> Sequence[Tensor | None]:
        values: dict[str, Tensor | None] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        opset = versions(function.opset_import).get("", caller.opset)
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        scope = Scope(ChainMap(values), opset, {**defaults, **attributes}, caller.depth + 1, caller.in_loop)
        self._nodes(function.node, scope)
        return [scope.values.get(name) for name in function.output]  # it need not define those that are left out


def _title(node: NodeProto) -> str:
    return f"the {node.op_type} node {node.name or ', '.join(node.output)!r}"


def _nearest(available: Sequence[int], opset: int) -> int:
    return max([version for version in available if version <= opset], default=min(available))


def _resolved(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """The node's attributes, with the caller's in place of references to them."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            found[attribute.name] = AttributeProto()
            found[attribute.name].CopyFrom(scope.attributes[attribute.ref_attr_name])
            found[attribute.name].name = attribute.name
    return found
