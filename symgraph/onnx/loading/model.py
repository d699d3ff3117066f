"""`load`, and the model that it gives."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, TypeProto

import symgraph.tensor as T
from symgraph.dim import Dim
from symgraph.errors import FormatError, suggestion
from symgraph.graph.basic import toposort
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import graph_inputs
from symgraph.onnx.files import FilePath, read_model
from symgraph.onnx.loading.call import NotKnown
from symgraph.onnx.loading.support import unsupported, versions
from symgraph.onnx.loading.translator import Scope, Translator
from symgraph.onnx.sizes import free_size
from symgraph.onnx.standard import UnsupportedError, all_nodes, dtype_of, listing
from symgraph.ops.methods import Tensor

FixedSizes: TypeAlias = Mapping[str, int | Sequence[int | None]]

_NO_NAMES = ("", "?", "None", "-1")  # what exporters write for a size of which they know nothing


@dataclass
class Model:
    """A loaded model: dicts by name, in the file's order, of its `inputs`, its `outputs` and its shared `weights`."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    weights: dict[str, SharedVariable]


def load(
    path: FilePath | ModelProto, sizes: FixedSizes | None = None, values: Mapping[str, ArrayLike] | None = None
) -> Model:
    """Read an ONNX model as an ordinary graph, with its weights on the current device.

    Sizes that the file leaves free stay free, unless `sizes` maps a dimension's name to a number, or an input's to a
    shape. The inputs in `values` become constants. It raises FormatError for a damaged file, and UnsupportedError with
    a list of all that is lacking.
    """
    title = "Cannot load the model" if isinstance(path, ModelProto) else f"Cannot load {os.fspath(path)!r}"
    try:
        model = path if isinstance(path, ModelProto) else read_model(path)
        _check_whole(model)
        if lacking := unsupported(model):
            raise UnsupportedError(listing("these are not supported:", lacking))
        translator = Translator(model, None if isinstance(path, ModelProto) else Path(path))
        return _translate(model, translator, sizes or {}, values or {})
    except (FormatError, UnsupportedError) as error:
        error.args = (f"{title}: {error}",)
        raise


def _check_whole(model: ModelProto) -> None:
    """A file that was cut short may still parse, and protobuf gives bytes for a name that is not valid text."""
    graph = model.graph
    if not (model.ir_version and graph.output and min(versions(model.opset_import).values(), default=0) > 0):
        raise FormatError("it is damaged, or is not an ONNX model: it lacks a version, outputs or an opset.")
    names = [x.name for part in (graph.input, graph.output, graph.initializer) for x in part]
    names += [node.op_type for node in all_nodes(graph.node)]
    if not all(isinstance(name, str) for name in names):
        raise FormatError("it is damaged: a name is not valid text.")


def input_names(graph: GraphProto) -> list[str]:
    """Old models list their initializers among their inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in stored]


def _translate(model: ModelProto, translator: Translator, sizes: FixedSizes, values: Mapping[str, ArrayLike]) -> Model:
    graph = model.graph
    declared = {value.name: value.type.tensor_type for value in graph.input}
    named: dict[str, Dim] = {
        size.dim_param: free_size()
        for kind in declared.values()
        for size in kind.shape.dim
        if size.dim_param not in _NO_NAMES
    }
    shapes = {name: shape for name, shape in sizes.items() if isinstance(shape, Sequence)}
    numbers = {name: int(size) for name, size in sizes.items() if not isinstance(size, Sequence)}
    _check_names("input", {**values, **shapes}, declared)
    _check_names("size", numbers, named)
    named |= numbers
    scope = Scope(ChainMap(), versions(model.opset_import).get("", 1))
    for name, value in values.items():
        dtype = dtype_of(declared[name].elem_type)
        scope.values[name] = T.constant(np.asarray(value, dtype), name, dtype=dtype)
    inputs: dict[str, Tensor] = {}
    for name in input_names(graph):
        if name in values:
            continue
        shape = _shape(name, declared[name], named, shapes.get(name))
        known = tuple([size if isinstance(size, int) else None for size in shape])
        scope.values[name] = inputs[name] = T.TensorType(dtype_of(declared[name].elem_type), shape=known)(name)
        translator.known.declare(inputs[name], shape)
    try:
        results = translator.graph(graph, scope)
    except NotKnown as error:
        _blame_inputs(error, inputs)
        raise
    outputs = {output.name: x.copy(output.name) for output, x in zip(graph.output, results, strict=True)}
    used = set(graph_inputs(list(outputs.values())))
    return Model(inputs, outputs, {name: x for name, x in translator.weights.items() if x in used})


def _check_names(what: str, given: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"The model has no {what} {name!r}, only {list(known)}.{suggestion(name, known)}")


def _shape(
    name: str, kind: TypeProto.Tensor, named: Mapping[str, Dim], given: Sequence[int | None] | None
) -> list[Dim]:
    if given is not None:
        return [free_size() if size is None else int(size) for size in given]
    if not kind.HasField("shape"):
        raise NotKnown(f"the rank of the input {name!r} is not stated. Give its shape in `sizes`.")
    shape: list[Dim] = []
    for size in kind.shape.dim:
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        else:
            shape.append(named.get(size.dim_param, free_size()))
    return shape


def _blame_inputs(error: NotKnown, inputs: Mapping[str, Tensor]) -> None:
    """Find the inputs whose values, and not just whose shapes, the unknown variable depends on."""
    sources = [] if error.variable is None else [error.variable]
    nodes = toposort(sources, skip=lambda node: node.op.reads_shape_only)
    read = {*sources, *[x for node in nodes for x in node.inputs]}
    error.inputs = [name for name, x in inputs.items() if x in read]
    advice = f"the inputs {error.inputs} with `values`" if error.inputs else "the free sizes with `sizes`"
    error.args = (f"{error} Fix {advice}.",)
