"""Data sets: splits, shuffling and minibatches, on the host or on their way to devices."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.split_arrays import SplitArray, as_context, host_shards

__all__ = ["Dataset"]

Batch = tuple[Any, ...]


class Dataset:
    """Arrays with a row for each example, such as images and their labels.

    An array may be memory-mapped, or given as the path of a `.npy` file. Nothing is copied: a data set and its splits
    hold only row numbers, and read a batch at a time.
    """

    def __init__(self, *arrays: Any) -> None:
        self.arrays = [np.load(a, mmap_mode="r") if isinstance(a, str | os.PathLike) else np.asarray(a) for a in arrays]
        if not arrays or any(array.ndim == 0 for array in self.arrays):
            raise ValueError("A Dataset needs one or more arrays, each with a row for each example.")
        if len(set(lengths := [len(array) for array in self.arrays])) > 1:
            raise ValueError(f"A Dataset's arrays must have the same number of rows, but they have {lengths}.")
        self.rows: Any = range(lengths[0])

    def __len__(self) -> int:
        return len(self.rows)

    def _of(self, rows: Any) -> Dataset:
        part = Dataset(*self.arrays)
        part.rows = rows
        return part

    def shuffled(self, seed: Any) -> Dataset:
        """The same examples in an order that depends only on `seed`: an integer, several, or a NumPy Generator."""
        return self._of(np.random.default_rng(seed).permutation(self.rows))

    def split(self, validation: float = 0.0, test: float = 0.0) -> tuple[Dataset, Dataset, Dataset]:
        """The training, validation and test sets, in that order along the rows. The arguments are fractions."""
        if not (validation >= 0 and test >= 0 and validation + test < 1):
            raise ValueError(
                f"validation and test must be fractions that leave room for training, not {validation} and {test}."
            )
        first = round(len(self) * (1 - validation - test))
        second = first + round(len(self) * validation) if test else len(self)
        return self._of(self.rows[:first]), self._of(self.rows[first:second]), self._of(self.rows[second:])

    def batches(
        self, size: int, one_hot: bool | int = False, limit: int | None = None, to: Any = None, split: bool = True
    ) -> Iterator[Batch]:
        """One pass over the examples, as a tuple of new arrays for each batch. The last batch may be short.

        `one_hot` turns the last array's integer labels into rows of floatX: pass the number of classes, or True for
        one more than the largest label. `limit` is the most batches to give.

        `to` is a context or its name: batches then arrive as GpuArrays, each uploaded while the previous one is in use.
        With a list of them, they arrive as SplitArrays, whose rows are `split` between the contexts or else replicated.
        """
        if operator.index(size) < 1 or (limit is not None and operator.index(limit) < 0):
            raise ValueError(f"A batch's size must be positive and the limit not negative; got {size} and {limit}.")
        classes = None if one_hot is False else self._classes(one_hot)
        starts = range(0, len(self), size)[:limit]
        batches = (self._read(self.rows[start : start + size], classes, copy=to is None) for start in starts)
        if to is None:
            return batches
        if isinstance(to, list | tuple):
            contexts = [as_context(context) for context in to]
            return _one_ahead(_start_split(batch, contexts, 0 if split else None) for batch in batches)
        uploader = as_context(to).prefetcher()
        return _one_ahead(uploader.start(batch) for batch in batches)

    def _classes(self, one_hot: bool | int) -> int:
        labels = self.arrays[-1]  # of every split, so that they agree
        if labels.dtype.kind not in "iub" or labels.ndim != 1:
            raise TypeError(f"one_hot needs a vector of integer labels, not {labels.dtype} of shape {labels.shape}.")
        lowest, highest = int(labels.min(initial=0)), int(labels.max(initial=0))
        classes = highest + 1 if one_hot is True else operator.index(one_hot)
        if lowest < 0 or highest >= classes:
            raise ValueError(f"one_hot: the label {lowest or highest} is not one of {classes} classes.")
        return classes

    def _read(self, rows: Any, classes: int | None, copy: bool) -> Batch:
        if isinstance(rows, range):
            batch = [np.array(array[rows.start : rows.stop], copy=copy or None) for array in self.arrays]
        else:
            batch = [np.asarray(array[rows]) for array in self.arrays]
        if classes is not None:
            batch[-1] = (batch[-1][:, None] == np.arange(classes)).astype(config.floatX)
        return tuple(batch)


def _start_split(batch: Batch, contexts: Sequence[Any], axis: int | None) -> Callable[[], list[SplitArray]]:
    shards = zip(*(host_shards(array, len(contexts), axis) for array in batch), strict=True)
    uploads = [context.prefetcher().start(own) for context, own in zip(contexts, shards, strict=True)]
    return lambda: [SplitArray(parts, axis) for parts in zip(*(finish() for finish in uploads), strict=True)]


def _one_ahead(uploads: Iterator[Callable[[], Sequence[Any]]]) -> Iterator[Batch]:
    """Finish each upload only when the next has been started."""
    finish = next(uploads, None)
    while finish is not None:
        following = next(uploads, None)
        yield tuple(finish())
        finish = following
