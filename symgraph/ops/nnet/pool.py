"""Pooling. Maxima, sums and window sizes all separate by axis, so it is a chain of one-dimensional window ops."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Sized
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import math
from symgraph.ops.alloc import ones, ones_like
from symgraph.ops.halves import rounded_once
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.windows import INVALID, WindowMax, WindowSpread, WindowSum
from symgraph.ops.scalar import floating
from symgraph.ops.shape import Shape_i, as_size, shape_padright
from symgraph.ops.static import static_elements
from symgraph.ops.ties import GradShare, shares
from symgraph.ops.type import as_tensor_variable

Size: TypeAlias = int | Tensor
Lengths: TypeAlias = Tensor | np.ndarray | Sequence[Size]  # a size for each of some axes

AVERAGES = ("average_inc_pad", "average_exc_pad")
MODES = ("max", "sum", *AVERAGES)


class Window(NamedTuple):
    """The windows along one axis, as integer scalars."""

    size: Tensor
    stride: Tensor
    pad: Tensor


def _known(size: Tensor) -> int | None:
    elements = static_elements(size)
    return elements[0] if elements else None


def _larger(a: Size, b: Size) -> Size:
    return math.maximum(a, b) if isinstance(a, Variable) or isinstance(b, Variable) else max(a, b)


def _smaller(a: Size, b: Size) -> Size:
    return math.minimum(a, b) if isinstance(a, Variable) or isinstance(b, Variable) else min(a, b)


def _ceil_div(a: Size, b: Size) -> Size:
    return -(-a // b)


class Pool:
    """`Pool(...)(x, ws, stride, pad)` pools the last `ndim` axes of `x`; see `pool_2d`."""

    ties = "whole"

    def __init__(
        self,
        ignore_border: bool = False,
        mode: str = "max",
        ndim: int = 2,
        openmp: bool | None = None,
        *,
        ties: str = "whole",
    ) -> None:
        shares(ties)
        if mode not in MODES:
            raise ValueError(f"pool: mode must be one of {', '.join(MODES)}; not {mode!r}.")
        self.ignore_border = bool(ignore_border)
        self.mode = mode
        self.ndim = ndim
        self.ties = ties

    def __call__(self, x: TensorLike, ws: Lengths, stride: Lengths | None = None, pad: Lengths | None = None) -> Tensor:
        x = as_tensor_variable(x)
        if x.ndim < self.ndim:
            raise TypeError(f"pool: {x} needs at least {self.ndim} dimensions, but has {x.ndim}.")
        windows = dict(enumerate(self.windows(ws, stride, pad), x.ndim - self.ndim))
        if self.mode == "max":
            return self.maxima(x, windows)[-1]
        return self._sums(x, windows)

    @rounded_once
    def _sums(self, x: Tensor, windows: dict[int, Window]) -> Tensor:
        """The sum or the average of each window."""
        if self.mode in AVERAGES:
            _, dtype = floating(x.dtype)
            x = math.cast(x, dtype)
        result = x
        counts = []
        for axis, window in windows.items():
            result = WindowSum(axis, self.ignore_border)(result, *window)
            if self.mode in AVERAGES:
                counts.append(self._counts(x, axis, window))
        return result / reduce(operator.mul, counts) if counts else result

    def maxima(self, x: Tensor, windows: dict[int, Window]) -> list[Tensor]:
        """`x`, then its maxima along the first of these axes, then along the next too, and so on."""
        stages = [x]
        count = ones_like(x, "int32")  # how many of the input's elements each stands for
        for axis, window in windows.items():
            top = WindowMax(axis, self.ignore_border)(x, *window)
            if shares(self.ties):
                count = WindowSum(axis, self.ignore_border)(count, x, top, *window)
            stages.append(top)
            x = top
        if shares(self.ties):
            stages[-1] = GradShare()(x, count)
        return stages

    def windows(self, ws: Lengths, stride: Lengths | None, pad: Lengths | None) -> list[Window]:
        """The size, stride and padding along each axis, as scalars."""
        sizes = self._sizes("ws", ws)
        strides = self._sizes("stride", ws if stride is None else stride)
        pads = self._sizes("pad", [0] * self.ndim if pad is None else pad)
        windows = list(map(Window, sizes, strides, pads))
        for window in windows:
            size, step, padding = map(_known, window)
            if padding and not self.ignore_border:
                raise NotImplementedError(f"pool: padding of {pad} needs ignore_border=True.")
            if size is None or step is None or padding is None:
                continue
            if not (0 <= padding < size and step > 0):
                raise ValueError("pool: " + INVALID.format(size, step, padding))
        return windows

    def _sizes(self, name: str, values: Lengths) -> list[Tensor]:
        known = static_elements(values) if isinstance(values, Variable) else values
        if known is not None and not (isinstance(known, Sized) and len(known) == self.ndim):
            raise ValueError(f"pool: {name} must have {self.ndim} sizes, not {values}.")
        return [as_size(values[k], "pool") for k in range(self.ndim)]

    def _counts(self, x: Tensor, axis: int, window: Window) -> Tensor:
        """How many elements each window along `axis` averages."""
        if self.ignore_border and (self.mode == "average_inc_pad" or _known(window.pad) == 0):
            return math.cast(window.size, x.dtype)
        counts = WindowSum(0, self.ignore_border)(ones([Shape_i(axis)(x)], x.dtype), *window)
        return shape_padright(counts, x.ndim - 1 - axis)

    @staticmethod
    def out_shape(
        imgshape: Tensor | Sequence[Size],
        ws: Lengths,
        ignore_border: bool = False,
        stride: Lengths | None = None,
        pad: Lengths | None = None,
        ndim: int = 2,
    ) -> list[Size]:
        """The shape that pooling gives. Sizes may be integers or variables."""
        shape: list[Size] = list(imgshape)
        for k in range(ndim):
            axis = k - ndim
            length = shape[axis]
            size = ws[k]
            step = size if stride is None else stride[k]
            padding = 0 if pad is None else pad[k]
            if ignore_border:
                shape[axis] = _larger((length + 2 * padding - size) // step + 1, 0)
            else:
                to_cover = _ceil_div(_larger(length - size, 0), step) + 1
                shape[axis] = _smaller(_ceil_div(length, step), to_cover)
        return shape


def _either(name: str, value: Lengths | None, old_name: str, old_value: Lengths | None) -> Lengths | None:
    if value is not None and old_value is not None:
        raise ValueError(f"pool: give {name} or its older name {old_name}, not both.")
    return old_value if value is None else value


def _geometry(
    ws: Lengths | None,
    stride: Lengths | None,
    pad: Lengths | None,
    ds: Lengths | None,
    st: Lengths | None,
    padding: Lengths | None,
) -> tuple[Lengths, Lengths | None, Lengths | None]:
    """The windows' shape, stride and padding, each under either of its names."""
    shape = _either("ws", ws, "ds", ds)
    if shape is None:
        raise ValueError("pool: give the window size, ws.")
    return shape, _either("stride", stride, "st", st), _either("pad", pad, "padding", padding)


