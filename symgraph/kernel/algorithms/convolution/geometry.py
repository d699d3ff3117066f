"""The sizes of a convolution, before and after binding."""

from __future__ import annotations

import math
from typing import NamedTuple

from symgraph.dim import Dim
from symgraph.kernel.plan import Region

SPATIAL = 3  # the first such axis of each array in a `Sliding`


class Geometry(NamedTuple):
    """The sizes of a convolution. `channels` and `filters` count those of one group."""

    batch: Dim
    groups: int
    channels: Dim
    filters: Dim
    image: tuple[Dim, ...]
    window: tuple[Dim, ...]
    out: tuple[Dim, ...]
    padding: tuple[tuple[Dim, Dim], ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    flip: bool

    @property
    def padded(self) -> tuple[Dim, ...]:
        return tuple(size + before + after for size, (before, after) in zip(self.image, self.padding, strict=True))


class Sliding(NamedTuple):
    """The three arrays of a correlation with no padding, of which any one may be the result:

    out[n, g, f, *o] is the sum over c and k of images[n, g, c, *(o * stride + k * dilation)] * filters[g, f, c, *k]
    """

    images: Region
    filters: Region
    out: Region
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def batch(self) -> int:
        return self.out.shape[0]

    @property
    def groups(self) -> int:
        return int(self.filters.shape[0])

    @property
    def filter_count(self) -> int:
        """In one group."""
        return self.filters.shape[1]

    @property
    def channels(self) -> int:
        """In one group."""
        return self.filters.shape[2]

    @property
    def window(self) -> tuple[int, ...]:
        return self.filters.shape[SPATIAL:]

    @property
    def pixels(self) -> tuple[int, ...]:
        """The shape of each map of `out`."""
        return self.out.shape[SPATIAL:]

    @property
    def pixel_steps(self) -> list[int]:
        """How far the window moves through `images` from one pixel of `out` to the next, along each axis."""
        return [step * stride for step, stride in zip(self.images.strides[SPATIAL:], self.stride, strict=True)]

    @property
    def tap_steps(self) -> list[int]:
        """Likewise from one tap of the window to the next."""
        return [step * spread for step, spread in zip(self.images.strides[SPATIAL:], self.dilation, strict=True)]

    @property
    def is_empty(self) -> bool:
        return math.prod(self.out.shape) * self.channels == 0
