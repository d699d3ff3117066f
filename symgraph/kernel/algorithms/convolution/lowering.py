"""The steps of a convolution and of its two gradients."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

from symgraph.kernel.algorithms.convolution import choice, gradients
from symgraph.kernel.algorithms.convolution.geometry import SPATIAL, Geometry, Sliding
from symgraph.kernel.expr import along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Command, Region
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call
from symgraph.kernel.view import View

A = TypeVar("A")


@dataclass(eq=False, repr=False)
class _Convolution(Planned[A]):
    """The operands are those of a `Sliding`. Each subclass writes one of them."""

    images: A
    filters: A
    out: A
    _: KW_ONLY
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def sliding(self: _Convolution[Region]) -> Sliding:
        return Sliding(self.images, self.filters, self.out, self.stride, self.dilation)


class Forward(_Convolution[A]):
    name = "convolution"
    reads: ClassVar = {"images": 0, "filters": 0}
    writes: ClassVar = {"out": 0}

    def commands(self: Forward[Region], planning: Planning) -> list[Command]:
        return choice.correlate(planning, self.sliding())


class FilterGradient(_Convolution[A]):
    name = "filter_gradient"
    reads: ClassVar = {"images": 0, "out": 0}
    writes: ClassVar = {"filters": 0}

    def commands(self: FilterGradient[Region], planning: Planning) -> list[Command]:
        return choice.filter_gradient(planning, self.sliding())


@dataclass(eq=False, repr=False)
class ImageGradient(_Convolution[A]):
    """The images lack their padding. `before` repeats one element, and its shape is the zeros before each axis."""

    name = "image_gradient"
    reads: ClassVar = {"filters": 0, "out": 0, "before": 0}
    writes: ClassVar = {"images": 0}

    before: A

    def commands(self: ImageGradient[Region], planning: Planning) -> list[Command]:
        return gradients.image_gradient(planning, self.sliding(), self.before.shape)


def forward(ctx: Lowering, sizes: Geometry, images: View, filters: View) -> View:
    """The convolution, as (batch, groups * filters, *out)."""
    out = ctx.empty((sizes.batch, sizes.groups * sizes.filters, *sizes.out), images.dtype)
    operands = _padded(ctx, sizes, images), _filters(sizes, filters), _maps(sizes, out)
    ctx.steps.append(Call(Forward(*operands, stride=sizes.stride, dilation=sizes.dilation), ctx.node))
    return out


def filter_gradient(ctx: Lowering, sizes: Geometry, images: View, gradient: View) -> View:
    """The gradient of the filters, given that of the output."""
    out = ctx.empty((sizes.groups * sizes.filters, sizes.channels, *sizes.window), images.dtype)
    operands = _padded(ctx, sizes, images), _filters(sizes, out), _maps(sizes, gradient)
    ctx.steps.append(Call(FilterGradient(*operands, stride=sizes.stride, dilation=sizes.dilation), ctx.node))
    return out


def image_gradient(ctx: Lowering, sizes: Geometry, filters: View, gradient: View) -> View:
    """The gradient of the images, given that of the output."""
    out = ctx.empty((sizes.batch, sizes.groups * sizes.channels, *sizes.image), filters.dtype)
    before = filters.reindex([before for before, _ in sizes.padding], [0] * filters.ndim)
    operands = _maps(sizes, out), _filters(sizes, filters), _maps(sizes, gradient), before
    ctx.steps.append(Call(ImageGradient(*operands, stride=sizes.stride, dilation=sizes.dilation), ctx.node))
    return out


def _in_groups(x: View, axis: int, groups: int) -> View:
    """With an axis split into the groups and their members."""
    each = x.shape[axis] // groups
    position = [along(k if k < axis else k + 1) for k in range(x.ndim)]
    position[axis] = along(axis).times(each).plus(along(axis + 1))
    return x.reindex((*x.shape[:axis], groups, each, *x.shape[axis + 1 :]), position)


def _maps(sizes: Geometry, x: View) -> View:
    return _in_groups(x, 1, sizes.groups)


def _filters(sizes: Geometry, filters: View) -> View:
    """As those of a correlation."""
    filters = _in_groups(filters, 0, sizes.groups)
    if sizes.flip:
        for axis, size in enumerate(sizes.window, SPATIAL):
            filters = filters.narrow(axis, size - 1, size, -1)
    return filters


def _padded(ctx: Lowering, sizes: Geometry, images: View) -> View:
    """The images among their zeros. Whatever computes them fuses with that copy, which the gradient shares."""

    def pad() -> View:
        padded = inside = ctx.full((*images.shape[:2], *sizes.padded), 0, images.dtype)
        for axis, (size, (before, _)) in enumerate(zip(sizes.image, sizes.padding, strict=True), 2):
            inside = inside.narrow(axis, before, size)
        ctx.assign(inside, images)
        return padded

    if sizes.padded == sizes.image:
        return _maps(sizes, images)
    return _maps(sizes, ctx.once(("padded", images.access, images.shape, sizes.padding), pad))
