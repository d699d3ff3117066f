"""Run a loop whose sizes differ from step to step, such as one that reads `cache[:, :t + 1]`.

One step is a segment that updates the states and the stacks where they lie. The integers that decide its sizes are in
a small array on the host, the *cursor*, which each step also moves on. So a step is bound like any call with new sizes,
and the device goes from one step to the next by itself for as long as they stay in one size class.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.device.base import Device, Results
from symgraph.device.cpu.device import CPU
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.dim import Dim, Dims, Sym
from symgraph.dtype import INT64
from symgraph.errors import node_error
from symgraph.graph.basic import Apply, Variable
from symgraph.kernel.expr import Expr, const, index
from symgraph.kernel.plan import Cursor
from symgraph.kernel.view import Buffer, View, own_axes
from symgraph.link.code import Code, Options, Passes
from symgraph.link.lower import GraphLowering
from symgraph.link.partition import Segment
from symgraph.link.stretches import Array, any_length
from symgraph.link.thunks import NativeThunk, PythonThunk
from symgraph.ops.scan.lowering import reshaped
from symgraph.ops.scan.op import Scan, check_steps
from symgraph.ops.type import TensorType

MOST_AT_ONCE = 4096  # steps, between which Python notices Ctrl-C
FIRST_ROOM = 16  # rows of a stack that grows
FIRST_BYTES = 2**16  # or as many as fill this
UNEVEN = "an output has shape {} at one step, {} at another."

_ROW, _LEFT, _STOPPED = range(len(Cursor._fields))


def stepping_device(node: Apply[Scan]) -> Device | None:
    """The device that takes a loop's steps; None if its sizes are steady, or if the loop is beyond kernels."""
    device = node.outputs[0].type.device or CPU
    assert isinstance(device, Device)
    return device if node.op.goes_step_by_step(node, device.target()) else None


def _any_shape(stack: Variable) -> Variable:
    """A stack is made only once its rows' shape is known, so no check may need it before then."""
    kind = stack.type
    assert isinstance(kind, TensorType)
    return kind.clone(broadcastable=(False,) * kind.ndim, shape=(None,) * kind.ndim).make_variable()


class _Step:
    """The code of one step. Its inputs are the cursor, the states, the stacks, the sequences and the constants."""

    def __init__(self, node: Apply[Scan], device: Device, options: Options) -> None:
        op = self.op = node.op
        assert op.varying is not None
        body = self.body = op.varying.body
        given = body.split_inputs(node.inputs[1:])
        finals, stacks, _ = body.split_outputs(node.outputs)
        # A stack that keeps only a state's last value is that state.
        self.kept = [k for k, x in enumerate(body.stacked) if k not in op.last or x not in body.updates]
        self.controls = [x for x in (*body.carries, *body.elements) if x in op.varying.sizes]

        cursor = TensorType(INT64, (False,)).make_variable()
        written = [cursor, *[x.clone() for x in finals], *[_any_shape(stacks[k]) for k in self.kept]]
        sequences = list(map(any_length, given.elements))
        constants = [x.type.make_variable() for x in given.constants]
        segment = Segment(device, [node], [*written, *sequences, *constants], [x.clone() for x in written])

        ctx = self.ctx = GraphLowering(device.target(), segment.inputs)
        ctx.node = node
        for buffer in ctx.inputs[: len(written)]:
            buffer.make_dense()
        self.place = ctx.sizes(cursor, len(Cursor._fields) + len(self.controls))
        self.row_shapes: list[Dims] = []
        self._lower([ctx.views[x] for x in written], [ctx.views[x] for x in sequences], constants)

        overwrites = {Buffer(old.dtype, old.shape, "output"): old for old in ctx.inputs[: len(written)]}
        wanted = list(overwrites.values())
        passes = Passes(ctx.facts, ctx.target, options)
        steps = passes.order(passes.simplify(ctx.steps, wanted, 0), wanted)
        self.code = Code(segment, device, ctx.target, steps, ctx.facts, ctx.inputs, list(overwrites), overwrites, {})

    def _lower(self, written: Sequence[View], sequences: Sequence[View], constants: Sequence[Variable]) -> None:
        ctx = self.ctx
        body = self.body
        cursor, *rest = written
        states = rest[: len(body.carries)]
        row = self.place[_ROW]
        views: list[View | Variable] = [*states, *[sequence.pick(0, row) for sequence in sequences], *constants]
        sizes = dict(zip(self.controls, self.place[len(Cursor._fields) :], strict=True))

        carried: list[tuple[View, View]] = []
        with ctx.loop(1, carried=carried):
            step = body.split_outputs(ctx.inline(body.inputs, body.outputs, views, sizes))
            for carry, state, update in zip(body.carries, states, step.updates, strict=True):
                for old, new in zip(state.shape, update.shape, strict=True):
                    ctx.same(old, new, reshaped(carry), state.shape, update.shape)
                carried.append((state, update))
            self.row_shapes = [step.stacked[k].shape for k in self.kept]
            self.row_dtypes = [step.stacked[k].dtype for k in self.kept]
            self.early_checks = list(ctx.facts.checks.values())
            for k, stack in zip(self.kept, rest[len(states) :], strict=True):
                value = step.stacked[k]
                for old, new in zip(stack.shape[1:], value.shape, strict=True):
                    ctx.require(dim.equal(old, new), UNEVEN, stack.shape[1:], value.shape)
                target = stack.pick(0, 0 if k in self.op.last else row)
                ctx.assign(target.reindex(value.shape, own_axes(value.shape)), value)

            following = row + (-1 if self.op.reverse else 1)
            moved: list[Expr] = [index(following), index(self.place[_LEFT] - 1)]
            moved.append(const(0, INT64) if step.stop is None else step.stop[()].cast(INT64))
            for control in self.controls:
                if control in body.carries:
                    source = step.updates[body.carries.index(control)]
                else:
                    sequence = sequences[body.elements.index(control)]
                    source = sequence.pick(0, dim.maximum(dim.minimum(following, sequence.shape[0] - 1), 0))
                moved.append(source[(0,) * source.ndim].cast(INT64))
            with ctx.kernel(()) as kernel:
                for position, number in enumerate(moved):
                    kernel.store(cursor, position, number)


