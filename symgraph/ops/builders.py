"""Making an op from a graph, or from a Python function."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, SupportsIndex, TypeAlias

from symgraph import ops
from symgraph.config import config
from symgraph.errors import MissingInputError, ShapeError
from symgraph.graph.basic import Apply, Constant, Type, Variable, building, on_behalf_of, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import Cell, Op, SymbolicShape, compute_test_values
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import graph_inputs, substitute
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.grad import Terms, element_of, grad, sources, zero_gradient
from symgraph.ops.autodiff.markers import NullType, disconnected, is_disconnected
from symgraph.ops.ifelse import sum_of
from symgraph.ops.listed import OneOrMany, listed
from symgraph.ops.mention import without_mentions
from symgraph.ops.tensor_op import Gradients

# What stands for one input's gradient, or as a function for those of all. Such a function is the user's own.
Override: TypeAlias = Literal["default"] | Callable[..., Any] | Variable | None
Overrides: TypeAlias = OneOrMany[Override]
ShapeList: TypeAlias = Sequence[SymbolicShape | None]
ShapeFunction: TypeAlias = Callable[[Apply, ShapeList], ShapeList]


_in_rop = ContextVar("in_rop", default=False)


@contextmanager
def following_rop_overrides() -> Iterator[None]:
    """Inside the block, the gradient of an op with `rop_overrides` is their transpose, which `Rop` transposes back.

    That way they are found at any depth of loops and other graphs.
    """
    token = _in_rop.set(True)
    try:
        yield
    finally:
        _in_rop.reset(token)


def _is_default(override: Overrides) -> bool:
    return isinstance(override, str) and override == "default"


class OpFromGraph(Op):
    """An op that computes the list `outputs` from the list `inputs`. Shared variables in the graph come along.

    A rewrite puts the graph in the op's place, whatever `inline` says, so it is optimised with its surroundings.
    `grad_overrides(inputs, output_grads)` or `lop_overrides(inputs, outputs, output_grads)` replaces the gradient.
    Either may instead be an OpFromGraph of those arguments, or a list with an entry for each input: such a function
    for that one gradient, "default", None for zero, or a variable of NullType or DisconnectedType.

    `Rop` follows from the gradient, unless `rop_overrides(inputs, eval_points)` replaces it. That takes the same
    forms, but a list has an entry for each output.
    """

    rop_overrides: Overrides = "default"
    takes_halves = True

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        inline: bool = False,
        lop_overrides: Overrides = "default",
        grad_overrides: Overrides = "default",
        rop_overrides: Overrides = "default",
        connection_pattern: Sequence[list[bool]] | None = None,
        name: str | None = None,
        **function_options: object,
    ) -> None:
        if not all(isinstance(part, list | tuple) for part in (inputs, outputs)):
            raise TypeError("OpFromGraph: inputs and outputs must be lists.")
        for variable in (*inputs, *outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"OpFromGraph: expected variables, got {variable!r}.")
        if "updates" in function_options or "givens" in function_options:
            raise TypeError("OpFromGraph: the graph cannot have updates or givens.")
        if isinstance(rop_overrides, list | tuple) and len(rop_overrides) != len(outputs):
            raise ValueError(f"OpFromGraph: rop_overrides has {len(rop_overrides)} entries for {len(outputs)} outputs.")
        if not (_is_default(lop_overrides) or _is_default(grad_overrides)):
            raise ValueError("OpFromGraph: give lop_overrides or grad_overrides, not both.")
        outputs = without_mentions(outputs, inputs).outputs
        free = [v for v in graph_inputs(outputs, inputs) if v not in inputs and not isinstance(v, Constant)]
        for variable in free:
            if not isinstance(variable, SharedVariable):
                raise MissingInputError(f"OpFromGraph: the variable {variable} is needed, but is not among the inputs.")
        self.shared_inputs = free
        self.name = name
        self.pattern = connection_pattern
        self.local_inputs = [variable.type(variable.name) for variable in (*inputs, *free)]
        self.local_outputs = substitute(outputs, dict(zip([*inputs, *free], self.local_inputs, strict=True)))
        self.wants_outputs = not _is_default(lop_overrides)
        self.overrides = lop_overrides if self.wants_outputs else grad_overrides
        self.rop_overrides = rop_overrides
        self.nin = len(inputs)

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def make_node(self, *inputs: object) -> Apply:
        if len(inputs) not in (self.nin, len(self.local_inputs)):
            raise ValueError(f"{self}: expected {self.nin} inputs, got {len(inputs)}.")
        given = [*inputs, *self.shared_inputs[len(inputs) - self.nin :]]
        converted = [own.type.filter_variable(x) for own, x in zip(self.local_inputs, given, strict=True)]
        return Apply(self, converted, [out.type() for out in self.local_outputs])

    def expand(self, inputs: Sequence[Variable]) -> list[Variable]:
        """A copy of the graph, on a node's inputs."""
        return substitute(self.local_outputs, dict(zip(self.local_inputs, inputs, strict=True)), copy_all=True)

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        results = Interpreter(self.local_inputs, self.local_outputs)(inputs)
        for cell, value in zip(output_storage, results, strict=True):
            cell[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        connected = [True] * len(node.outputs)
        if self.pattern is not None:
            return [*self.pattern, *(connected for _ in node.inputs[len(self.pattern) :])]
        affected_by = sources(self.local_inputs, self.local_outputs)
        rows = []
        for position, x in enumerate(self.local_inputs):
            if _is_default(self._override(position)) and _is_default(self.rop_overrides):
                rows.append([x in affected_by.get(out, ()) for out in self.local_outputs])
            else:
                rows.append(connected)
        return rows

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        return ops.vmap.inner_graphs.batch_graph(self, node, batch)

    def _override(self, position: int) -> Override:
        if position >= self.nin:
            return "default"
        entries: list[Override] = listed(self.overrides)
        return entries[position if isinstance(self.overrides, list | tuple) else 0]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        if _in_rop.get() and not _is_default(self.rop_overrides):
            return self._transposed_rop(inputs, outputs, output_grads)
        return self._pulled_back(inputs, outputs, output_grads)

    def _transposed_rop(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        """Shared variables are not among an override's arguments, so their part follows from the graph."""
        live = {k: g for k, g in enumerate(output_grads) if not is_disconnected(g)}
        seeds = {k: g for k, g in live.items() if not _is_default(self._rop_override(k))}
        given = inputs[: self.nin]
        terms: list[Variable | None] = [None] * self.nin
        if seeds:
            terms = _TransposedRop(self, given, seeds)(*given, *seeds.values(), return_list=True)
        if len(seeds) < len(live):
            others = [disconnected() if k in seeds else g for k, g in enumerate(output_grads)]
            terms = list(map(_sum, terms, self._pulled_back(inputs, outputs, others)))
        return [*terms, *self._gradients(inputs, output_grads, range(self.nin, len(inputs))).values()]

    def _rop_override(self, position: int) -> Override:
        entries: list[Override] = listed(self.rop_overrides)
        return entries[position if isinstance(self.rop_overrides, list | tuple) else 0]

    def overridden_products(
        self, inputs: Sequence[Variable], points: Sequence[Variable], positions: Sequence[int]
    ) -> list[Variable | None]:
        """What `rop_overrides` gives for the outputs at `positions`. None stands for zero."""
        overrides = [self._rop_override(position) for position in range(len(self.local_outputs))]
        if callable(self.rop_overrides):
            overrides = listed(_call(self.rop_overrides, [inputs, points]))
            if len(overrides) != len(self.local_outputs):
                raise ValueError(f"{self}: rop_overrides gave {len(overrides)} for {len(self.local_outputs)} outputs.")
        products = [_call(x, [inputs, points]) if callable(x) else x for x in [overrides[k] for k in positions]]
        return [x if isinstance(x, Variable) and not is_disconnected(x) else None for x in products]

    def _pulled_back(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        filled = [zeros_like(out) if is_disconnected(g) else g for out, g in zip(outputs, output_grads, strict=True)]
        arguments = [inputs[: self.nin], outputs, filled] if self.wants_outputs else [inputs[: self.nin], filled]
        overrides = [self._override(position) for position in range(len(inputs))]
        if callable(self.overrides):
            together: list[Override] = listed(_call(self.overrides, arguments))
            if len(together) != self.nin:
                raise ValueError(f"{self}: the override gave {len(together)} gradients for {self.nin} inputs.")
            overrides[: self.nin] = together

        positions = [position for position, override in enumerate(overrides) if _is_default(override)]
        defaults = self._gradients(inputs, output_grads, positions)
        grads: list[Variable | None] = []
        for position, override in enumerate(overrides):
            if isinstance(override, str):
                grads.append(defaults[position])
            else:
                grads.append(_call(override, arguments) if callable(override) else override)
        return grads

    def _gradients(
        self, inputs: Sequence[Variable], output_grads: Sequence[Variable], positions: Sequence[int]
    ) -> dict[int, Variable]:
        """They are taken in the op's own graph, since the node's inputs may depend on each other."""
        outer = dict(zip(self.local_inputs, inputs, strict=True))
        known = Terms()
        for out, g in zip(self.local_outputs, output_grads, strict=True):
            if not is_disconnected(g):
                seed = g.type()
                outer[seed] = g
                known.add(out, seed)
        with on_behalf_of(building.line, rewriting=True):  # the op's own variables have no test values
            local_grads = grad(
                None,
                [self.local_inputs[position] for position in positions],
                disconnected_inputs="ignore",
                known_grads=known,
                return_disconnected="Disconnected",
                null_gradients="return",
            )
        grads = substitute(local_grads, outer, copy_all=True)
        if config.compute_test_value != "off":
            for node in toposort(grads, set(outer.values())):
                compute_test_values(node)
        return dict(zip(positions, grads, strict=True))


class _TransposedRop(OpFromGraph):
    """`(*inputs, *seeds)` stands for the inputs' gradients, as a linear map of the seeds of some of `op`'s outputs.

    Only its own gradient matters. `Rop` ends by making the seeds zeros, so its results are zeros too.
    """

    def __init__(self, op: OpFromGraph, inputs: Sequence[Variable], seeds: Mapping[int, Variable]) -> None:
        own = [x.type() for x in (*inputs, *seeds.values())]
        pattern = [[k >= len(inputs)] * len(inputs) for k in range(len(own))]
        with on_behalf_of(building.line, rewriting=True):  # the op's own variables have no test values
            zeros = [zero_gradient(x) for x in own[: len(inputs)]]
        super().__init__(own, zeros, connection_pattern=pattern)
        self.op = op
        self.positions = list(seeds)

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        given = inputs[: self.op.nin]
        points = [zeros_like(x) if _has_no_point(x, g) else g for x, g in zip(given, output_grads, strict=True)]
        return [*(disconnected() for _ in given), *self.op.overridden_products(given, points, self.positions)]


def _has_no_point(x: Variable, point: Variable) -> bool:
    element = element_of(x)
    return is_disconnected(point) or (element is not None and element.is_discrete)


def _sum(term: Variable | None, other: Variable | None) -> Variable | None:
    """`other` may be a marker."""
    if other is None or is_disconnected(other):
        return term
    return other if term is None or isinstance(other.type, NullType) else sum_of(term, other)


def _call(override: Callable[..., Variable], arguments: Sequence[Sequence[Variable]]) -> Variable:
    """An op takes the variables one by one, and a function in lists."""
    if isinstance(override, Op):
        arguments_in_a_row = [x for part in arguments for x in part]
        result: Variable = override(*arguments_in_a_row)
        return result
    return override(*arguments)


class FromFunctionOp(Op):
    """An op that calls a Python function on NumPy arrays. It has no gradient until one is set as `grad`."""

    def __init__(
        self,
        fn: Callable[..., object],
        itypes: Sequence[Type],
        otypes: Sequence[Type],
        infer_shape: ShapeFunction | None,
    ) -> None:
        self.fn = fn
        self.itypes = itypes
        self.otypes = otypes
        self.shapes = infer_shape

    def __str__(self) -> str:
        return f"FromFunctionOp{{{getattr(self.fn, '__name__', self.fn)}}}"

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        results: list[object] = listed(self.fn(*inputs))
        if len(results) != len(output_storage):
            raise ValueError(f"the function gave {len(results)} results, not {len(output_storage)}.")
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def infer_shape(self, node: Apply, shapes: ShapeList) -> ShapeList:
        if self.shapes is None:
            raise ShapeError
        return self.shapes(node, shapes)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        # As a decorator the op takes its function's name, by which pickle could no longer find the function.
        module = getattr(self.fn, "__module__", "")
        name = getattr(self.fn, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)


def as_op(
    itypes: OneOrMany[Type], otypes: OneOrMany[Type], infer_shape: ShapeFunction | None = None
) -> Callable[[Callable[..., object]], FromFunctionOp]:
    """Decorate a function of NumPy arrays to make it an op, whose inputs and outputs have these types."""
    input_types: list[Type] = listed(itypes)
    output_types: list[Type] = listed(otypes)
    for kind in (*input_types, *output_types):
        if not isinstance(kind, Type):
            raise TypeError(f"as_op: expected types such as T.dvector, got {kind!r}.")
    return lambda fn: FromFunctionOp(fn, input_types, output_types, infer_shape)
