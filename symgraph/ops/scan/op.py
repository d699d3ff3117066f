"""The Scan op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import InnerGraphOp, has_kernels
from symgraph.graph.shared import Generic
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.math import minimum
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.gradient import influences, loop_gradient
from symgraph.ops.scan.lowering import SHORT, Steady, count_steps, lower_loop, reshaped, steady_form
from symgraph.ops.shape import Shape_i, SizedOp, as_size
from symgraph.ops.type import TensorType

Step = Callable[[Sequence[Any]], Sequence[Any]]


class Scan(InnerGraphOp):
    """`(steps, *carries, *sequences, *constants)` gives `(*final carries, *stacks)`, by repeating `body`.

    Sequences and stacks have a row for each step; rows after an early stop are zero. With `reverse`, the first step
    has the last row. The stacks at the positions `last` keep only the final step's. Gradients go back `truncate` steps.
    """

    __props__ = ("body", "reverse", "truncate", "last")

    def __init__(
        self, body: Body, reverse: bool = False, truncate: int = -1, last: Sequence[int] = (), name: str = "scan_fn"
    ) -> None:
        self.body, self.reverse, self.truncate, self.last, self.name = body, reverse, truncate, tuple(last), name

    def but(self, **changes: Any) -> Scan:
        """A loop that differs from this one only in `changes`."""
        return Scan(**{name: getattr(self, name) for name in (*Scan.__props__, "name")} | changes)

    def __str__(self) -> str:
        return f"Scan{{{self.name}}}"

    inputs = property(lambda self: self.body.inputs, doc="The body's inputs.")
    outputs = property(lambda self: self.body.outputs, doc="The body's outputs.")

    @cached_property
    def influences(self) -> list[set[Variable]]:
        return influences(self.body)

    @cached_property
    def steady(self) -> Steady | None:
        return steady_form(self.body)

    @cached_property
    def has_steady_shapes(self) -> bool:
        """Whether every value in the body is known to keep its shape, and so could be stacked."""
        return self.steady is not None and all(
            has_kernels(node.op) and node.op.has_steady_shapes for node in self.steady.nodes
        )

    def make_node(self, steps: Any, *values: Any) -> Apply:
        body = self.body
        starts, sequences, constants = body.split_inputs(values)
        inputs = [
            as_size(steps, self),
            *(x.type.filter_variable(value) for x, value in zip(body.carries, starts, strict=True)),
            *(_as_sequence(x, value) for x, value in zip(body.elements, sequences, strict=True)),
            *(x.type.filter_variable(value) for x, value in zip(body.constants, constants, strict=True)),
        ]
        stacks = [
            output(x.dtype, (False, *x.broadcastable)) if isinstance(x.type, TensorType) else Generic()()
            for x in body.stacked
        ]
        return Apply(self, inputs, [*(x.type.make_variable() for x in body.carries), *stacks])

    def results(self, *inputs: Any) -> list[Any]:
        """The outputs as a list, however many there are."""
        return self(*inputs, return_list=True)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        self.run(Interpreter(self.inputs, self.outputs), inputs, output_storage)

    def linked(self, link: Callable[[Sequence[Variable], Sequence[Variable]], Step]) -> Callable[..., None]:
        """A `perform` whose steps are compiled by `link`, for a loop that Python has to drive."""
        step = link(self.inputs, self.outputs)
        return lambda node, inputs, output_storage: self.run(step, inputs, output_storage)

    def run(self, step: Step, inputs: Sequence[Any], output_storage: Any) -> None:
        body, count = self.body, int(inputs[0])
        states, sequences, constants = body.split_inputs(inputs[1:])
        _check_steps(count, sequences)
        stacks: list[Any] = [] if count else self._empty_stacks(step, inputs)
        for row in range(count)[:: -1 if self.reverse else 1]:
            elements = [x[row] if isinstance(x, list) else x[row, ...] for x in sequences]
            updates, values, stop = body.split_outputs(step([*states, *elements, *constants]))
            for carry, old, new in zip(body.carries, states, updates, strict=True):
                if isinstance(carry.type, TensorType) and np.shape(old) != np.shape(new):
                    raise ValueError(reshaped(carry).format(np.shape(old), np.shape(new)))
            stacks = stacks or [self._stack(k, count, np.shape(value)) for k, value in enumerate(values)]
            for k, (stack, value) in enumerate(zip(stacks, values, strict=True)):
                if not isinstance(stack, list) and stack.shape[1:] != np.shape(value):
                    raise ValueError(f"an output has shape {stack.shape[1:]} at one step, {value.shape} at another.")
                stack[0 if k in self.last else row] = value
            states = updates
            if stop:
                break
        for cell, value in zip(output_storage, [*states, *stacks], strict=True):
            cell[0] = value

    def _stack(self, position: int, count: int, shape: Sequence[int]) -> Any:
        kind, rows = self.body.stacked[position].type, min(count, 1) if position in self.last else count
        return np.zeros((rows, *shape), kind.dtype) if isinstance(kind, TensorType) else [None] * rows

    def _empty_stacks(self, step: Step, inputs: Sequence[Any]) -> list[Any]:
        """With no step to take, a trial on zeros shows the shapes."""
        body = self.body
        states, sequences, constants = body.split_inputs(inputs[1:])
        try:
            elements = [np.zeros(x.shape[1:], x.dtype) for x in sequences]
            shapes = list(map(np.shape, body.split_outputs(step([*states, *elements, *constants]))[1]))
        except Exception:  # the body is not meant for zeros
            known = dict(zip((*body.carries, *body.updates), map(np.shape, (*states, *states)), strict=True))
            shapes = [known.get(x, tuple(map(int, getattr(x, "broadcastable", ())))) for x in body.stacked]
        return [self._stack(k, 0, shape) for k, shape in enumerate(shapes)]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        body, states = self.body, list(self.body.split_inputs(shapes[1:])[0])
        known = dict(zip((*body.carries, *body.updates), states * 2, strict=True))
        stacks = []
        for k, (x, out) in enumerate(zip(body.stacked, node.outputs[len(states) :], strict=True)):
            rows = minimum(node.inputs[0], 1) if k in self.last else node.inputs[0]
            rest = known.get(x) or [Shape_i(axis)(out) for axis in range(1, getattr(out, "ndim", 0))]
            stacks.append([rows, *rest])
        return [*states, *stacks]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * len(node.outputs), *([x in sources for sources in self.influences] for x in self.inputs)]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [disconnected(), *loop_gradient(self, inputs, outputs, output_grads)]

    def do_constant_folding(self, node: Apply) -> bool:
        return False  # the compiled loop is far faster than `perform`

    def size_inputs(self, node: Apply) -> Sequence[int]:
        sizes = self.steady.sizes if self.steady else ()
        return [0, *(k for k, x in enumerate(self.inputs, 1) if x in sizes)]

    def lowers(self, node: Apply, device: Any) -> bool:
        if self.steady is None or not super().lowers(node, device):
            return False
        on_host = all(x.type.device is None for inner in toposort(self.outputs) for x in inner.outputs)
        return on_host and all(inner.op.lowers(inner, device) for inner in self.steady.nodes)

    def lower_to(self, ctx: Lowering, node: Apply, _: None, *views: Any) -> list[View]:
        return lower_loop(ctx, node, views)


class StepRows(SizedOp):
    """`(sequence, steps)` passes the sequence on, with the check on its length that a loop would have made."""

    __props__ = ()

    def make_node(self, sequence: Any, steps: Any) -> Apply:
        return Apply(self, [sequence, as_size(steps, self)], [sequence.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        _check_steps(int(inputs[1]), inputs[:1])
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def lower_to(self, ctx: Lowering, node: Apply, sequence: View, _: None) -> View:
        count_steps(ctx, node.inputs[1], [sequence])
        return sequence


def _check_steps(count: int, sequences: Sequence[Any]) -> None:
    if count < 0:
        raise ValueError(f"a size cannot be negative, but is {count}.")
    for sequence in sequences:
        if len(sequence) != count:
            raise ValueError(SHORT.format(len(sequence), count))


def _as_sequence(element: Any, value: Any) -> Any:
    if not isinstance(element.type, TensorType):
        return value
    return TensorType(element.dtype, (value.type.broadcastable[0], *element.broadcastable)).filter_variable(value)