class _StepThunk(NativeThunk):
    """Takes one or more steps at a call."""

    def __init__(self, code: Code, place: Sequence[Dim]) -> None:
        super().__init__(code)
        atoms = self.planner.atoms
        whole = place[0].args[0] if isinstance(place[0], Sym) else None
        moving = {k for k, atom in enumerate(atoms) if atom.op != "size" and whole in dim.postorder(atom, ())}
        self.varying |= moving
        self.patience = 0
        if all(atoms[k] in place for k in moving):  # no size takes Python to work out
            self.cursor = {atom: position for position, atom in enumerate(place)}


class SteppingThunk(PythonThunk):
    """Runs a Scan of which `stepping_device` names the device. `native` takes its steps."""

    def __init__(self, node: Apply[Scan], inputs: Sequence[Variable], device: Device, options: Options) -> None:
        super().__init__(node, inputs)
        self.loop = node
        self._device = device
        self._step = step = _Step(node, device, options)
        self.native = _StepThunk(step.code, step.place)
        self._row_shapes = dim.evaluator(step.row_shapes, step.early_checks)

    def _zeros(self, shape: Sequence[int], dtype: str) -> Array:
        if isinstance(self._device, GpuContext):
            array = GpuArray.empty(self._device, shape, dtype)
            array[...] = 0
            return array
        return np.zeros(shape, dtype)

    def _longer(self, stack: Array, rows: int) -> Array:
        longer = self._zeros((rows, *stack.shape[1:]), stack.dtype.name)
        longer[: len(stack)] = stack
        return longer

    def __call__(self, arrays: Sequence[Any]) -> Results:
        node = self.loop
        op = node.op
        step = self._step
        body = step.body
        steps, *given = [arrays[k] for k in self._positions]
        starts, sequences, constants = body.split_inputs(given)
        limit = int(steps)
        if limit <= 0:
            return super().__call__(arrays)
        try:
            check_steps(limit, sequences)
        except ValueError as error:
            raise node_error(ValueError, node, str(error)) from None

        # A constant arrives on the host, whatever the device.
        states = [out.type.filter(start).copy(order="C") for out, start in zip(node.outputs, starts, strict=False)]
        row = limit - 1 if op.reverse else 0
        firsts = dict(zip(body.inputs, [*starts, *[x[row] for x in sequences]], strict=False))
        cursor = np.array([*Cursor(row, 1, 0), *[firsts[x].item() for x in step.controls]], INT64)
        shapes = self._row_shapes([cursor, *states, *[None] * len(step.kept), *sequences, *constants])
        row_bytes = sum(math.prod(shape) * dtype.size for shape, dtype in zip(shapes, step.row_dtypes, strict=True))
        room = min(limit, max(FIRST_ROOM, FIRST_BYTES // max(row_bytes, 1))) if op.trimmed else limit
        stacks = []
        for k, shape, dtype in zip(step.kept, shapes, step.row_dtypes, strict=True):
            stacks.append(self._zeros((1 if k in op.last else room, *shape), dtype))

        taken = 0
        while taken < limit and not cursor[_STOPPED]:
            if taken == room:
                room = min(2 * room, limit)
                stacks = [x if k in op.last else self._longer(x, room) for k, x in zip(step.kept, stacks, strict=True)]
            cursor[_LEFT] = min(room - taken, MOST_AT_ONCE)
            cursor, *_ = self.native([cursor, *states, *stacks, *sequences, *constants])
            taken = abs(int(cursor[_ROW]) - row)

        by_position = dict(zip(step.kept, stacks, strict=True))
        results: Results = list(states)
        for k, value in enumerate(body.stacked):
            stack = by_position[k] if k in by_position else states[body.updates.index(value)][None]
            results.append(stack[:taken] if op.trimmed else stack)
        return results
