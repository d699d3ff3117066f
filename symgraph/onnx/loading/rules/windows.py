"""Convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple, TypedDict, Unpack

import symgraph.tensor as T
from symgraph.onnx.loading.call import Call, rule
from symgraph.onnx.loading.rules.shapes import framed
from symgraph.onnx.pieces import Size, along, is_number, larger, like, lowest, product, sliced, widened
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.conv import family
from symgraph.ops.nnet.pool import Pool, Window
from symgraph.ops.nnet.windows import WindowSum


class Options(TypedDict, total=False):
    """The attributes that say where windows lie."""

    kernel_shape: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str
    ceil_mode: int


class Axis(NamedTuple):
    """The windows along one axis."""

    number: int
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    def windows(self, length: Size, ceil_mode: int = 0) -> Size:
        room = length + self.before + self.after - self.span
        if not ceil_mode:
            return room // self.stride + 1
        # A partial window counts, unless it would start in the padding at the end.
        return -larger(-room // self.stride - 1, -(length + self.before) // self.stride)

    def tap(self, padded: Tensor, place: int, count: Size) -> Tensor:
        """That element of each of `count` windows."""
        start = place * self.dilation
        return sliced(padded, self.number, start, start + (count - 1) * self.stride + 1, self.stride)


def _axes(taps: Sequence[Size], options: Options) -> list[Axis]:
    """With the padding that is stated."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"it has no attributes {sorted(unknown)}.")
    rank = len(taps)
    pads = options.get("pads") or [0] * (2 * rank)
    parts = taps, options.get("strides") or [1] * rank, options.get("dilations") or [1] * rank, pads[:rank], pads[rank:]
    return [Axis(number, *values) for number, values in enumerate(zip(*parts, strict=True), 2)]


def _shared_out(axis: Axis, total: Size, auto_pad: str) -> Axis:
    smaller = total // 2
    if auto_pad == "SAME_UPPER":
        return axis._replace(before=smaller, after=total - smaller)
    return axis._replace(before=total - smaller, after=smaller)


def _sliding(c: Call, x: Tensor, taps: Sequence[Size], options: Options) -> list[Axis]:
    axes = _axes(taps, options)
    if len(axes) != x.ndim - 2:
        raise ValueError(f"the windows have {len(axes)} axes, but the input has rank {x.ndim}.")
    auto_pad = options.get("auto_pad", "NOTSET")
    for k, axis in enumerate(axes if auto_pad.startswith("SAME") else []):
        beyond_last_start = 1 if axis.stride == 1 else (c.size(x, axis.number) - 1) % axis.stride + 1
        axes[k] = _shared_out(axis, larger(axis.span - beyond_last_start, 0), auto_pad)
    return axes


def _borders(axes: Sequence[Axis]) -> list[tuple[int, int]] | None:
    """The padding, if a convolution's op can take it."""
    pairs = [(a.before, a.after) for a in axes if isinstance(a.before, int) and isinstance(a.after, int)]
    return pairs if len(pairs) == len(axes) and min(map(min, pairs)) >= 0 else None


def _settings(axes: Sequence[Axis], group: int) -> dict[str, object]:
    return {
        "border_mode": _borders(axes) or "valid",
        "subsample": [axis.stride for axis in axes],
        "filter_dilation": [axis.dilation for axis in axes],
        "filter_flip": False,
        "num_groups": group,
    }


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + along(bias, 1, result.ndim)


@rule("Conv")
def conv(
    c: Call, x: Tensor, filters: Tensor, bias: Tensor | None = None, *, group: int = 1, **options: Unpack[Options]
) -> Tensor:
    axes = _sliding(c, x, c.sizes(filters)[2:], options)
    if _borders(axes) is None:
        x = framed(c, x, [(axis.before, axis.after) for axis in axes], 0)
    return _with_bias(family(len(axes)).forward(**_settings(axes, group))(x, filters), bias)


