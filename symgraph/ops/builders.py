"""Making an op from a graph, or from a Python function."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from symgraph.config import change_flags, config
from symgraph.errors import MissingInputError, ShapeError
from symgraph.graph.basic import Apply, Constant, Type, Variable, toposort
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import Op, compute_test_values
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import graph_inputs, substitute
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.grad import Terms, connection_pattern, grad
from symgraph.ops.autodiff.markers import is_disconnected


class OpFromGraph(Op):
    """An op that computes the list `outputs` from the list `inputs`. Shared variables in the graph come along.

    A rewrite puts the graph in the op's place, whatever `inline` says, so it is optimised with its surroundings.
    `grad_overrides(inputs, output_grads)` or `lop_overrides(inputs, outputs, output_grads)` replaces the gradient.
    Either may instead be an OpFromGraph of those arguments, or a list with an entry for each input: such a function
    for that one gradient, "default", None for zero, or a variable of NullType or DisconnectedType.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        rop_overrides: Any = "default",
        connection_pattern: Any = None,
        name: str | None = None,
        **function_options: Any,
    ) -> None:
        if not all(isinstance(part, list | tuple) for part in (inputs, outputs)):
            raise TypeError("OpFromGraph: inputs and outputs must be lists.")
        for variable in (*inputs, *outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"OpFromGraph: expected variables, got {variable!r}.")
        if "updates" in function_options or "givens" in function_options:
            raise TypeError("OpFromGraph: the graph cannot have updates or givens.")
        if rop_overrides != "default":
            raise NotImplementedError("OpFromGraph: Rop follows from the gradient, so override that instead.")
        if lop_overrides != "default" and grad_overrides != "default":
            raise ValueError("OpFromGraph: give lop_overrides or grad_overrides, not both.")
        free = [v for v in graph_inputs(outputs, inputs) if v not in inputs and not isinstance(v, Constant)]
        for variable in free:
            if not isinstance(variable, SharedVariable):
                raise MissingInputError(f"OpFromGraph: the variable {variable} is needed, but is not among the inputs.")
        self.shared_inputs, self.name, self.pattern = free, name, connection_pattern
        self.local_inputs = [variable.type(variable.name) for variable in (*inputs, *free)]
        self.local_outputs = substitute(outputs, dict(zip([*inputs, *free], self.local_inputs, strict=True)))
        self.wants_outputs = lop_overrides != "default"
        self.overrides = lop_overrides if self.wants_outputs else grad_overrides
        self.nin = len(inputs)

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) not in (self.nin, len(self.local_inputs)):
            raise ValueError(f"{self}: expected {self.nin} inputs, got {len(inputs)}.")
        given = [*inputs, *self.shared_inputs[len(inputs) - self.nin :]]
        converted = [own.type.filter_variable(x) for own, x in zip(self.local_inputs, given, strict=True)]
        return Apply(self, converted, [out.type() for out in self.local_outputs])

    def expand(self, inputs: Sequence[Variable]) -> list[Any]:
        """A copy of the graph, on a node's inputs."""
        return substitute(self.local_outputs, dict(zip(self.local_inputs, inputs, strict=True)), copy_all=True)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for cell, value in zip(output_storage, Interpreter(self.local_inputs, self.local_outputs)(inputs), strict=True):
            cell[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        if self.pattern is not None:
            return [*self.pattern, *[[True] * len(node.outputs)] * (len(node.inputs) - len(self.pattern))]
        sources = {variable: {variable} for variable in self.local_inputs}
        for inner in toposort(self.local_outputs):
            rows = list(zip(inner.inputs, connection_pattern(inner), strict=True))
            for k, out in enumerate(inner.outputs):
                sources[out] = {source for x, row in rows if row[k] for source in sources.get(x, ())}
        return [
            [self._override(k) != "default" or x in sources.get(out, ()) for out in self.local_outputs]
            for k, x in enumerate(self.local_inputs)
        ]

    def _override(self, position: int) -> Any:
        if position >= self.nin:
            return "default"
        return self.overrides[position] if isinstance(self.overrides, list | tuple) else self.overrides

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        filled = [zeros_like(out) if is_disconnected(g) else g for out, g in zip(outputs, output_grads, strict=True)]
        arguments = [inputs[: self.nin], *[outputs] * self.wants_outputs, filled]

        def call(function: Any) -> Any:
            return (
                function(*(x for part in arguments for x in part)) if isinstance(function, Op) else function(*arguments)
            )

        overrides = [self._override(k) for k in range(len(inputs))]
        if callable(self.overrides):
            together = call(self.overrides)
            together = list(together) if isinstance(together, list | tuple) else [together]
            if len(together) != self.nin:
                raise ValueError(f"{self}: the override gave {len(together)} gradients for {self.nin} inputs.")
            overrides[: self.nin] = together
        defaults = self._gradients(inputs, output_grads, [k for k, entry in enumerate(overrides) if entry == "default"])
        return [defaults.get(k, call(entry) if callable(entry) else entry) for k, entry in enumerate(overrides)]

    def _gradients(self, inputs: Any, output_grads: Any, positions: Sequence[int]) -> dict[int, Any]:
        """They are taken in the op's own graph, since the node's inputs may depend on each other."""
        outer = dict(zip(self.local_inputs, inputs, strict=True))
        known = Terms()
        for out, g in zip(self.local_outputs, output_grads, strict=True):
            if not is_disconnected(g):
                outer[seed := g.type()] = g
                known[out] = known[out] + seed if out in known else seed
        options: Any = {
            "disconnected_inputs": "ignore",
            "return_disconnected": "Disconnected",
            "null_gradients": "return",
        }
        with change_flags(compute_test_value="off"):  # the op's own variables have none
            grads = grad(None, [self.local_inputs[k] for k in positions], known_grads=known, **options)
        grads = substitute(grads, outer, copy_all=True)
        for node in toposort(grads, set(outer.values())) if config.compute_test_value != "off" else ():
            compute_test_values(node)
        return dict(zip(positions, grads, strict=True))


class FromFunctionOp(Op):
    """An op that calls a Python function on NumPy arrays. It has no gradient until one is set as `grad`."""

    def __init__(
        self, fn: Callable[..., Any], itypes: Sequence[Type], otypes: Sequence[Type], infer_shape: Any
    ) -> None:
        self.fn, self.itypes, self.otypes, self.shapes = fn, itypes, otypes, infer_shape

    def __str__(self) -> str:
        return f"FromFunctionOp{{{getattr(self.fn, '__name__', self.fn)}}}"

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        results = self.fn(*inputs)
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(output_storage):
            raise ValueError(f"the function gave {len(results)} results, not {len(output_storage)}.")
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        if self.shapes is None:
            raise ShapeError
        return self.shapes(node, shapes)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # As a decorator the op takes its function's name, by which pickle could no longer find the function.
        module, name = getattr(self.fn, "__module__", ""), getattr(self.fn, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[[Callable[..., Any]], FromFunctionOp]:
    """Decorate a function of NumPy arrays to make it an op, whose inputs and outputs have these types."""
    itypes, otypes = (list(types) if isinstance(types, list | tuple) else [types] for types in (itypes, otypes))
    for kind in (*itypes, *otypes):
        if not isinstance(kind, Type):
            raise TypeError(f"as_op: expected types such as T.dvector, got {kind!r}.")
    return lambda fn: FromFunctionOp(fn, itypes, otypes, infer_shape)
