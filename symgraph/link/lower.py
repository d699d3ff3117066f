"""Lower one segment's nodes to steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Sym
from symgraph.dtype import BOOL
from symgraph.errors import built_at, node_error
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable, toposort
from symgraph.graph.compound import CompoundType
from symgraph.graph.op import add_context, is_users_op, lower_node, run_node
from symgraph.kernel.compound import Compound
from symgraph.kernel.expr import Expr, const, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.verify import check_lowering
from symgraph.kernel.view import Buffer, View
from symgraph.link.in_place import WorkingCopy
from symgraph.link.partition import STRETCH_BYTES, Segment
from symgraph.ops import guards
from symgraph.ops.ifelse import IfElse

STATIC_SIZES = 64  # an integer constant with more elements than this is data, not a list of sizes

Elements: TypeAlias = list[Dim] | Sym  # a variable's value as sizes: each element, or one Sym for the whole array


def _array_type(variable: Variable) -> ArrayType:
    assert isinstance(variable.type, ArrayType), "an op that lowers has only arrays"
    return variable.type


def _data(variable: Variable) -> np.ndarray:
    assert isinstance(variable, Constant), "every other leaf is an input of the segment"
    return np.asarray(variable.data)


class OnDims(Require):
    """Runs a shape rule on a program's sizes. Its checks become the program's, made before anything runs."""

    def __init__(self, ctx: GraphLowering, node: Apply) -> None:
        self.ctx = ctx
        self.node = node

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        self.ctx.require(holds, message, *values, kind=kind)

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        return self.ctx.same(a, b, message, *values, kind=kind)

    def sizes(self, position: int, count: int) -> Dims:
        return self.ctx.sizes(self.node.inputs[position], count)

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        return _array_type(self.node.inputs[position]).broadcastable

    def simplest(self, size: Dim) -> Dim:
        return self.ctx.facts.find(size)


class GraphLowering(Lowering[Variable]):
    """Gives each variable a view, and on demand its value as Dims."""

    def __init__(self, target: Target, inputs: Sequence[Variable]) -> None:
        super().__init__(target)
        self.working_copies: list[WorkingCopy] = []
        self.inputs = [self._input(k, _array_type(variable)) for k, variable in enumerate(inputs)]
        self.views = {variable: buffer.view() for variable, buffer in zip(inputs, self.inputs, strict=True)}
        self.values: dict[Variable, Elements] = {
            variable: dim.symbol(f"arrays[{k}]", dynamic=True) for k, variable in enumerate(inputs)
        }

    def _input(self, k: int, kind: ArrayType) -> Buffer:
        axes = list(enumerate(kind.broadcastable))
        shape = tuple([1 if one else dim.symbol(f"arrays[{k}].shape[{axis}]", natural=True) for axis, one in axes])
        if kind.has_sizes:
            self._hold_to_sizes(shape, kind)
        if kind.device is None and not self.target.shares_host_memory:
            return Buffer(kind.dtype, shape, "input")  # it is uploaded densely
        size = kind.element.size
        strides = [0 if one else dim.symbol(f"arrays[{k}].strides[{axis}] // {size}") for axis, one in axes]
        return Buffer(kind.dtype, shape, "input", strides)

    def _hold_to_sizes(self, shape: Dims, kind: ArrayType) -> None:
        """Rewrites have relied on the sizes in types, so those are checked, and from here on are constants."""
        for actual, declared in zip(shape, kind.shape, strict=True):
            if declared is not None:
                self.same(actual, declared, f"expected shape {kind.shape}, got {{}}.", shape)

    def run_segment(self, segment: Segment) -> None:
        """`run` its nodes. Its compound variables are taken and given in parts."""
        nodes = segment.nodes
        wholes = segment.wholes
        made = {whole: parts for whole, parts in wholes.items() if parts[0] not in self.views}
        for whole, parts in wholes.items():
            if whole not in made:
                assert isinstance(whole.type, CompoundType)
                compound = whole.type.assemble([self.views[part] for part in parts])
                self.node = next((n for n in nodes if whole in n.inputs and not n.op.reads_shape_only), None)
                if self.node is not None:
                    compound = compound.checked(self) if whole.type.device is None else compound.trusted(self)
                self.views[whole] = compound
        self.run(nodes, [*segment.outputs, *made])
        for stack in map(self.view, segment.trims):
            self.require(
                dim.at_most(dim.product(stack.shape), STRETCH_BYTES // stack.dtype.size), "it needs stretches."
            )
        for whole, parts in made.items():
            view = self.views[whole]
            assert isinstance(view, Compound)
            self.views.update(zip(parts, view.parts(self), strict=True))

    def run(self, nodes: Sequence[Apply], outputs: Sequence[Variable]) -> None:
        """Lower sorted nodes. Those that only branches need are skipped unless one of those is taken."""
        if not any(isinstance(node.op, IfElse) for node in nodes):
            self._run_each(nodes)
            return
        order = guards.schedule(nodes, outputs)
        assert order is not None, "whatever lets a device make these choices has seen to that"
        run_of = {node: number for number, (_, run) in enumerate(order.runs) for node in run}
        passed_on = {x for node in nodes for x in node.inputs if x.owner and run_of.get(x.owner) != run_of[node]}
        passed_on.update(outputs)
        skips: dict[int, View] = {}
        for guard, run in order.runs:
            if guard == guards.ALWAYS:
                self._run_each(run)
                continue
            self.node = run[0]
            for constant in [x for node in run for x in node.inputs if isinstance(x, Constant)]:
                self.view(constant)  # outside, since other nodes may read it
            with self.unless(self._skips(order.guards, guard, skips)):
                self._run_each(run)
                for result in [x for node in run for x in node.outputs if x in passed_on]:
                    root = self.views[result].buffer.root
                    root.depth = min(root.depth, self.depth - 1)

    def _skips(self, ways_of: Sequence[Sequence[guards.Way]], guard: int, known: dict[int, View]) -> View:
        """Whether a guard fails. The conditions in a skipped branch have no values, so must not count."""
        pending = [guard]
        while guard not in known:
            ways = ways_of[pending[-1]]
            if missing := [way.outer for way in ways if way.outer != guards.ALWAYS and way.outer not in known]:
                pending += missing
                continue
            fails = const(True, BOOL)
            for outer, condition, side in ways:
                value = self.view(condition)[()]
                is_not_taken = ~_is_true(value) if side else _is_true(value)
                fails &= is_not_taken if outer == guards.ALWAYS else is_not_taken | known[outer][()]
            known[pending.pop()] = self.full((), fails, BOOL)
        return known[guard]

    def _choose(self, node: Apply) -> None:
        condition, *values = map(self.view, node.inputs)
        count = len(node.outputs)
        for variable, a, b in zip(node.outputs, values[:count], values[count:], strict=True):
            message = "on a device the branches must have one shape, but have {} and {}."
            shape = [self.same(m, n, message, a.shape, b.shape) for m, n in zip(a.shape, b.shape, strict=True)]
            chosen = self.map(shape, lambda *i: where(_is_true(condition[()]), a[i], b[i]))  # noqa: B023 (called at once)
            self.views[variable] = self._typed(chosen, _array_type(variable), node)

    def _run_each(self, nodes: Sequence[Apply]) -> None:
        for node in nodes:
            self.node = node
            if isinstance(node.op, IfElse):
                self._choose(node)
                continue
            self.rule = OnDims(self, node)
            sizes = node.op.size_inputs(node)
            views = [None if k in sizes else self.view(variable) for k, variable in enumerate(node.inputs)]
            for variable, view in zip(node.outputs, self._lower(node, views), strict=True):
                self.views[variable] = self._typed(view, _array_type(variable), node)

    def _lower(self, node: Apply, views: Sequence[View | None]) -> Sequence[View]:
        """Call the op's `lower_to`. Whatever is wrong with that is blamed on the op, now and not at the first call."""
        first_step = len(self.steps)
        try:
            results = _as_views(lower_node(self, node, views), len(node.outputs))
            if is_users_op(node.op):
                check_lowering(self.steps[first_step:], results, self.depth)
        except Exception as error:
            add_context(error, f"While compiling {node.op}.{built_at(node)}")
            raise
        return results

    def view(self, variable: Variable) -> View:
        if variable not in self.views:
            kind = variable.type
            if isinstance(kind, CompoundType) and isinstance(variable, Constant):
                self.views[variable] = self._compound_constant(kind, variable.data)
            else:
                self.views[variable] = self.constant(_data(variable))
        return self.views[variable]

    def _compound_constant(self, kind: CompoundType, value: object) -> Compound:
        """A device has a copy of its own, so that is checked only once."""
        if self.target.shares_host_memory:
            return kind.assemble([self.constant(part) for part in kind.split(value)]).checked(self)
        return kind.assemble([self.constant(part) for part in kind.split(kind.sound_copy(value))]).trusted(self)

    def _typed(self, view: View, kind: ArrayType, node: Apply) -> View:
        """Hold an op to its output's type. Broadcasting goes by sizes that are the constant 1, so those are made so."""
        if view.dtype != kind.dtype or view.ndim != kind.ndim:
            raise node_error(TypeError, node, f"its kernels give {view.dtype} of rank {view.ndim} for a {kind}.")
        for axis, size in enumerate(view.shape):
            if kind.broadcastable[axis] and size != 1:
                message = f"axis {axis} is broadcastable, so must have size 1, but the shape is {{}}."
                self.same(size, 1, message, view.shape)
                view = view.narrow(axis, 0, 1)
        if kind.has_sizes:
            self._hold_to_sizes(view.shape, kind)
        return view

    def inline(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        views: Sequence[View | Variable],
        sizes: Mapping[Variable, Dim] | None = None,
    ) -> list[View]:
        """`sizes` gives the values of any single integers among `inputs` that have views and also decide sizes."""
        outer = self.node, self.rule, self.shapes, self.views, self.values
        given = list(zip(inputs, views, strict=True))
        values = {inner: self._value(x) for inner, x in given if isinstance(x, Variable)}
        self.views = {inner: self.view(x) if isinstance(x, Variable) else x for inner, x in given}
        self.values = values | {inner: [size] for inner, size in (sizes or {}).items()}
        self.run(toposort(outputs, set(inputs)), outputs)
        results = [self.view(output) for output in outputs]
        self.node, self.rule, self.shapes, self.views, self.values = outer
        return results

    def sizes(self, variable: Variable, count: int) -> Dims:
        value = self._value(variable)
        length = dim.size(value) if isinstance(value, Sym) else len(value)
        if _array_type(variable).ndim:
            self.require(dim.equal(length, count), f"expected {count} sizes, got {{}}.", length)
        if isinstance(value, Sym):
            return tuple(dim.item(value, k) for k in range(count))
        return (*value, *[0] * count)[:count]  # if the length is wrong, that check fails before these are used

    def _value(self, root: Variable) -> Elements:
        stack = [root]
        while stack:
            variable = stack[-1]
            node = variable.owner
            if variable in self.values:
                stack.pop()
            elif node is None:
                self.values[variable] = _constant_elements(_data(variable))
            elif node.op.reads_shape_only:
                self.values[variable] = list(node.op.as_sizes(node, [self.view(node.inputs[0]).shape]) or ())
            elif missing := [source for source in node.inputs if source not in self.values]:
                stack += missing
            else:
                found = self._as_dims(node)
                self.values[variable] = self._by_perform(node) if found is None else found
        return self.values[root]

    def _as_dims(self, node: Apply) -> list[Dim] | None:
        """The node's result as arithmetic on Dims, which later checks can see through."""
        if not all(_array_type(variable).element.is_discrete for variable in (*node.inputs, *node.outputs)):
            return None
        operands = []
        for variable in node.inputs:
            value = self.values[variable]
            if isinstance(value, Sym) and not all(_array_type(variable).broadcastable):
                return None
            operands.append([dim.item(value, 0)] if isinstance(value, Sym) else value)
        result = node.op.as_sizes(node, operands)
        return None if result is None else list(result)

    def _by_perform(self, node: Apply) -> Sym:
        """The node's result as a call to its `perform`, made when sizes are bound."""
        arrays = []
        for variable in node.inputs:
            value = self.values[variable]
            arrays.append(value if isinstance(value, Sym) else dim.apply(partial(_pack, variable), *value))
        return dim.apply(lambda *inputs: np.asarray(run_node(node, inputs)[0]), *arrays)


def _is_true(value: Expr) -> Expr:
    return value.cast(value.dtype.compute).cast(BOOL)


def _as_views(result: object, count: int) -> Sequence[View]:
    given = list(result) if isinstance(result, Iterable) and not isinstance(result, View) else [result]
    views = [view for view in given if isinstance(view, View)]
    if not len(given) == len(views) == count:
        got = ", ".join(type(view).__name__ for view in given) or "nothing"
        raise TypeError(f"lower_to must return a View for each of the {count} output(s), but gave {got}.")
    return views


def _constant_elements(data: np.ndarray) -> Elements:
    if data.dtype.kind in "iub" and data.size <= STATIC_SIZES:
        return [int(n) for n in data.flat]
    return dim.apply(data.copy)


def _pack(variable: Variable, *elements: int) -> np.ndarray:
    if isinstance(variable, Constant):
        return _data(variable)
    kind = _array_type(variable)
    return np.array(elements, kind.dtype).reshape([1 if one else -1 for one in kind.broadcastable])
