"""Lower one segment's nodes to steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Sym
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.op import run_node
from symgraph.kernel.expr import ITEMSIZE
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import Buffer, View

STATIC_SIZES = 64  # an integer constant with more elements than this is data, not a list of sizes


class GraphLowering(Lowering):
    """Gives each variable a view, and on demand its value as Dims."""

    def __init__(self, device: Any, inputs: Sequence[Variable]) -> None:
        super().__init__(device)
        self.inputs = [self._input(k, variable) for k, variable in enumerate(inputs)]
        self.views: dict[Variable, View] = {v: buffer.view() for v, buffer in zip(inputs, self.inputs, strict=True)}
        # A value is a list of Dims, or one Sym that stands for a whole array.
        self.values: dict[Variable, Any] = {v: dim.symbol(f"arrays[{k}]", dynamic=True) for k, v in enumerate(inputs)}

    def _input(self, k: int, variable: Variable) -> Buffer:
        dtype, pattern = variable.type.dtype, variable.type.broadcastable
        shape = [1 if one else dim.symbol(f"arrays[{k}].shape[{axis}]", True) for axis, one in enumerate(pattern)]
        if variable.type.device is None and not self.target.shares_host_memory:
            return Buffer(dtype, shape, "input")  # it is uploaded densely
        size = ITEMSIZE.get(dtype, 1)
        strides = [
            0 if one else dim.symbol(f"arrays[{k}].strides[{axis}] // {size}") for axis, one in enumerate(pattern)
        ]
        return Buffer(dtype, shape, "input", strides)

    def run(self, nodes: Sequence[Apply]) -> None:
        for node in nodes:
            self.node = node
            sizes = node.op.size_inputs(node)
            views = [None if k in sizes else self.view(variable) for k, variable in enumerate(node.inputs)]
            result = node.op.lower(self, node, *views)
            for variable, view in zip(node.outputs, [result] if isinstance(result, View) else result, strict=True):
                self.views[variable] = self._typed(view, variable)

    def view(self, variable: Variable) -> View:
        if variable not in self.views:
            self.views[variable] = self.constant(np.asarray(variable.data))
        return self.views[variable]

    def _typed(self, view: View, variable: Variable) -> View:
        """Hold an op to its output's type. Broadcasting goes by sizes that are the constant 1, so those are made so."""
        pattern = variable.type.broadcastable
        if (view.dtype, view.ndim) != (variable.type.dtype, len(pattern)):
            raise TypeError(f"{self.node.op}: lower gave {view.dtype} of rank {view.ndim} for a {variable.type}.")
        for axis, size in enumerate(view.shape):
            if pattern[axis] and size != 1:
                self.same(
                    size, 1, f"axis {axis} is broadcastable, so must have size 1, but the shape is {{}}.", view.shape
                )
                view = view.narrow(axis, 0, 1)
        return view

    def inline(self, inputs: Sequence[Any], outputs: Sequence[Any], views: Sequence[View]) -> list[View]:
        """An input that the inner graph needs as a size must be given as the outer variable, not as a view."""
        outer = self.node, self.views, self.values
        values = {v: self._value(x) for v, x in zip(inputs, views, strict=True) if isinstance(x, Variable)}
        self.views = {v: self.view(x) if isinstance(x, Variable) else x for v, x in zip(inputs, views, strict=True)}
        self.values = values
        self.run(toposort(outputs, set(inputs)))
        results = [self.view(output) for output in outputs]
        self.node, self.views, self.values = outer
        return results

    def sizes(self, variable: Any, count: int) -> tuple[Dim, ...]:
        value = self._value(variable)
        length = dim.size(value) if isinstance(value, Sym) else len(value)
        if variable.type.broadcastable:
            self.require(dim.equal(length, count), f"expected {count} sizes, got {{}}.", length)
        if isinstance(value, Sym):
            return tuple(dim.item(value, k) for k in range(count))
        return (*value, *[0] * count)[:count]

    def _value(self, root: Variable) -> Any:
        stack = [root]
        while stack:
            variable = stack[-1]
            node = variable.owner
            if variable in self.values:
                stack.pop()
            elif node is None:
                data = np.asarray(variable.data)
                small = data.dtype.kind in "iub" and data.size <= STATIC_SIZES
                self.values[variable] = [int(n) for n in data.flat] if small else dim.apply(data.copy)
            elif getattr(node.op, "reads_shape_only", False):
                self.values[variable] = list(node.op.as_sizes(node, [self.view(node.inputs[0]).shape]))
            elif missing := [source for source in node.inputs if source not in self.values]:
                stack += missing
            else:
                self.values[variable] = self._apply(node)
        return self.values[root]

    def _apply(self, node: Apply) -> Any:
        values = [self.values[variable] for variable in node.inputs]
        whole = all(np.dtype(v.type.dtype).kind in "iub" for v in (*node.inputs, *node.outputs))
        lists = [
            [dim.item(value, 0)] if isinstance(value, Sym) and all(v.type.broadcastable) else value
            for v, value in zip(node.inputs, values, strict=True)
        ]
        if whole and not any(isinstance(value, Sym) for value in lists):
            if (result := node.op.as_sizes(node, lists)) is not None:
                return list(result)
        arrays = [
            value if isinstance(value, Sym) else dim.apply(partial(_pack, v), *value)
            for v, value in zip(node.inputs, values, strict=True)
        ]
        return dim.apply(lambda *inputs: np.asarray(run_node(node, inputs)[0]), *arrays)


def _pack(variable: Variable, *elements: int) -> np.ndarray:
    if isinstance(variable, Constant):
        return variable.data
    pattern = variable.type.broadcastable
    return np.array(elements).astype(variable.type.dtype).reshape([1 if one else -1 for one in pattern])
