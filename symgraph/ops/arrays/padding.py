"""`pad`, in all of NumPy's modes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from symgraph.ops.alloc import alloc, arange
from symgraph.ops.arrays.arguments import along, as_array, floating, in_dtype, need_choice, sizes
from symgraph.ops.arrays.quantiles import median
from symgraph.ops.checks import bad
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.indexing import cut, set_subtensor, take
from symgraph.ops.join import join
from symgraph.ops.math import cast, clip, floor, maximum, minimum, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import Assert, as_size, patternbroadcast
from symgraph.ops.type import as_tensor_variable

Pair = tuple[Tensor, Tensor]  # before an axis, and after it

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": Tensor.max,
    "minimum": Tensor.min,
    "mean": Tensor.mean,
    "median": median,
}
_MODES = ["constant", "edge", "wrap", "symmetric", "reflect", "linear_ramp", *_STATISTICS, "empty"]


def pad(
    x: TensorLike,
    pad_width: TensorLike | Mapping[int, TensorLike],
    mode: str = "constant",
    constant_values: TensorLike = 0,
    *,
    end_values: TensorLike = 0,
    stat_length: TensorLike | None = None,
    reflect_type: str = "even",
) -> Tensor:
    """`numpy.pad`. `pad_width` is one width, one (before, after) pair, a pair for each axis, or a dict by axis.

    The modes are constant, edge, wrap, symmetric, reflect, linear_ramp, maximum, minimum, mean, median and empty.
    """
    x = as_tensor_variable(x)
    need_choice("pad", "mode", mode, _MODES)
    need_choice("pad", "reflect_type", reflect_type, ["even", "odd"])
    if isinstance(pad_width, Mapping):
        by_axis = {normalize_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [_for_each_side("pad_width", by_axis.get(axis, 0), 1)[0].tolist() for axis in range(x.ndim)]
    given = _for_each_side("pad_width", pad_width, x.ndim)
    widths = [(_width(before), _width(after)) for before, after in given]
    x = Assert("pad: a width is negative.", ValueError)(x, *[width >= 0 for pair in widths for width in pair])
    if mode == "empty" or (mode == "constant" and not as_array(constant_values).ndim):
        return _framed(x, widths, in_dtype(constant_values, x.dtype))

    option = {"constant": constant_values, "linear_ramp": end_values}.get(mode, stat_length)
    for axis, options in enumerate(_for_each_side("its option", option, x.ndim)):
        if all(width == 0 for width in given[axis]):
            continue
        if mode in ("edge", "wrap", "symmetric", "reflect"):
            early, late = widths[axis]
            positions = arange(-early, sizes(x)[axis] + late)
            ends = positions[:early], positions[early + sizes(x)[axis] :]
            before, after = [_beyond(x, axis, at, mode, reflect_type == "odd") for at in ends]
        else:
            before = _margin(x, axis, widths[axis][0], mode, options[0])
            after = _backwards(_margin(_backwards(x, axis), axis, widths[axis][1], mode, options[1]), axis)
        x = join(axis, before, x, after)
    return x


def _for_each_side(name: str, value: object, ndim: int) -> np.ndarray:
    try:
        return np.broadcast_to(np.array(_unpacked(value), object), (ndim, 2))
    except ValueError:
        raise bad("pad", f"{name}, {value}, does not give two widths for each of {ndim} axes") from None


def _unpacked(value: object) -> object:
    if not (isinstance(value, Tensor) and value.ndim):
        return value
    try:
        return list(value)
    except ValueError:
        raise bad("pad", f"the length of {value} must be known as the graph is built", TypeError) from None


def _width(width: TensorLike) -> Tensor:
    return cast(as_size(width, "pad"), "int64")


def _backwards(x: Tensor, axis: int) -> Tensor:
    return cut(x, axis, None, None, -1)


def _framed(x: Tensor, widths: list[Pair], value: Tensor) -> Tensor:
    """`x` inside a frame of `value`."""
    shape = []
    inside = []
    for (before, after), length in zip(widths, x.shape, strict=True):
        shape.append(before + length + after)
        inside.append(slice(before, before + length))
    return set_subtensor(alloc(value, *shape)[tuple(inside)], x)


def _first(x: Tensor, axis: int) -> Tensor:
    return patternbroadcast(cut(x, axis, 1), [one or k == axis for k, one in enumerate(x.broadcastable)])


def _beyond(x: Tensor, axis: int, at: Tensor, mode: str, is_odd: bool) -> Tensor:
    """`x` read at positions beyond the ends of an axis."""
    length = sizes(x)[axis]
    if mode == "edge":
        return take(x, clip(at, 0, length - 1), axis)
    if mode == "wrap":
        return take(x, at % length, axis)
    period = 2 * length if mode == "symmetric" else maximum(2 * length - 2, 1)
    phase = at % period
    opposite = period - 1 - phase if mode == "symmetric" else period - phase
    mirrored = take(x, minimum(phase, opposite), axis)
    if not is_odd:
        return mirrored
    # Each reflection is turned over about the edge, so each period climbs by twice the rise of x.
    last = _first(_backwards(x, axis), axis)
    climb = cast(along(at // period, axis, x.ndim), x.dtype) * 2 * (last - _first(x, axis))
    return cast(switch(along(phase < length, axis, x.ndim), mirrored, 2 * last - mirrored) + climb, x.dtype)


def _margin(x: Tensor, axis: int, width: Tensor, mode: str, option: TensorLike | None) -> Tensor:
    """What goes before the axis."""
    if option is not None and mode == "constant":
        values = in_dtype(option, x.dtype)
    elif option is not None and mode == "linear_ramp":
        edge = floating(_first(x, axis))
        end = in_dtype(option, edge.dtype)
        values = cast(along(arange(width), axis, x.ndim), edge.dtype) * ((edge - end) / cast(width, edge.dtype)) + end
        values = floor(values) if x.type.element.is_integer else values
    else:
        nearest = x if option is None else cut(x, axis, _width(option))
        values = _STATISTICS[mode](nearest, axis, keepdims=True)
        values = values.round() if x.type.element.is_integer else values
    shape = sizes(x)
    return alloc(cast(values, x.dtype), *shape[:axis], width, *shape[axis + 1 :])
