"""`export`: a function's inputs, outputs and shared variables, as those of a model."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from symgraph.compile import Function, Mode
from symgraph.compile.maker import FunctionMaker
from symgraph.dim import Dim
from symgraph.errors import built_at
from symgraph.graph.basic import Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.onnx.exporting.nodes import IR_VERSION, OPSET
from symgraph.onnx.exporting.writer import Scope, Writer, is_plain
from symgraph.onnx.files import FilePath, write_model
from symgraph.onnx.sizes import Sizes
from symgraph.onnx.standard import CODES, SHARED, UnsupportedError, listing
from symgraph.ops.type import is_tensor
from symgraph.opt.engine import optimize

# The phases that bring a graph back to the host and give it its stable forms. The later ones are a runtime's business.
PHASES = ("unplace", "shape", "canonicalize", "stabilize")


def export(function: Function, path: FilePath) -> None:
    """Write a compiled function as an ONNX model, with the values that its shared variables have now.

    Inputs and outputs take their variables' names, and free sizes are named dimensions. Past 2 GB, the weights go in
    PATH.data. Updates, random draws and Python ops raise UnsupportedError, which lists them all.
    """
    if not isinstance(function, Function):
        raise TypeError(f"export: expected what `symgraph.function` gives, not {type(function).__name__}.")
    maker = function.maker
    if not maker.outputs and not maker.updates:
        raise ValueError("export: the function has no outputs.")
    fgraph = FunctionGraph(maker.sources, [out.variable for out in maker.outputs])
    optimize(fgraph, Mode("py", "fast_run").query, PHASES)
    optimize(fgraph, Mode("py", None).including("local_fill_to_alloc").query)  # a fill need not compute its model
    known = Sizes()
    writer = Writer(known)
    scope = Scope()
    inputs = fgraph.inputs[: len(maker.inputs)]
    for position, (entry, x) in enumerate(zip(maker.inputs, inputs, strict=True)):
        scope.names[x] = writer.new_name(entry.name or x.name or f"input_{position}")
    names = [writer.new_name(name) for name in _output_names(function)]
    for position, (shared, x) in enumerate(zip(maker.shared, fgraph.inputs[len(inputs) :], strict=True)):
        scope.names[x] = writer.new_name(shared.name or f"shared_{position}")
        if is_plain(x) and fgraph.clients[x]:
            array = writer.arrays[scope.names[x]] = np.asarray(shared.get_value(borrow=True))
            known.declare(x, array.shape)
    weights = set(writer.arrays)
    writer.finish(fgraph.outputs, names, scope)
    if refused := [*_updates(maker, fgraph), *_odd_types([*inputs, *fgraph.outputs]), *writer.refused]:
        raise UnsupportedError(listing("Cannot export the function:", refused))

    dimensions: dict[Dim, str] = {}
    graph = helper.make_graph(
        scope.nodes,
        function.name or "function",
        [_declared(scope.names[x], x, known, dimensions) for x in inputs],
        [_declared(name, x, known, dimensions) for name, x in zip(names, fgraph.outputs, strict=True)],
    )
    for name, array in writer.arrays.items():
        note = SHARED if name in weights else None
        graph.initializer.append(
            TensorProto(name=name, data_type=CODES[array.dtype.name], dims=array.shape, doc_string=note)
        )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="symgraph")
    write_model(model, writer.arrays, path)


def _output_names(function: Function) -> list[str]:
    if not isinstance(function.returns, str):
        return [str(key) for key in function.returns]
    outputs = function.maker.outputs
    return [out.variable.name or f"output_{position}" for position, out in enumerate(outputs)]


def _odd_types(variables: Iterable[Variable]) -> Iterator[str]:
    for x in itertools.filterfalse(is_plain, variables):
        yield f"{x}: a model cannot take or give a {x.type}.{built_at(x.owner or x)}"


def _updates(maker: FunctionMaker, fgraph: FunctionGraph) -> Iterator[str]:
    """Dropout that `givens` has switched off still updates its random state, which nothing then reads."""
    copies = dict(zip(maker.sources, fgraph.inputs, strict=True))
    for target, value in maker.updates.items():
        if getattr(target, "default_update", None) is not None and not fgraph.clients[copies[target]]:
            continue
        yield f"The update of {target}: a model keeps no state.{built_at(value.owner) or built_at(target)}"


def _declared(name: str, x: Variable, known: Sizes, dimensions: dict[Dim, str]) -> ValueInfoProto:
    """A free size is named after the first axis that is known to have it."""
    assert is_tensor(x)
    shape = [
        size if isinstance(size, int) else dimensions.setdefault(size, f"{name}_axis{axis}")
        for axis, size in enumerate(known.shape(x))
    ]
    return helper.make_tensor_value_info(name, CODES[x.dtype], shape)
