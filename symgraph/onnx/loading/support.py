"""What a model needs that cannot be loaded, found before anything is built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, OperatorSetIdProto
from onnx.defs import OpSchema

from symgraph.onnx.loading import rules as rules  # importing them fills the table
from symgraph.onnx.loading.call import RULES
from symgraph.onnx.standard import DTYPES, all_nodes, subgraphs, type_name

LATEST_OPSET = 29  # a later one may change what an op means


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def schema_with_body(op: str, opset: int) -> OpSchema | None:
    """The standard's definition of an op, if that has a function body."""
    if not onnx.defs.has(op, opset):
        return None
    schema = onnx.defs.get_schema(op, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None  # type: ignore[attr-defined]


def unsupported(model: ModelProto) -> list[str]:
    """A line for each opset, op and type."""
    opset = versions(model.opset_import).get("", LATEST_OPSET)
    every_opset = [opset, *[versions(function.opset_import).get("", opset) for function in model.functions]]
    found = [f"opset {n}: the latest is {LATEST_OPSET}" for n in sorted(set(every_opset)) if n > LATEST_OPSET]
    local = {(function.domain, function.name) for function in model.functions}
    nodes = list(all_nodes([*model.graph.node, *[node for function in model.functions for node in function.node]]))
    ops: Counter[str] = Counter()
    for node in nodes:
        if (node.domain, node.op_type) in local:
            continue
        if domain_of(node.domain):
            ops[f"{node.domain}.{node.op_type}"] += 1
        elif node.op_type not in RULES and not schema_with_body(node.op_type, min(opset, LATEST_OPSET)):
            ops[node.op_type] += 1
    for op, count in sorted(ops.items()):
        noun = "node" if count == 1 else "nodes"
        found.append(f"the op {op!r}, in {count} {noun}")
    for code in sorted(set(_type_codes(model, nodes)) - DTYPES.keys()):
        found.append(f"the type {type_name(code)}")
    for value in model.graph.input:
        if not value.type.HasField("tensor_type"):
            found.append(f"the input {value.name!r}, which is not a tensor")
    if model.graph.sparse_initializer:
        found.append("sparse initializers")
    return found


def _type_codes(model: ModelProto, nodes: list[NodeProto]) -> Iterator[int]:
    for graph in [model.graph, *[graph for node in nodes for graph in subgraphs(node)]]:
        yield from [tensor.data_type for tensor in graph.initializer]
    yield from [value.type.tensor_type.elem_type for value in model.graph.input if value.type.HasField("tensor_type")]
    for node in nodes:
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                continue
            if attribute.type == AttributeProto.TENSOR:
                yield attribute.t.data_type
            elif (node.op_type, attribute.name, attribute.type) == ("Cast", "to", AttributeProto.INT):
                yield attribute.i