def pool_2d(
    input: TensorLike,
    ws: Lengths | None = None,
    ignore_border: bool | None = None,
    stride: Lengths | None = None,
    pad: Lengths | None = None,
    mode: str = "max",
    ds: Lengths | None = None,
    st: Lengths | None = None,
    padding: Lengths | None = None,
    *,
    ties: str = "whole",
) -> Tensor:
    """Pool the last 2 axes over windows of shape `ws`, `stride` apart (by default `ws`).

    `mode` is "max", "sum", "average_inc_pad" or "average_exc_pad". Partial windows at the far edges are kept unless
    `ignore_border`, which `pad` requires. `ds`, `st` and `padding` are older names for `ws`, `stride` and `pad`.
    Each element that equals its window's maximum gets the "whole" gradient, or with `ties="share"` an equal share.
    """
    return Pool(bool(ignore_border), mode, ndim=2, ties=ties)(input, *_geometry(ws, stride, pad, ds, st, padding))


def pool_3d(
    input: TensorLike,
    ws: Lengths | None = None,
    ignore_border: bool | None = None,
    stride: Lengths | None = None,
    pad: Lengths | None = None,
    mode: str = "max",
    ds: Lengths | None = None,
    st: Lengths | None = None,
    padding: Lengths | None = None,
    *,
    ties: str = "whole",
) -> Tensor:
    """`pool_2d` for the last 3 axes."""
    return Pool(bool(ignore_border), mode, ndim=3, ties=ties)(input, *_geometry(ws, stride, pad, ds, st, padding))


def max_pool_2d(
    input: TensorLike,
    ds: Lengths,
    ignore_border: bool | None = None,
    st: Lengths | None = None,
    padding: Lengths | None = (0, 0),
    mode: str = "max",
    *,
    ties: str = "whole",
) -> Tensor:
    """`pool_2d` under its older name."""
    return pool_2d(input, ds, ignore_border, st, padding, mode, ties=ties)


def max_pool_2d_same_size(input: TensorLike, patch_size: Lengths, *, ties: str = "whole") -> Tensor:
    """`input` with zeros everywhere but at the maximum of each whole, non-overlapping patch."""
    x = as_tensor_variable(input)
    pool = Pool(ignore_border=True, ties=ties)
    rows, columns = pool.windows(patch_size, stride=None, pad=None)
    _, down, top = pool.maxima(x, {x.ndim - 2: rows, x.ndim - 1: columns})
    across = WindowSpread(x.ndim - 1, ignore_border=True)(top, down, top, *columns)
    return WindowSpread(x.ndim - 2, ignore_border=True)(across, x, down, *rows)
