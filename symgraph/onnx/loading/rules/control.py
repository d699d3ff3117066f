"""Branches and loops."""

from __future__ import annotations

from onnx import GraphProto

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, NotKnown, rule
from symgraph.onnx.loading.loops import Step, repeat
from symgraph.onnx.pieces import Size, larger, scalar
from symgraph.onnx.sizes import free_size
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.arrays.axes import moveaxis
from symgraph.ops.ifelse import ifelse
from symgraph.ops.methods import Tensor

ENDLESS = 2**62  # the steps of a loop that only its condition ends


@rule("If")
def branch(c: Call, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto) -> list[Tensor]:
    known = c.known.value(condition)
    if known is not None:
        return c.subgraph(then_branch if known.item() else else_branch, [])
    pairs = list(zip(c.subgraph(then_branch, []), c.subgraph(else_branch, []), strict=True))
    if any(a.ndim != b.ndim for a, b in pairs):
        raise NotKnown("its branches differ in rank, so its condition must be known as it is loaded.", condition)
    first, second = [], []
    for a, b in pairs:
        pattern = [one and other for one, other in zip(a.broadcastable, b.broadcastable, strict=True)]
        first.append(T.patternbroadcast(a, pattern))
        second.append(T.patternbroadcast(b, pattern))
    results = [T.as_tensor_variable(x) for x in ifelse(scalar(condition), first, second)]
    for result, (a, b) in zip(results, pairs, strict=True):
        c.known.declare(result, [m if m == n else free_size() for m, n in zip(c.shape(a), c.shape(b), strict=True)])
    return results


@rule("Loop")
def loop(
    c: Call, most: Tensor | None = None, condition: Tensor | None = None, *starts: Tensor, body: GraphProto
) -> list[Tensor]:
    def step(number: Tensor, states: list[Tensor], _: list[Tensor]) -> Step:
        goes_on, *values = c.subgraph(body, [number, T.constant(True, dtype="bool"), *states])
        known = c.known.value(goes_on)
        is_counted = most is not None and (condition is None or (known is not None and known.item()))
        return Step(values[: len(starts)], values[len(starts) :], None if is_counted else ~scalar(goes_on))

    count: Size = ENDLESS if most is None else larger(c.integer(most), 0)
    if condition is not None:
        count = c.integer(T.switch(scalar(condition), T.cast(count, "int64"), 0))
    finals, stacks = repeat(c, step, count, starts)
    return finals + stacks


@rule("Scan")
def scan(
    c: Call,
    *inputs: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    directions: list[int] | None = None,
) -> list[Tensor]:
    if c.opset < 9:
        raise UnsupportedError("the Scan of opset 8, which has a batch axis, is not supported.")
    starts = inputs[:-num_scan_inputs]
    sequences = list(inputs[-num_scan_inputs:])
    for k, axis in enumerate(scan_input_axes or []):
        sequences[k] = moveaxis(sequences[k], axis, 0)
    for k, is_backward in enumerate(scan_input_directions or []):
        sequences[k] = sequences[k][::-1] if is_backward else sequences[k]

    def step(_: Tensor, states: list[Tensor], elements: list[Tensor]) -> Step:
        values = c.subgraph(body, states + elements)
        return Step(values[: len(starts)], values[len(starts) :])

    finals, stacks = repeat(c, step, c.size(sequences[0], 0), starts, sequences)
    for k, is_backward in enumerate(scan_output_directions or []):
        stacks[k] = stacks[k][::-1] if is_backward else stacks[k]
    for k, axis in enumerate(scan_output_axes or []):
        stacks[k] = moveaxis(stacks[k], 0, axis)
    return finals + stacks
