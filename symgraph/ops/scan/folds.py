"""Shorthands for common kinds of `scan`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.scan.interface import as_list, scan
from symgraph.ops.shape import Assert
from symgraph.ops.type import as_tensor_variable

Function = Callable[..., Any]


def map(
    fn: Function,
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """A `scan` in which no output is fed back."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, mode, name)


def reduce(
    fn: Function,
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """A `scan` that gives only the last step's outputs."""
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, None, -1, go_backwards, mode, name)
    return [out[-1] for out in outputs] if isinstance(outputs, list) else outputs[-1], updates


def foldl(
    fn: Function, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: Any = None
) -> Any:
    """`reduce`, from the first element to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, mode, name)


def foldr(
    fn: Function, sequences: Any, outputs_info: Any, non_sequences: Any = None, mode: Any = None, name: Any = None
) -> Any:
    """`reduce`, from the last element to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, mode, name)


def scan_checkpoints(
    fn: Function,
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str = "checkpointscan_fn",
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> Any:
    """A `scan` that keeps only every Nth step and the last. Its gradient computes the steps between them again.

    It takes no taps and no `until`. Unless `padding`, the number of steps must be a multiple of N.
    """
    every, states = operator.index(save_every_N), as_list(outputs_info)
    if every < 1 or any(isinstance(entry, Mapping) and "taps" in entry for entry in (*as_list(sequences), *states)):
        raise ValueError(f"scan_checkpoints: it takes no taps, and save_every_N must be positive; it is {every}.")
    rows = [as_tensor_variable(x["input"] if isinstance(x, Mapping) else x) for x in as_list(sequences)]
    states = [x.get("initial") if isinstance(x, Mapping) else x for x in states]
    if n_steps is None and not rows:
        raise ValueError("scan_checkpoints: give n_steps, or a sequence to loop over.")
    steps = math.cast(rows[0].shape[0] if n_steps is None else n_steps, "int64")
    if conditions := [math.eq(x.shape[0], steps) for x in rows] + [math.eq(steps % every, 0)] * (not padding):
        message = "each sequence needs a row for each step, and without padding save_every_N must divide their number."
        steps = Assert(message, ValueError)(steps, *conditions)

    def block(first: Any, *previous: Any) -> Any:
        """The last block may be short. Its length varies, so Python drives the blocks, but not their steps."""
        count, given = math.minimum(steps - first, every) if padding else every, iter(previous)
        initial = [None if state is None else next(given) for state in states]
        parts = [x[first + arange(count)] for x in rows]
        outputs, updates = scan(fn, parts, initial, non_sequences, count, name=f"{name}_inner", return_list=True)
        return [out[-1] for out in outputs or ()], updates

    return scan(block, arange(0, steps, every), states, name=f"{name}_outer")
