"""The steps of a convolution and of its two gradients."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

from symgraph.kernel.algorithms.convolution import choice, gradients
from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Geometry, Sliding
from symgraph.kernel.algorithms.convolution.padding import Algorithm, among_zeros
from symgraph.kernel.algorithms.unwidening import factors_in_halves
from symgraph.kernel.expr import along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Command, Region
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call
from symgraph.kernel.view import View

A = TypeVar("A")


@dataclass(eq=False, repr=False)
class _Convolution(Planned[A]):
    """The operands are those of a `Sliding`, of which each subclass writes one.

    `before` repeats one element. Its shape is the zeros that the images still lack before each axis.
    The dtypes may be those of a `TensorGemm`.
    """

    images: A
    filters: A
    out: A
    before: A
    _: KW_ONLY
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def sliding(self: _Convolution[Region]) -> Sliding:
        return Sliding(self.images, self.filters, self.out, self.stride, self.dilation)

    def on_padded(self: _Convolution[Region], planning: Planning, algorithm: Algorithm) -> list[Command]:
        return among_zeros(planning, algorithm, self.sliding(), self.before.shape, [1] * len(self.stride))


class Forward(_Convolution[A]):
    """Correlate the images with the filters."""

    name = "convolution"
    reads: ClassVar = {"images": 0, "filters": 0, "before": 0}
    writes: ClassVar = {"out": 0}
    rounds_result = True

    def commands(self: Forward[Region], planning: Planning) -> list[Command]:
        return self.on_padded(planning, choice.correlate)


class FilterGradient(_Convolution[A]):
    """`out` holds the gradient of the output, and `filters` gets theirs."""

    name = "filter_gradient"
    reads: ClassVar = {"images": 0, "out": 0, "before": 0}
    writes: ClassVar = {"filters": 0}
    rounds_result = True

    def commands(self: FilterGradient[Region], planning: Planning) -> list[Command]:
        return self.on_padded(planning, choice.filter_gradient)


class ImageGradient(_Convolution[A]):
    """`out` holds the gradient of the output, and `images` gets theirs."""

    name = "image_gradient"
    reads: ClassVar = {"filters": 0, "out": 0, "before": 0}
    writes: ClassVar = {"images": 0}

    def commands(self: ImageGradient[Region], planning: Planning) -> list[Command]:
        return gradients.image_gradient(planning, self.sliding(), self.before.shape)


def forward(ctx: Lowering, sizes: Geometry, images: View, filters: View) -> View:
    """The convolution, as (batch, groups * filters, *out)."""
    out = ctx.empty((sizes.batch, sizes.groups * sizes.filters, *sizes.out), images.dtype)
    images, filters = factors_in_halves(ctx, images, filters)
    _emit(ctx, Forward, *_padded(ctx, sizes, images), filters, out)
    return out


def filter_gradient(ctx: Lowering, sizes: Geometry, images: View, gradient: View) -> View:
    """The gradient of the filters, given that of the output."""
    out = ctx.empty((sizes.groups * sizes.filters, sizes.channels, *sizes.window), images.dtype)
    images, gradient = factors_in_halves(ctx, images, gradient)
    _emit(ctx, FilterGradient, *_padded(ctx, sizes, images), out, gradient)
    return out


def image_gradient(ctx: Lowering, sizes: Geometry, filters: View, gradient: View) -> View:
    """The gradient of the images, given that of the output."""
    out = ctx.empty((sizes.batch, sizes.groups * sizes.channels, *sizes.image), filters.dtype)
    _emit(ctx, ImageGradient, sizes, out, *factors_in_halves(ctx, filters, gradient))
    return out


def _emit(
    ctx: Lowering, kind: type[_Convolution[View]], sizes: Geometry, images: View, filters: View, out: View
) -> None:
    source = out if kind is FilterGradient else filters  # any operand that is only read
    before = source.reindex([before for before, _ in sizes.padding], [0] * source.ndim)
    operands = _in_groups(images, 1, sizes.groups), _filters(sizes, filters), _in_groups(out, 1, sizes.groups), before
    ctx.steps.append(Call(kind(*operands, stride=sizes.stride, dilation=sizes.dilation), ctx.node))


def _in_groups(x: View, axis: int, groups: int) -> View:
    """With an axis split into the groups and their members."""
    each = x.shape[axis] // groups
    position = [along(k if k < axis else k + 1) for k in range(x.ndim)]
    position[axis] = along(axis).times(each).plus(along(axis + 1))
    return x.reindex((*x.shape[:axis], groups, each, *x.shape[axis + 1 :]), position)


def _filters(sizes: Geometry, filters: View) -> View:
    """As those of a correlation."""
    filters = _in_groups(filters, 0, sizes.groups)
    if sizes.flip:
        for axis, size in enumerate(sizes.window, SPATIAL):
            filters = filters.narrow(axis, size - 1, size, -1)
    return filters


def _padded(ctx: Lowering, sizes: Geometry, images: View) -> tuple[Geometry, View]:
    """The images among their zeros. Whatever computes them fuses with that copy, which the gradient shares.

    Images in groups are left as they are, since a CPU does better to pad a few groups at a time.
    """

    def pad() -> View:
        padded = inside = ctx.full((*images.shape[:2], *sizes.padded), 0, images.dtype)
        for axis, (size, (before, _)) in enumerate(zip(sizes.image, sizes.padding, strict=True), 2):
            inside = inside.narrow(axis, before, size)
        ctx.assign(inside, images)
        return padded

    if sizes.padded == sizes.image or (sizes.groups > 1 and ctx.target.private_cache):
        return sizes, images
    padded = ctx.once(("padded", images.access, images.shape, sizes.padding), pad)
    return sizes._replace(image=sizes.padded, padding=((0, 0),) * len(sizes.image)), padded