@rule("ConvTranspose")
def conv_transpose(
    c: Call,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **options: Unpack[Options],
) -> Tensor:
    axes = _axes(c.sizes(filters)[2:], options)
    auto_pad = options.get("auto_pad", "NOTSET")
    extras: list[Size] = list(output_padding or [0] * len(axes))
    reaches = [(c.size(x, axis.number) - 1) * axis.stride + axis.span for axis in axes]
    for k, axis in enumerate(axes):
        if output_shape:
            total = reaches[k] + extras[k] - output_shape[k - len(axes)]
            axes[k] = _shared_out(axis, larger(total, 0), auto_pad)
            extras[k] += larger(-total, 0)
        elif auto_pad.startswith("SAME"):
            axes[k] = _shared_out(axis, larger(axis.span + extras[k] - axis.stride, 0), auto_pad)
    sizes = [reach + extra - a.before - a.after for reach, extra, a in zip(reaches, extras, axes, strict=True)]
    transpose = family(len(axes)).to_images
    if _borders(axes) and all(isinstance(n, int) and n < a.stride for n, a in zip(extras, axes, strict=True)):
        return _with_bias(transpose(**_settings(axes, group))(filters, x, sizes), bias)
    whole = transpose(**_settings(axes, group) | {"border_mode": "valid"})(filters, x, reaches)
    result = framed(c, whole, [(0, extra) for extra in extras], 0)
    for axis, size in zip(axes, sizes, strict=True):
        result = sliced(result, axis.number, axis.before, axis.before + size)
    return _with_bias(result, bias)


def _padded(c: Call, x: Tensor, axis: Axis, count: Size, value: float) -> Tensor:
    """`x`, with room for `count` windows along one axis."""
    after = larger((count - 1) * axis.stride + axis.span - axis.before - c.size(x, axis.number), 0)
    return framed(c, x, [(axis.before, after), *[(0, 0)] * (x.ndim - 1 - axis.number)], value)


def _maxima(axis: int, x: Tensor, *sizes: Size) -> Tensor:
    """Ties share the gradient. If each had all of it, as in Theano, a plain background would count several times."""
    window = Window(*[T.cast(size, "int64") for size in sizes])
    return Pool(ignore_border=True, ties="share").maxima(x, {axis: window})[-1]


def _pooled(c: Call, x: Tensor, axis: Axis, count: Size, is_max: bool, ceil_mode: int) -> Tensor:
    """The maxima or sums of `count` windows. Padding counts for nothing."""
    assert isinstance(axis.taps, int)
    op = partial(_maxima, axis.number) if is_max else WindowSum(axis.number, ignore_border=True)
    pad = axis.before
    is_even = isinstance(pad, int) and is_number(axis.after, pad) and pad < axis.taps
    is_whole = not ceil_mode or (isinstance(count, int) and is_number(axis.windows(c.size(x, axis.number)), count))
    if axis.dilation == 1 and is_even and is_whole:
        return x if axis.taps == axis.stride == 1 else op(x, axis.taps, axis.stride, pad)
    padded = _padded(c, x, axis, count, lowest(x) if is_max else 0)
    if axis.dilation == 1:
        return sliced(op(padded, axis.taps, axis.stride, 0), axis.number, None, count)
    return reduce(T.maximum if is_max else T.add, [axis.tap(padded, place, count) for place in range(axis.taps)])


def _pool(c: Call, x: Tensor, options: Options, is_max: bool) -> Tensor:
    ceil_mode = options.get("ceil_mode", 0)
    for axis in _sliding(c, x, options["kernel_shape"], options):
        x = _pooled(c, x, axis, axis.windows(c.size(x, axis.number), ceil_mode), is_max, ceil_mode)
    return x


