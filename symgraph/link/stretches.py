"""Run a loop that may stop early in stretches of growing length, so that it pays only for the steps that it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgraph.device.base import Device, Results
from symgraph.device.gpu.array import GpuArray
from symgraph.errors import node_error
from symgraph.graph.basic import Apply, Variable
from symgraph.link.partition import STRETCH_BYTES, Segment
from symgraph.link.thunks import NativeThunk, PythonThunk
from symgraph.ops.scan.op import Scan, check_steps
from symgraph.ops.type import TensorType

FIRST_STEPS = 1024  # at most. Until a stretch has run, the size of a stack's row is only guessed.

Array: TypeAlias = np.ndarray | GpuArray


def _tensor_type(variable: Variable) -> TensorType:
    assert isinstance(variable.type, TensorType), "a loop that lowers has only tensors"
    return variable.type


def any_length(sequence: Variable) -> Variable:
    kind = _tensor_type(sequence)
    return kind.clone(broadcastable=(False, *kind.broadcastable[1:]), shape=(None, *kind.shape[1:])).make_variable()


def _stretch(node: Apply[Scan], device: Device) -> Segment:
    """The loop alone, on new variables. It can go on from its own final states, and also says whether it stopped."""
    body = node.op.body
    assert body.stop is not None
    op = node.op.but(body=body._replace(stacked=(*body.stacked, body.stop)), last=(*node.op.last, len(body.stacked)))
    given = body.split_inputs(node.inputs[1:])
    inputs = [
        _tensor_type(node.inputs[0]).make_variable(),
        *(final.clone() for final in body.split_outputs(node.outputs).updates),
        *map(any_length, given.elements),
        *(x.type.make_variable() for x in given.constants),
    ]
    stopped = _tensor_type(node.outputs[0]).clone("bool", (False,)).make_variable()
    stretch = Apply(op, inputs, [*(out.clone() for out in node.outputs), stopped])
    stretch.line = node.line
    return Segment(device, [stretch], inputs, stretch.outputs)


class StretchThunk(PythonThunk):
    """Runs a Scan whose stacks have a row for each step taken. `native` runs one stretch of it on the device."""

    def __init__(
        self, node: Apply[Scan], inputs: Sequence[Variable], device: Device, link: Callable[[Segment], NativeThunk]
    ) -> None:
        super().__init__(node, inputs)
        self.loop = node
        self.native = link(_stretch(node, device))
        op = node.op
        self._whole = [len(op.body.carries) + k for k in range(len(op.body.stacked)) if k not in op.last]

    def __call__(self, arrays: Sequence[Any]) -> Results:
        node = self.loop
        steps, *given = [arrays[k] for k in self._positions]
        starts, sequences, constants = node.op.body.split_inputs(given)
        limit = int(steps)
        try:
            check_steps(limit, sequences)
        except ValueError as error:
            raise node_error(ValueError, node, str(error)) from None
        # A constant arrives on the host, whatever the device.
        states = [out.type.filter(start) for out, start in zip(node.outputs, starts, strict=False)]
        guess = sum(getattr(x, "nbytes", 0) for x in (*states, *constants)) + sum(map(_row_bytes, sequences))
        length = min(FIRST_STEPS, max(1, STRETCH_BYTES // guess))
        taken = 0
        parts: list[list[Array]] = []  # for each stretch, its rows of each whole stack
        while True:
            first = taken
            end = min(first + length, limit)
            rows = [x[first:end] for x in sequences]
            *results, stopped = self.native([np.array(end - first, steps.dtype), *states, *rows, *constants])
            states = results[: len(states)]
            taken = int(states[0])
            parts.append([results[k][: taken - first] for k in self._whole])
            if taken < end or taken == limit or stopped.item():
                break
            length = max(taken, STRETCH_BYTES // max(1, sum(map(_row_bytes, parts[0]))))
        for k, pieces in zip(self._whole, zip(*parts, strict=True), strict=True):
            results[k] = _joined(pieces, taken)
        return results


def _row_bytes(stack: Array) -> int:
    return stack.nbytes // max(1, len(stack))


def _joined(pieces: Sequence[Array], rows: int) -> Array:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if not isinstance(first, GpuArray):
        return np.concatenate(pieces)
    whole = GpuArray.empty(first.context, (rows, *first.shape[1:]), first.dtype)
    start = 0
    for piece in pieces:
        whole[start : start + len(piece)] = piece
        start += len(piece)
    return whole
