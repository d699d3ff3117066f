"""Work out shapes from those of the inputs, so that asking for one computes nothing."""

from __future__ import annotations

from typing import Any

from symgraph.errors import ShapeError
from symgraph.graph.basic import Apply, Constant, Variable, building, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops import math
from symgraph.ops.alloc import alloc
from symgraph.ops.shape import Shape, Shape_i, make_vector, patternbroadcast
from symgraph.ops.type import TensorType, constant
from symgraph.opt.registry import rewrite


class Shapes:
    """Infers each variable's sizes once, when first asked."""

    def __init__(self) -> None:
        self.known: dict[Variable, Any] = {}
        self.one = constant(1, dtype="int64")

    def __getitem__(self, variable: Variable) -> Any:
        for node in toposort([variable], self.known, lambda node: not hasattr(node.op, "infer_shape")):
            try:
                shapes = node.op.infer_shape(node, [self._settled(x) for x in node.inputs])
            except (ShapeError, NotImplementedError):
                shapes = [None] * len(node.outputs)
            for out, sizes in zip(node.outputs, shapes, strict=True):
                self._settled(out, sizes)
        return self._settled(variable)

    def _settled(self, variable: Variable, sizes: Any = None) -> Any:
        if variable not in self.known and isinstance(variable.type, TensorType):
            pattern = variable.type.broadcastable
            sizes = variable.data.shape if isinstance(variable, Constant) else sizes
            if sizes is not None and len(sizes) != len(pattern):
                raise ValueError(f"{variable.owner.op}: infer_shape gave {len(sizes)} sizes for a {variable.type}.")
            self.known[variable] = tuple(
                self.one if one else Shape_i(k)(variable) if sizes is None else _as_int64(sizes[k])
                for k, one in enumerate(pattern)
            )
        return self.known.setdefault(variable, None)


def _as_int64(size: Any) -> Any:
    return math.cast(size, "int64") if isinstance(size, Variable) else constant(size, dtype="int64")


@rewrite(None, "shape", tags=["ShapeOpt", "fast_compile"])
def local_shape_to_shape_i(fgraph: FunctionGraph) -> None:
    """Shape(x) becomes a MakeVector of inferred sizes: 1, or Shape_i of an input, or arithmetic on those."""
    shapes = Shapes()
    for node in fgraph.toposort():  # inputs first, so that nothing under an inferred shape changes afterwards
        fgraph.rewrite_steps += 1
        if isinstance(node.op, Shape | Shape_i) and node in fgraph.apply_nodes:
            building.line, sizes = node.line, shapes[node.inputs[0]]
            if sizes is not None:
                new = sizes[node.op.i] if isinstance(node.op, Shape_i) else make_vector(*sizes)
                fgraph.replace(
                    node.outputs[0], patternbroadcast(new, node.outputs[0].broadcastable), "local_shape_to_shape_i"
                )


@rewrite(None, "blas")
def local_fill_to_alloc(fgraph: FunctionGraph) -> None:
    """A fill needs only its model's shape."""
    shapes = Shapes()
    for node in fgraph.toposort():
        fgraph.rewrite_steps += 1
        if node.op in (math.second, math.spread) and node in fgraph.apply_nodes:
            building.line = node.line
            fgraph.replace(node.outputs[0], _without_fill(node, shapes), "local_fill_to_alloc")


def _without_fill(node: Apply, shapes: Shapes) -> Any:
    (model, value), out = node.inputs, node.outputs[0]
    sizes = [
        own if one else size for one, size, own in zip(model.broadcastable, shapes[model], shapes[value], strict=True)
    ]
    if value.type == out.type and all(a is b for a, b in zip(sizes, shapes[value], strict=True)):
        return value
    return patternbroadcast(alloc(value, *sizes), out.broadcastable)