@rule("MaxPool")
def max_pool(c: Call, x: Tensor, *, storage_order: int = 0, **options: Unpack[Options]) -> list[Tensor]:
    tops = _pool(c, x, options, is_max=True)
    if c.outputs == 1:
        return [tops]
    sizes = c.sizes(x)
    places = T.arange(product(sizes))
    if storage_order:
        places = places.reshape(sizes[:2] + sizes[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    places = places.reshape(sizes)
    axes = _sliding(c, x, options["kernel_shape"], options)
    for axis in axes:
        x = _padded(c, x, axis, c.size(tops, axis.number), lowest(x))
        places = _padded(c, places, axis, c.size(tops, axis.number), -1)
    found = T.alloc(like(-1, places), *c.sizes(tops))
    for tap in itertools.product(*map(range, options["kernel_shape"])):
        values, at = x, places
        for axis, place in zip(axes, tap, strict=True):
            values = axis.tap(values, place, c.size(tops, axis.number))
            at = axis.tap(at, place, c.size(tops, axis.number))
        found = T.switch((found < 0) & (T.eq(values, tops) | T.neq(values, values)), at, found)
    return [tops, found]


@rule("AveragePool")
def average_pool(c: Call, x: Tensor, *, count_include_pad: int = 0, **options: Unpack[Options]) -> Tensor:
    wide = widened(x)
    ceil_mode = options.get("ceil_mode", 0)
    divisor = like(1, wide)
    for axis in _sliding(c, x, options["kernel_shape"], options):
        length = c.size(x, axis.number)
        if not ceil_mode and (count_include_pad or (is_number(axis.before, 0) and is_number(axis.after, 0))):
            divisor = divisor * like(axis.taps, wide)
            continue
        starts = T.arange(axis.windows(length, ceil_mode)) * axis.stride - axis.before
        places = starts.dimshuffle(0, "x") + T.arange(axis.taps) * axis.dilation
        counted = places < length + axis.after if count_include_pad else (places >= 0) & (places < length)
        divisor = divisor * along(like(counted.sum(1), wide), axis.number, x.ndim)
    return T.cast(_pool(c, wide, options, is_max=False) / divisor, x.dtype)


@rule("LpPool")
def lp_pool(c: Call, x: Tensor, *, p: float = 2, **options: Unpack[Options]) -> Tensor:
    wide = widened(x)
    return T.cast(_pool(c, abs(wide) ** like(p, wide), options, is_max=False) ** like(1 / p, wide), x.dtype)


@rule("GlobalAveragePool")
def global_average_pool(c: Call, x: Tensor) -> Tensor:
    return T.cast(widened(x).mean(tuple(range(2, x.ndim)), keepdims=True), x.dtype)


@rule("GlobalMaxPool")
def global_max_pool(c: Call, x: Tensor) -> Tensor:
    return T.max(x, tuple(range(2, x.ndim)), keepdims=True, ties="share")


@rule("GlobalLpPool")
def global_lp_pool(c: Call, x: Tensor, *, p: float = 2) -> Tensor:
    wide = widened(x)
    total = (abs(wide) ** like(p, wide)).sum(tuple(range(2, x.ndim)), keepdims=True)
    return T.cast(total ** like(1 / p, wide), x.dtype)


@rule("MaxUnpool")
def max_unpool(c: Call, x: Tensor, places: Tensor, shape: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    sizes = c.sizes(x)
    for axis in _axes(options["kernel_shape"], options):
        sizes[axis.number] = (sizes[axis.number] - 1) * axis.stride + axis.span - axis.before - axis.after
    if shape is not None:
        sizes = c.elements(shape)
    return T.set_subtensor(T.zeros([product(sizes)], x.dtype)[places.flatten()], x.flatten()).reshape(sizes)


@rule("Col2Im")
def columns_to_image(c: Call, x: Tensor, image: Tensor, block: Tensor, **options: Unpack[Options]) -> Tensor:
    """The transpose of the convolution whose filters each pick one place of a block."""
    taps = c.elements(block)
    count = product(taps)
    batch, rows, _ = c.sizes(x)
    sizes = c.elements(image)
    axes = _axes(taps, options)
    blocks = x.reshape([batch * (rows // count), count, *[a.windows(n) for a, n in zip(axes, sizes, strict=True)]])
    picks = T.eye(count, dtype=x.dtype).reshape([count, 1, *taps])
    images: Tensor = family(len(axes)).to_images(**_settings(axes, 1))(picks, blocks, sizes)
    return images.reshape([batch, rows // count, *sizes])
