"""Convolution and its two gradients with NumPy, a tap of the window at a time. The kernels are tested against these."""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from symgraph import dim
from symgraph.kernel.algorithms.convolution.geometry import Geometry


class Tap(NamedTuple):
    """One place of the window."""

    weights: tuple[EllipsisType | int, ...]  # its index in the filters
    pixels: tuple[EllipsisType | slice, ...]  # the index of the padded pixels that it multiplies


class Convolution:
    """A convolution whose sizes are all known. `channels` and `filters` count those of one group."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.groups = geometry.groups
        self.batch, self.channels, self.filters = dim.ints([geometry.batch, geometry.channels, geometry.filters])
        self.image = dim.ints(geometry.image)
        self.window = dim.ints(geometry.window)
        self.out = dim.ints(geometry.out)
        self.padding = [dim.ints(pair) for pair in geometry.padding]

    def forward(self, images: np.ndarray, filters: np.ndarray) -> np.ndarray:
        padded = self._padded_groups(images)
        weights = self._filter_groups(filters)
        total = np.zeros((self.batch, self.groups, self.filters, *self.out), images.dtype)
        for tap in self._taps():
            total += np.einsum("gfc,bgc...->bgf...", weights[tap.weights], padded[tap.pixels])
        return total.reshape(self.batch, self.groups * self.filters, *self.out)

    def filter_gradient(self, images: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        result = np.zeros((self.groups * self.filters, self.channels, *self.window), images.dtype)
        weights = self._filter_groups(result)
        padded = self._padded_groups(images)
        count = math.prod(self.out)
        rows = gradient.reshape(self.batch, self.groups, self.filters, count)
        for tap in self._taps():
            pixels = padded[tap.pixels].reshape(self.batch, self.groups, self.channels, count)
            weights[tap.weights] = np.einsum("bgfp,bgcp->gfc", rows, pixels)
        return result

    def image_gradient(self, filters: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.batch, self.groups, self.channels, *dim.ints(self.geometry.padded)), filters.dtype)
        weights = self._filter_groups(filters)
        rows = gradient.reshape(self.batch, self.groups, self.filters, *self.out)
        for tap in self._taps():
            padded[tap.pixels] += np.einsum("gfc,bgf...->bgc...", weights[tap.weights], rows)
        inside = [slice(before, before + size) for (before, _), size in zip(self.padding, self.image, strict=True)]
        return padded[:, :, :, *inside].reshape(self.batch, self.groups * self.channels, *self.image)

    def _taps(self) -> Iterator[Tap]:
        for place in np.ndindex(*self.window):
            pixels = [self._pixels(axis, at) for axis, at in enumerate(place)]
            yield Tap(weights=(..., *place), pixels=(..., *pixels))

    def _pixels(self, axis: int, at: int) -> slice:
        if self.geometry.flip:
            at = self.window[axis] - 1 - at
        start = at * self.geometry.dilation[axis]
        stride = self.geometry.stride[axis]
        return slice(start, start + self.out[axis] * stride, stride)

    def _padded_groups(self, images: np.ndarray) -> np.ndarray:
        grouped = images.reshape(self.batch, self.groups, self.channels, *self.image)
        return np.pad(grouped, [(0, 0), (0, 0), (0, 0), *self.padding])

    def _filter_groups(self, filters: np.ndarray) -> np.ndarray:
        return filters.reshape(self.groups, self.filters, self.channels, *self.window)
