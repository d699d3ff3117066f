"""A table in memory, as a Python callable. The descriptor's layout is in entry.ll."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgraph.device.cpu.runtime import runtime

_LAYOUTS, _TRUST = 10, 12  # words of the descriptor, which has 13


class Loaded:
    """`words[start:]` is the descriptor. `alive` is whatever else the words point to; `fail` raises a failed check."""

    def __init__(
        self, words: array.array[int], start: int, alive: Any, fail: Callable[..., None], sources: Callable[[], Any]
    ) -> None:
        self._words, self._start, self._alive, self._fail, self.sources = words, start, alive, fail, sources
        self.run = runtime().entry(words.buffer_info()[0] + 8 * start, fail, (words, alive))

    def __call__(self, arrays: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        return self.run(*arrays, *slots)

    def shortcut(self, arrays: Sequence[Any]) -> Callable[..., Any] | None:
        if any(type(a) is not np.ndarray for a in arrays):
            return None
        layouts = [array.array("q", [id(a.dtype), a.ndim, *a.shape, *a.strides]) for a in arrays]
        pointers = array.array("q", [layout.buffer_info()[0] for layout in layouts])
        descriptor = self._words[self._start : self._start + _TRUST + 1]
        descriptor[_LAYOUTS], descriptor[_TRUST] = pointers.buffer_info()[0], False
        alive = descriptor, self._words, self._alive, layouts, pointers, [a.dtype for a in arrays]
        return runtime().entry(descriptor.buffer_info()[0], self._fail, alive)
