"""Shorthands for common kinds of `scan`."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.listed import as_list
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.scan.interface import Entries, Entry, OrderedUpdates, ScanResult, StepFunction, scan
from symgraph.ops.shape import Assert
from symgraph.ops.type import as_tensor_variable


def map(
    fn: StepFunction,
    sequences: Entries,
    non_sequences: TensorLike | None = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: object = None,
    name: str | None = None,
) -> ScanResult:
    """A `scan` in which no output is fed back."""
    return scan(
        fn,
        sequences,
        non_sequences=non_sequences,
        truncate_gradient=truncate_gradient,
        go_backwards=go_backwards,
        mode=mode,
        name=name,
    )


def reduce(
    fn: StepFunction,
    sequences: Entries,
    outputs_info: Entries,
    non_sequences: TensorLike | None = None,
    go_backwards: bool = False,
    mode: object = None,
    name: str | None = None,
) -> ScanResult:
    """A `scan` that gives only the last step's outputs."""
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, go_backwards=go_backwards, mode=mode, name=name)
    if isinstance(outputs, list):
        return [out[-1] for out in outputs], updates
    return outputs[-1], updates


def foldl(
    fn: StepFunction,
    sequences: Entries,
    outputs_info: Entries,
    non_sequences: TensorLike | None = None,
    mode: object = None,
    name: str | None = None,
) -> ScanResult:
    """`reduce`, from the first element to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, mode=mode, name=name)


def foldr(
    fn: StepFunction,
    sequences: Entries,
    outputs_info: Entries,
    non_sequences: TensorLike | None = None,
    mode: object = None,
    name: str | None = None,
) -> ScanResult:
    """`reduce`, from the last element to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, go_backwards=True, mode=mode, name=name)


def scan_checkpoints(
    fn: StepFunction,
    sequences: Entries = None,
    outputs_info: Entries = None,
    non_sequences: TensorLike | None = None,
    name: str = "checkpointscan_fn",
    n_steps: TensorLike | None = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> ScanResult:
    """A `scan` that keeps only every Nth step and the last. Its gradient computes the steps between them again.

    It takes no taps and no `until`. Unless `padding`, the number of steps must be a multiple of N.
    """
    every = operator.index(save_every_N)
    sequence_entries: list[Entry] = as_list(sequences)
    state_entries: list[Entry] = as_list(outputs_info)
    has_taps = any(isinstance(entry, Mapping) and "taps" in entry for entry in (*sequence_entries, *state_entries))
    if every < 1 or has_taps:
        raise ValueError(f"scan_checkpoints: it takes no taps, and save_every_N must be positive; it is {every}.")
    rows = [_whole_sequence(entry) for entry in sequence_entries]
    states = [entry.get("initial") if isinstance(entry, Mapping) else entry for entry in state_entries]
    steps = _checked_steps(n_steps, rows, multiple_of=None if padding else every)

    def block(first: Tensor, *previous: Tensor) -> tuple[Tensors, OrderedUpdates]:
        """The last block may be short. Its length varies, so Python drives the blocks, but not their steps."""
        count = math.minimum(steps - first, every) if padding else every
        given = iter(previous)
        initial = [None if state is None else next(given) for state in states]
        parts = [x[first + arange(count)] for x in rows]
        outputs, updates = scan(fn, parts, initial, non_sequences, count, name=f"{name}_inner", return_list=True)
        return [out[-1] for out in outputs or ()], updates

    return scan(block, arange(0, steps, every), states, name=f"{name}_outer")


def _whole_sequence(entry: Entry) -> Tensor:
    value = entry["input"] if isinstance(entry, Mapping) else entry
    if value is None:
        raise TypeError("scan_checkpoints: a sequence cannot be None.")
    return as_tensor_variable(value)


def _checked_steps(n_steps: TensorLike | None, sequences: Tensors, multiple_of: int | None) -> Tensor:
    if n_steps is None and not sequences:
        raise ValueError("scan_checkpoints: give n_steps, or a sequence to loop over.")
    steps = math.cast(sequences[0].shape[0] if n_steps is None else n_steps, "int64")
    conditions = [math.eq(x.shape[0], steps) for x in sequences]
    if multiple_of is not None:
        conditions.append(math.eq(steps % multiple_of, 0))
    if not conditions:
        return steps
    message = "each sequence needs a row for each step, and without padding save_every_N must divide their number."
    return Assert(message, ValueError)(steps, *conditions)
