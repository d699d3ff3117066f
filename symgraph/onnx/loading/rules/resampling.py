"""Interpolation: resizing, and sampling at given points."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, rule
from symgraph.onnx.pieces import Size, along, is_number, like, widened
from symgraph.ops.arrays.axes import moveaxis
from symgraph.ops.methods import Tensor

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: T.ceil(at - like(0.5, at)),
    "round_prefer_ceil": lambda at: T.floor(at + like(0.5, at)),
    "floor": T.floor,
    "ceil": T.ceil,
}
RADII = {"linear": 1, "cubic": 2}
HALF = np.float32(0.5)


def _real(size: Size | float) -> Tensor:
    """Coordinates are float32, as in other runtimes, so that a tie between two pixels goes the same way."""
    return T.cast(size, "float32") if isinstance(size, Tensor) else T.constant(np.float32(size), dtype="float32")


def _weight(mode: str, distance: Tensor, a: float = -0.75) -> Tensor:
    """How much a pixel counts at this distance. `a` is the coefficient of Keys's cubic."""
    d = abs(distance)
    if mode == "linear":
        return T.maximum(1 - d, 0)
    near = (like(a + 2, d) * d - like(a + 3, d)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * like(a, d)
    return T.switch(d <= 1, near, T.switch(d < 2, far, 0))


class Stretch(NamedTuple):
    """What becomes of one axis. `start` and `end` bound the region that is kept, as fractions."""

    axis: int
    length: Size
    size: Size
    scale: Tensor
    start: Tensor
    end: Tensor


@dataclass
class Resizing:
    """The attributes of Resize that apply to each axis alike."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def sources(self, s: Stretch) -> Tensor:
        """Where in the input each element of the output lies."""
        at = _real(T.arange(s.size))
        length = _real(s.length)
        size = _real(s.size)
        centred = (at + HALF) / s.scale - HALF
        match self.coordinate_transformation_mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + length / 2 * (1 - size / (s.scale * length))
            case "pytorch_half_pixel":
                return T.switch(size > 1, centred, 0)
            case "tf_half_pixel_for_nn":
                return (at + HALF) / s.scale
            case "asymmetric":
                return at / s.scale
            case "align_corners":
                return at * (length - 1) / T.maximum(size - 1, 1)
            case "tf_crop_and_resize":
                spread = s.start * (length - 1) + at * (s.end - s.start) * (length - 1) / T.maximum(size - 1, 1)
                return T.switch(size > 1, spread, HALF * (s.start + s.end) * (length - 1))
        raise ValueError(f"there is no coordinate transformation {self.coordinate_transformation_mode!r}.")

    def resized(self, x: Tensor, s: Stretch) -> Tensor:
        at = self.sources(s)
        if self.mode == "nearest":
            return _taken(x, ROUNDINGS[self.nearest_mode](at), s)
        radius = RADII[self.mode]
        narrowing = T.minimum(s.scale, 1) if self.antialias else _real(1)  # of distances, which widens the filter
        reach = T.cast(T.ceil(radius / narrowing), "int64") if self.antialias else radius
        places = T.floor(at).dimshuffle(0, "x") + _real(T.arange(1 - reach, 1 + reach))
        weights = _weight(self.mode, (places - at.dimshuffle(0, "x")) * narrowing, self.cubic_coeff_a)
        if self.exclude_outside:
            weights = T.switch((places >= 0) & (places < _real(s.length)), weights, 0)
        if self.exclude_outside or self.antialias:
            weights = weights / weights.sum(1, keepdims=True)
        if self.antialias:
            return (_taken(x, places, s) * along(like(weights, x), s.axis, x.ndim + 1)).sum(s.axis + 1)
        taps = range(2 * radius)
        return T.add(*[_taken(x, places[:, k], s) * along(like(weights[:, k], x), s.axis, x.ndim) for k in taps])


def _taken(x: Tensor, places: Tensor, s: Stretch) -> Tensor:
    return x[(*[slice(None)] * s.axis, T.clip(T.cast(places, "int64"), 0, s.length - 1))]


def _is_given(c: Call, x: Tensor | None) -> bool:
    return x is not None and c.shape(x) != (0,)


def _scaled_size(c: Call, length: Size, scale: Tensor) -> Size:
    known = c.known.value(scale)
    if known is not None and known == int(known):
        return length * int(known)
    return c.integer(T.floor(_real(length) * scale))


@rule("Resize")
def resize(
    c: Call,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **options: Any,
) -> Tensor:
    if c.opset < 11:
        assert roi is not None
        return upsample(c, x, roi, **options)
    chosen = range(x.ndim) if axes is None else c.axes(axes, x.ndim)
    return _resize(c, x, chosen, roi, scales, sizes, keep_aspect_ratio_policy, Resizing(**options))


@rule("Upsample")
def upsample(c: Call, x: Tensor, scales: Tensor | list[float], *, mode: str = "nearest") -> Tensor:
    factors = scales if isinstance(scales, Tensor) else T.constant(np.array(scales, "float32"), dtype="float32")
    how = Resizing(mode.removeprefix("bi"), "asymmetric", "floor")
    return _resize(c, x, range(x.ndim), None, factors, None, "stretch", how)


def _resize(
    c: Call,
    x: Tensor,
    axes: Sequence[int],
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
    how: Resizing,
) -> Tensor:
    lengths = [c.size(x, axis) for axis in axes]
    if scales is not None and _is_given(c, scales):
        factors = [c.setting(scales)[k] for k in range(len(axes))]
        new = [_scaled_size(c, length, factor) for length, factor in zip(lengths, factors, strict=True)]
    elif sizes is not None:
        new = c.elements(sizes)
        factors = [_real(size) / _real(length) for size, length in zip(new, lengths, strict=True)]
        if policy != "stretch":
            factors = [reduce({"not_larger": T.minimum, "not_smaller": T.maximum}[policy], factors)] * len(axes)
            new = [c.integer(T.floor(factors[0] * _real(length) + HALF)) for length in lengths]
    else:
        raise ValueError("it has neither scales nor sizes.")
    bounds = _real(c.setting(roi)) if how.crops and roi is not None else None
    result = x if how.mode == "nearest" else T.cast(x, "float64" if x.dtype == "float64" else "float32")
    stretches = []
    for k, axis in enumerate(axes):
        start, end = (_real(0), _real(1)) if bounds is None else (bounds[k], bounds[len(axes) + k])
        is_kept = _is_same(c, new[k], lengths[k]) and (not _is_given(c, scales) or c.known.value(factors[k]) == 1)
        if how.crops or not is_kept:
            stretches.append(Stretch(axis, lengths[k], new[k], factors[k], start, end))
    for stretch in reversed(stretches):  # the last axis is the slowest to gather along, so goes while there is least
        result = how.resized(result, stretch)
    for stretch in stretches if how.crops else []:
        at = how.sources(stretch)
        is_inside = along((at >= 0) & (at <= _real(stretch.length - 1)), stretch.axis, x.ndim)
        result = T.switch(is_inside, result, like(how.extrapolation_value, result))
    return T.cast(result, x.dtype)


def _is_same(c: Call, a: Size, b: Size) -> bool:
    if isinstance(a, int):
        return is_number(b, a)
    return isinstance(b, Tensor) and c.known.elements(a) == c.known.elements(b)


def _reflected(at: Tensor, low: Tensor, high: Tensor) -> Tensor:
    width = high - low
    folded = (at - low) % T.maximum(2 * width, like(1e-30, at))
    return low + T.minimum(folded, 2 * width - folded)


def _taps(at: Tensor, length: Size, mode: str, padding: str, align_corners: int) -> list[tuple[Tensor, Tensor]]:
    """The places and weights along one axis, for coordinates from -1 to 1."""
    size = like(length, at)
    margin = like(0 if align_corners else 0.5, at)
    at = (at + 1) / 2 * (size - 1 + 2 * margin) - margin

    def inside(place: Tensor) -> Tensor:
        if padding == "reflection":
            place = _reflected(place, -margin, size - 1 + margin)
        return T.clip(place, 0, size - 1)

    if mode != "cubic" and padding != "zeros":
        at = inside(at)
    if mode == "nearest":
        taps = [(T.round_half_to_even(at), like(1, at))]
    elif mode == "linear":
        taps = [(T.floor(at), 1 - (at - T.floor(at))), (T.floor(at) + 1, at - T.floor(at))]
    else:
        taps = [(T.floor(at) + k, _weight(mode, T.floor(at) + k - at)) for k in range(-1, 3)]
    if padding == "zeros":
        taps = [(place, T.switch((place >= 0) & (place < size), weight, 0)) for place, weight in taps]
    # Clipped again as integers, since a NaN could become any.
    return [(T.clip(T.cast(T.round(inside(place)), "int64"), 0, length - 1), weight) for place, weight in taps]


@rule("GridSample")
def grid_sample(
    c: Call, x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    rank = x.ndim - 2
    mode = mode.removeprefix("bi")
    points = widened(grid)
    per_axis = [
        _taps(points[..., rank - 1 - k], c.size(x, 2 + k), mode, padding_mode, align_corners) for k in range(rank)
    ]
    images = along(T.arange(c.size(x, 0)), 0, rank + 1)
    terms = []
    for corner in itertools.product(*per_axis):
        places, weights = zip(*corner, strict=True)
        terms.append(widened(x)[(images, slice(None), *places)] * T.shape_padright(T.mul(*weights)))
    return T.cast(moveaxis(T.add(*terms), -1, 1), x.dtype)
