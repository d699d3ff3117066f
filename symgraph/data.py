"""Data sets: splits, shuffling and minibatches, on the host or on their way to devices."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.dtype import DTYPES
from symgraph.split_arrays import SplitArray, as_context, host_shards

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Dataset"]

Batch: TypeAlias = tuple[Any, ...]  # of NumPy arrays, GpuArrays or SplitArrays, as `to` says
HostBatch: TypeAlias = tuple[np.ndarray, ...]
RowNumbers: TypeAlias = range | np.ndarray
Destination: TypeAlias = GpuContext | str | None  # a context or its name


class Dataset:
    """Arrays with a row for each example, such as images and their labels.

    An array may be memory-mapped, or given as the path of a `.npy` file. Nothing is copied: a data set and its splits
    hold only row numbers, and read a batch at a time.
    """

    def __init__(self, *arrays: ArrayLike | os.PathLike[str]) -> None:
        self.arrays = [_opened(array) for array in arrays]
        if not arrays or any(array.ndim == 0 for array in self.arrays):
            raise ValueError("A Dataset needs one or more arrays, each with a row for each example.")
        lengths = [len(array) for array in self.arrays]
        if len(set(lengths)) > 1:
            raise ValueError(f"A Dataset's arrays must have the same number of rows, but they have {lengths}.")
        self.rows: RowNumbers = range(lengths[0])

    def __len__(self) -> int:
        return len(self.rows)

    def _of(self, rows: RowNumbers) -> Dataset:
        part = Dataset(*self.arrays)
        part.rows = rows
        return part

    def shuffled(self, seed: int | Sequence[int] | np.random.Generator) -> Dataset:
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
        self,
        size: int,
        one_hot: bool | int = False,
        limit: int | None = None,
        to: Destination | list[Destination] | tuple[Destination, ...] = None,
        split: bool = True,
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
            axis = 0 if split else None
            return _one_ahead(_start_split(batch, contexts, axis) for batch in batches)
        uploader = as_context(to).prefetcher()
        return _one_ahead(uploader.start(batch) for batch in batches)

    def _classes(self, one_hot: bool | int) -> int:
        labels = self.arrays[-1]  # of every split, so that they agree
        element = DTYPES.get(labels.dtype.name)
        if element is None or not element.is_discrete or labels.ndim != 1:
            raise TypeError(f"one_hot needs a vector of integer labels, not {labels.dtype} of shape {labels.shape}.")
        lowest = int(labels.min(initial=0))
        highest = int(labels.max(initial=0))
        classes = highest + 1 if one_hot is True else operator.index(one_hot)
        if lowest < 0 or highest >= classes:
            wrong = lowest if lowest < 0 else highest
            raise ValueError(f"one_hot: the label {wrong} is not one of {classes} classes.")
        return classes

    def _read(self, rows: RowNumbers, classes: int | None, copy: bool) -> HostBatch:
        if isinstance(rows, range):
            convert = np.array if copy else np.asarray
            batch = [convert(array[rows.start : rows.stop]) for array in self.arrays]
        else:
            batch = [np.asarray(array[rows]) for array in self.arrays]
        if classes is not None:
            batch[-1] = (batch[-1][:, None] == np.arange(classes)).astype(config.floatX)
        return tuple(batch)


def _opened(array: ArrayLike | os.PathLike[str]) -> np.ndarray:
    if isinstance(array, str | os.PathLike):
        mapped: np.ndarray = np.load(array, mmap_mode="r")
        return mapped
    return np.asarray(array)


def _start_split(batch: HostBatch, contexts: Sequence[GpuContext], axis: int | None) -> Callable[[], list[SplitArray]]:
    """Begin to upload each context's shards of a batch. The result gives the arrays."""
    by_array = [host_shards(array, len(contexts), axis) for array in batch]
    by_context = zip(*by_array, strict=True)
    uploads = [context.prefetcher().start(shards) for context, shards in zip(contexts, by_context, strict=True)]

    def finish() -> list[SplitArray]:
        arrived = [upload() for upload in uploads]
        return [SplitArray(shards, axis) for shards in zip(*arrived, strict=True)]

    return finish


def _one_ahead(uploads: Iterator[Callable[[], Sequence[GpuArray | SplitArray]]]) -> Iterator[Batch]:
    """Finish each upload only when the next has been started."""
    finish = next(uploads, None)
    while finish is not None:
        following = next(uploads, None)
        yield tuple(finish())
        finish = following
