"""The Scan op."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeAlias, TypedDict, TypeGuard, Unpack

import numpy as np

from symgraph import ops
from symgraph.dim import NEGATIVE, Dims, Require, Shapes
from symgraph.forks import cached_property
from symgraph.graph.basic import Apply, ArrayType, StaticShape, Variable, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.compound import parts_fit
from symgraph.graph.interpret import Interpreter
from symgraph.graph.op import Cell, Evaluator, InnerGraphOp, Linker, SymbolicShape, fits, has_kernels
from symgraph.graph.shared import Generic
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.autodiff.grad import as_variable
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.ifelse import IfElse
from symgraph.ops.math import minimum, plus
from symgraph.ops.mention import unmentioned
from symgraph.ops.methods import TensorLike
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.gradient import influences, loop_gradient
from symgraph.ops.scan.heads import buffers_gradient, drops_head
from symgraph.ops.scan.lowering import SHORT, Steady, lower_loop, reshaped, steady_form, varying_form
from symgraph.ops.shape import Shape_i, SizedOp, as_size
from symgraph.ops.static import StaticValues
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.subtensor import Subtensor
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, made_by
from symgraph.ops.type import TensorType, as_tensor_variable, is_tensor

Stack: TypeAlias = np.ndarray | list[object]  # values that are not tensors are kept in a list


class Settings(TypedDict, total=False):
    """The arguments of a Scan."""

    body: Body
    reverse: bool
    truncate: int
    last: Sequence[int]
    name: str
    heads: Sequence[Sequence[int]]
    trimmed: bool


class Scan(InnerGraphOp):
    """`(steps, *carries, *sequences, *constants)` gives `(*final carries, *stacks)`, by repeating `body`.

    Sequences and stacks have a row for each step. With `reverse`, the first step has the last row. The stacks at the
    positions `last` keep only the final step's. Gradients go back `truncate` steps.

    After an early stop, `trimmed` stacks end; others go on with rows of zeros. `heads`, if given, lists for each stack
    the carries whose starting values come before its rows (see heads.py).
    """

    __props__ = ("body", "reverse", "truncate", "last", "heads", "trimmed")

    heads: tuple[tuple[int, ...], ...] = ()
    trimmed = False
    batches_size_inputs = True

    def __init__(
        self,
        body: Body,
        reverse: bool = False,
        truncate: int = -1,
        last: Sequence[int] = (),
        name: str = "scan_fn",
        heads: Sequence[Sequence[int]] = (),
        trimmed: bool = False,
    ) -> None:
        self.body = body
        self.reverse = reverse
        self.truncate = truncate
        self.last = tuple(last)
        self.name = name
        self.heads = tuple(map(tuple, heads)) if any(heads) else ()
        self.trimmed = trimmed

    def but(self, **changes: Unpack[Settings]) -> Scan:
        """A loop that differs from this one only in `changes`, and in having no heads."""
        own = Settings(body=self.body, reverse=self.reverse, truncate=self.truncate, last=self.last, name=self.name)
        own["trimmed"] = self.trimmed
        return Scan(**(own | changes))

    def head(self, position: int) -> tuple[int, ...]:
        """The positions of the carries whose starting values are the first rows of a stack."""
        return self.heads[position] if self.heads else ()

    @property
    def grows(self) -> bool:
        """Whether only running the loop shows how many rows some stack has. `link/stretches.py` then runs it."""
        return self.trimmed and len(self.last) < len(self.body.stacked)

    def __str__(self) -> str:
        return f"Scan{{{self.name}}}"

    @property
    def inputs(self) -> list[Variable]:
        """The body's inputs."""
        return self.body.inputs

    @property
    def outputs(self) -> list[Variable]:
        """The body's outputs."""
        return self.body.outputs

    # Pickles hold whichever of these have been computed, under these names.

    @cached_property
    def influences(self) -> list[set[Variable]]:
        return influences(self.body)

    @cached_property
    def steady(self) -> Steady | None:
        return steady_form(self.body)

    @cached_property
    def repeatable(self) -> Steady | None:
        """Like `steady`, but it may keep choices, whose values could not be stacked."""
        return self.steady or (steady_form(self.body, branches=True) if self.has_branches else None)

    @cached_property
    def varying(self) -> Steady | None:
        return None if self.steady or self.has_branches else varying_form(self.body)

    @cached_property
    def has_steady_shapes(self) -> bool:  # costly, so worked out only when asked for
        return not self.grows and self.has_steady_step

    @property
    def has_steady_step(self) -> bool:
        """Whether every value in the body is known to keep its shape, and so could be stacked."""
        if self.steady is None:
            return False
        return all(has_kernels(node.op) and node.op.has_steady_shapes for node in self.steady.nodes)

    @property
    def has_branches(self) -> bool:
        """Whether the body, or that of a loop in it, has an `ifelse`."""
        ops = [node.op for node in toposort(self.outputs)]
        return any(isinstance(op, IfElse) or (isinstance(op, Scan) and op.has_branches) for op in ops)

    # Building

    def make_node(self, steps: TensorLike, *values: TensorLike) -> Apply:
        body = self.body
        count = as_size(steps, self)
        starts, sequences, constants = body.split_inputs(values)
        inputs = [
            count,
            *(_as_input(x, value) for x, value in zip(body.carries, starts, strict=True)),
            *(_as_sequence(x, value) for x, value in zip(body.elements, sequences, strict=True)),
            *(_as_input(x, value) for x, value in zip(body.constants, constants, strict=True)),
        ]
        finals = [x.type.make_variable() for x in body.carries]
        rows = None if self.trimmed else _known_steps(inputs)
        stacks = [self._stack_variable(position, rows) for position in range(len(body.stacked))]
        return Apply(self, inputs, [*finals, *stacks])

    def _stack_variable(self, position: int, steps: int | None) -> Variable:
        value = self.body.stacked[position]
        if not is_tensor(value):
            return Generic()()
        rows = None
        if steps is not None and position not in self.last:  # a rewrite puts such a stack in the place of a whole one
            rows = steps + len(self.head(position))
        shape = (rows, *self._known_shape(value))
        return TensorType(value.dtype, (False, *value.broadcastable), shape=shape).make_variable()

    def _known_shape(self, value: Variable) -> StaticShape:
        """The sizes of one step's value. A state's new value has its carry's too, since the loop checks that."""
        if not is_tensor(value):
            return ()
        shape = value.type.shape
        for carry, update in zip(self.body.carries, self.body.updates, strict=True):
            if update is value and is_tensor(carry) and carry.type.has_sizes:
                shape = tuple([b if a is None else a for a, b in zip(shape, carry.type.shape, strict=True)])
        return shape

    def results(self, *inputs: TensorLike) -> list[Variable]:
        """The outputs as a list, however many there are."""
        outputs: list[Variable] = self(*inputs, return_list=True)
        return outputs

    # Running in Python

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        self.run(Interpreter(self.inputs, self.outputs), inputs, output_storage)

    def linked(self, link: Linker) -> Callable[[Apply, Sequence[object], Sequence[Cell]], None]:
        """A `perform` whose steps are compiled by `link`, for a loop that Python has to drive."""
        step = link(self.inputs, self.outputs)
        return lambda node, inputs, output_storage: self.run(step, inputs, output_storage)

    def run(self, step: Evaluator, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        body = self.body
        count = int(inputs[0])
        states, sequences, constants = body.split_inputs(inputs[1:])
        check_steps(count, sequences)
        room = 1 if self.trimmed else count
        stacks = [] if count else self._empty_stacks(step, inputs)
        for row in reversed(range(count)) if self.reverse else range(count):
            elements = [x[row] if isinstance(x, list) else x[row, ...] for x in sequences]
            updates, values, stop = body.split_outputs(step([*states, *elements, *constants]))
            for carry, old, new in zip(body.carries, states, updates, strict=True):
                if isinstance(carry.type, TensorType) and np.shape(old) != np.shape(new):
                    raise ValueError(reshaped(carry).format(np.shape(old), np.shape(new)))
            if not stacks:
                stacks = [self._new_stack(k, room, np.shape(value)) for k, value in enumerate(values)]
            if row == room:
                room *= 2
                stacks = [x if k in self.last else _doubled(x) for k, x in enumerate(stacks)]
            for k, (stack, value) in enumerate(zip(stacks, values, strict=True)):
                if not isinstance(stack, list) and stack.shape[1:] != np.shape(value):
                    raise ValueError(f"an output has shape {stack.shape[1:]} at one step, {value.shape} at another.")
                stack[0 if k in self.last else row] = value
            states = updates
            if stop:
                break
        if self.trimmed:
            stacks = [stack[: int(states[0])] for stack in stacks]
        for k, head in enumerate(self.heads):
            if head:
                first_rows = np.stack([inputs[1 + position] for position in head])
                stacks[k] = np.concatenate([first_rows, stacks[k]]) if count else first_rows
        for cell, value in zip(output_storage, [*states, *stacks], strict=True):
            cell[0] = value

    def _new_stack(self, position: int, count: int, shape: Sequence[int]) -> Stack:
        value = self.body.stacked[position]
        rows = min(count, 1) if position in self.last else count
        if is_tensor(value):
            return np.zeros((rows, *shape), value.dtype)
        return [None] * rows

    def _empty_stacks(self, step: Evaluator, inputs: Sequence[np.ndarray]) -> list[Stack]:
        """With no step to take, a trial on zeros shows the shapes."""
        body = self.body
        states, sequences, constants = body.split_inputs(inputs[1:])
        try:
            elements = [np.zeros(x.shape[1:], x.dtype) for x in sequences]
            values = body.split_outputs(step([*states, *elements, *constants])).stacked
            shapes = [np.shape(value) for value in values]
        except Exception:  # the body is not meant for zeros
            shapes = [self._guess_shape(x, states) for x in body.stacked]
        return [self._new_stack(k, 0, shape) for k, shape in enumerate(shapes)]

    def _guess_shape(self, value: Variable, states: Sequence[np.ndarray]) -> tuple[int, ...]:
        """The sizes in a value's type. The others are those of its state if it is one, and else 0."""
        known = self._known_shape(value)
        state = self._state_of(value)
        others = (0,) * len(known) if state is None else np.shape(states[state])
        return tuple([other if size is None else size for size, other in zip(known, others, strict=False)])

    def _state_of(self, value: Variable) -> int | None:
        """The position of the carry that a value is, or that it updates."""
        for variables in (self.body.updates, self.body.carries):
            if value in variables:
                return variables.index(value)
        return None

    # Shapes and derivatives

    def infer_shape(self, node: Apply, shapes: Sequence[SymbolicShape | None]) -> Sequence[SymbolicShape | None]:
        steps = node.inputs[0]
        states = self.body.split_inputs(shapes[1:]).carries
        found = list(states)
        for k, (value, stack) in enumerate(zip(self.body.stacked, node.outputs[len(states) :], strict=True)):
            rows = node.outputs[0] if self.trimmed else steps
            if k in self.last:
                rows = minimum(steps, 1)
            if self.head(k):
                rows = plus(rows, len(self.head(k)))
            state = self._state_of(value)
            rest = None if state is None else states[state]
            if not rest:
                rest = [Shape_i(axis)(stack) for axis in range(1, len(pattern_of(stack)))]
            found.append([rows, *rest])
        return found

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        for_steps = [False] * len(node.outputs)
        rows = [[x in sources for sources in self.influences] for x in self.inputs]
        for k, head in enumerate(self.heads, len(self.body.carries)):
            for position in head:
                rows[position][k] = True
        return [for_steps, *rows]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        gradient = buffers_gradient if self.heads else loop_gradient
        return [disconnected(), *gradient(self, inputs, outputs, output_grads)]

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        return ops.vmap.scans.batch_loop(self, node, batch)

    # Kernels

    def do_constant_folding(self, node: Apply) -> bool:
        return False  # the compiled loop is far faster than `perform`

    def size_inputs(self, node: Apply) -> Sequence[int]:
        form = self.repeatable or self.varying
        sizes = form.sizes.intersection(self.body.constants) if form else ()
        return [0, *(k for k, x in enumerate(self.inputs, 1) if x in sizes)]

    def lowers(self, node: Apply, device: Target) -> bool:
        return self.repeatable is not None and self._fits(node, self.repeatable, device)

    def goes_step_by_step(self, node: Apply, device: Target) -> bool:
        """Whether the device can take the loop's steps although their sizes differ. `link/stepping.py` then runs it."""
        is_dense = all(fits(x, device) for x in node.inputs)
        return self.varying is not None and is_dense and self._fits(node, self.varying, device)

    def _fits(self, node: Apply, form: Steady, device: Target) -> bool:
        if self.heads or not all(fits(x, device) for x in node.outputs):
            return False
        if not all(fits(x, device) or parts_fit(x, device) for x in node.inputs):
            return False
        if any(isinstance(inner.op, Scan) and inner.op.grows for inner in form.nodes):
            return False
        on_host = all(x.type.device is None for inner in toposort(self.outputs) for x in inner.outputs)
        return on_host and all(inner.op.lowers(inner, device) for inner in form.nodes)

    def lower_to(self, ctx: Lowering, node: Apply, _: None, *views: View | None) -> list[View]:
        return lower_loop(ctx, self, node, views)


class StepRows(SizedOp):
    """`(sequence, steps)` passes the sequence on, with the check on its length that a loop would have made."""

    __props__ = ()
    takes_halves = True

    def make_node(self, sequence: TensorLike, steps: TensorLike) -> Node:
        sequence = as_tensor_variable(sequence)
        return self.apply_to([sequence, as_size(steps, self)], sequence.dtype)

    def shapes(self, require: Require, sequence: Dims, _: Dims) -> Shapes:
        count = require.natural(require.size(1))
        rows = require.same(sequence[0], count, SHORT, sequence[0], count)
        return [[rows, *sequence[1:]]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def lower_to(self, ctx: Lowering, node: Node, sequence: View, _: None) -> View:
        return sequence


def stack_of(x: Variable) -> tuple[Apply[Scan], int] | None:
    """A loop's node and a position among its stacked values, if `x` is just the rows that the steps gave there."""
    slicing = made_by(x, Subtensor)
    source = x if slicing is None else slicing.inputs[0]
    node = source.owner
    if not is_loop(node):
        return None
    position = node.outputs.index(source) - len(node.op.body.carries)
    if position < 0:
        return None
    head = node.op.head(position)
    is_stack = not head if slicing is None else drops_head(slicing, head)
    return (node, position) if is_stack else None


def is_loop(node: Apply | None) -> TypeGuard[Apply[Scan]]:
    return node is not None and isinstance(node.op, Scan)


def _doubled(stack: Stack) -> Stack:
    """The stack with room for as many rows again."""
    return stack + [None] * len(stack) if isinstance(stack, list) else np.concatenate([stack, np.empty_like(stack)])


def check_steps(count: int, sequences: Sequence[Sized]) -> None:
    if count < 0:
        raise ValueError(NEGATIVE.format(count))
    for sequence in sequences:
        if len(sequence) != count:
            raise ValueError(SHORT.format(len(sequence), count))


def _known_steps(inputs: Sequence[Variable]) -> int | None:
    """The number of steps, if the graph shows it and has been given sizes."""
    values = StaticValues(with_sizes=True)
    [count] = values.elements(unmentioned(inputs[0])) or [None]
    has_sizes = values.met_sizes or any(isinstance(x.type, ArrayType) and x.type.has_sizes for x in inputs)
    return count if has_sizes and count is not None and count >= 0 else None


def _as_input(inner: Variable, value: TensorLike) -> Variable:
    """`value`, as a variable that the body's `inner` can stand for. It may know more sizes."""
    if isinstance(value, Variable) and value.type.is_subtype_of(inner.type):
        return value
    return inner.type.filter_variable(value)


def _as_sequence(element: Variable, value: TensorLike) -> Variable:
    """`value`, as a variable whose rows the body's `element` can stand for."""
    if not is_tensor(element):
        return as_variable(value)
    sequence = as_tensor_variable(value)
    pattern = (sequence.broadcastable[0], *element.broadcastable)
    kind = TensorType(element.dtype, pattern, shape=(None, *element.type.shape))
    return sequence if sequence.type.is_subtype_of(kind) else kind.filter_variable(sequence)
