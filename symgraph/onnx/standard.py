"""What both directions know of the standard: its dtypes, and how graphs nest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
from onnx import GraphProto, NodeProto, TensorProto


class UnsupportedError(NotImplementedError):
    """A model or a function has parts that cannot be converted. The message lists them."""


CODES: dict[str, int] = {
    "bool": TensorProto.BOOL,
    "int8": TensorProto.INT8,
    "int16": TensorProto.INT16,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "uint8": TensorProto.UINT8,
    "uint16": TensorProto.UINT16,
    "uint32": TensorProto.UINT32,
    "uint64": TensorProto.UINT64,
    "bfloat16": TensorProto.BFLOAT16,
    "float16": TensorProto.FLOAT16,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}
DTYPES = {code: name for name, code in CODES.items()}

SHARED = "shared variable"  # the doc string of an initializer that was one, and so is loaded as one whatever its type


def type_name(code: int) -> str:
    """The standard's name for a dtype."""
    return str(TensorProto.DataType.Name(code)) if code in TensorProto.DataType.values() else f"number {code}"


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        raise UnsupportedError(f"the type {type_name(code)} is not supported.")
    return DTYPES[code]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The branches or the body of a node."""
    return [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of the graphs in them."""
    pending = list(nodes)
    for node in pending:
        yield node
        for graph in subgraphs(node):
            pending += graph.node


def listing(heading: str, items: Iterable[str]) -> str:
    return "\n  ".join([heading, *[item.replace("\n", "\n    ") for item in items]])
