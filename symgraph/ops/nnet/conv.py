"""Convolution and its two gradients. The three are one trilinear form, so each one's gradients are the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.graph.basic import Apply, Variable
from symgraph.kernel.algorithms import convolution
from symgraph.kernel.algorithms.convolution import Geometry
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import as_int, output
from symgraph.ops.math import cast
from symgraph.ops.shape import Shape_i, SizedOp, as_shape_vector
from symgraph.ops.static import static_elements
from symgraph.ops.type import as_tensor_variable, upcast


def border(border_mode: Any, convdim: int) -> Any:
    """A border mode in one form: its name, or an int or a (before, after) pair for each axis."""
    choices = f'"valid", "full", "half", a size, or {convdim} sizes or pairs of sizes, none negative'
    problem = ValueError(f"border_mode must be {choices}; not {border_mode!r}.")
    if isinstance(border_mode, str):
        if border_mode not in ("valid", "full", "half"):
            raise problem
        return border_mode
    given = border_mode if isinstance(border_mode, tuple | list) else [border_mode] * convdim
    pairs = [pad if isinstance(pad, tuple | list) else (pad, pad) for pad in given]
    if len(pairs) != convdim or any(len(pair) != 2 for pair in pairs):
        raise problem
    if not all(isinstance(size, int | np.integer) and size >= 0 for pair in pairs for size in pair):
        raise problem
    pads = tuple(int(before) if before == after else (int(before), int(after)) for before, after in pairs)
    return pads if any(pads) else "valid"


def axis_padding(mode: Any, span: Any) -> tuple[Any, Any]:
    """The zeros before and after one axis, for a filter that covers `span` pixels."""
    if isinstance(mode, str):
        mode = {"valid": 0, "full": span - 1, "half": span // 2}[mode]
    return mode if isinstance(mode, tuple) else (mode, mode)


def per_axis(mode: Any, convdim: int) -> tuple[Any, ...]:
    return (mode,) * convdim if isinstance(mode, str) else mode


def steps(name: str, values: Any, convdim: int) -> tuple[int, ...]:
    found = (1,) * convdim if values is None else tuple(as_int(value, name) for value in values)
    if len(found) != convdim or min(found) < 1:
        raise ValueError(f"{name} must be {convdim} positive integers, not {values!r}.")
    return found


def _refuse(holds: Dim, message: str, *values: Any) -> None:
    if not holds:
        raise ValueError(message.format(*values))


class BaseAbstractConv(SizedOp):
    """The options of a convolution over `convdim` axes; see `conv2d`. `imshp` and `kshp` are hints, and not needed."""

    __props__ = ("convdim", "border_mode", "subsample", "filter_flip", "filter_dilation", "num_groups")
    first_size = 2

    def __init__(
        self,
        convdim: int,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        if convdim < 1 or num_groups < 1:
            raise ValueError(f"convdim and num_groups must be positive, not {convdim} and {num_groups}.")
        if unshared:
            raise NotImplementedError("Unshared filters have no op of their own: use conv2d(..., unshared=True).")
        self.convdim, self.filter_flip, self.num_groups = int(convdim), bool(filter_flip), int(num_groups)
        self.imshp, self.kshp = (self._hint(shape) for shape in (imshp, kshp))
        self.border_mode = border(border_mode, convdim)
        self.subsample = steps("subsample", subsample, convdim)
        self.filter_dilation = steps("filter_dilation", filter_dilation, convdim)

    def _hint(self, shape: Any) -> tuple[int | None, ...]:
        if shape is None or isinstance(shape, Variable):
            return (None,) * (self.convdim + 2)
        return tuple(int(size) if isinstance(size, int | np.integer) else None for size in shape)

    def _operands(self, *values: Any) -> list[Any]:
        inputs = [as_tensor_variable(value) for value in values]
        if any(x.ndim != self.convdim + 2 for x in inputs):
            raise TypeError(f"{self}: expected tensors of rank {self.convdim + 2}, got {[x.ndim for x in inputs]}.")
        return [cast(x, upcast(*(x.dtype for x in inputs))) for x in inputs]

    def _spatial(self, shape: Any) -> Any:
        shape = as_shape_vector(shape, self)
        if (known := static_elements(shape)) is not None and len(known) != self.convdim:
            raise ValueError(f"{self}: the shape must have {self.convdim} sizes, not {len(known)}.")
        return shape

    def _output(self, dtype: str, *leading: bool) -> list[Any]:
        return [output(dtype, [*leading, *[False] * self.convdim])]

    def _sibling(self, kind: int) -> Any:
        """The convolution (0), filter gradient (1) or image gradient (2) with the same options."""
        options = {name: getattr(self, name) for name in (*self.__props__[1:], "imshp", "kshp")}
        if self.convdim in FAMILIES:
            return FAMILIES[self.convdim][kind](**options)
        return (AbstractConv, AbstractConv_gradWeights, AbstractConv_gradInputs)[kind](self.convdim, **options)

    def _forward(self, images: Any, filters: Any) -> Any:
        return self._sibling(0)(images, filters)

    def _to_filters(self, images: Any, gradient: Any, filters: Any) -> Any:
        return self._sibling(1)(images, gradient, [Shape_i(k)(filters) for k in range(2, filters.ndim)])

    def _to_images(self, filters: Any, gradient: Any, images: Any) -> Any:
        return self._sibling(2)(filters, gradient, [Shape_i(k)(images) for k in range(2, images.ndim)])

    def _geometry(
        self, require: Callable[..., None], images: Sequence[Dim], filters: Sequence[Dim], out: Any = None
    ) -> Geometry:
        """Check the three shapes against each other. They hold ints in `perform`, and Dims in `lower`."""
        images, filters, groups = tuple(images), tuple(filters), self.num_groups
        shapes = "images of shape {} and filters of shape {}"
        fits = dim.equal(images[1], filters[1] * groups) * dim.equal(filters[0] % groups, 0)
        require(fits, f"the channels of {shapes} do not agree, in {groups} group(s).", images, filters)
        padding, sizes, valid = [], [], dim.product(dim.at_most(0, size) for size in images[2:])
        for k, mode in enumerate(per_axis(self.border_mode, self.convdim)):
            span = (filters[2 + k] - 1) * self.filter_dilation[k] + 1
            before, after = axis_padding(mode, span)
            padding.append((before, after))
            sizes.append((images[2 + k] + before + after - span) // self.subsample[k] + 1)
            valid = valid * dim.at_most(0, sizes[k]) * dim.less(0, filters[2 + k])
        require(valid, f"{shapes} give an impossible output size, {{}}.", images, filters, tuple(sizes))
        if out is not None:
            expected = (images[0], filters[0], *sizes)
            same = dim.product(dim.equal(a, b) for a, b in zip(out, expected, strict=True))
            require(same, f"{shapes} give shape {{}}, but the gradient has {{}}.", images, filters, expected, out)
            sizes = list(out[2:])
        counts = images[0], groups, filters[1], filters[0] // groups
        options = tuple(padding), self.subsample, self.filter_dilation, self.filter_flip
        return Geometry(*counts, images[2:], filters[2:], tuple(sizes), *options)

    def _given_sizes(self, shape: Any) -> list[int]:
        _refuse(len(shape) == self.convdim, "expected {} sizes, got {}.", self.convdim, len(shape))
        return [int(size) for size in shape]


def _taps(sizes: Any) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each tap of the window, its index in the filters and that of the padded pixels which it multiplies."""
    for tap in np.ndindex(*sizes.window):
        starts = [
            (n - 1 - t if sizes.flip else t) * d for t, n, d in zip(tap, sizes.window, sizes.dilation, strict=True)
        ]
        pixels = [slice(at, at + n * step, step) for at, n, step in zip(starts, sizes.out, sizes.stride, strict=True)]
        yield (..., *tap), (..., *pixels)


def _padded_groups(sizes: Any, images: Any) -> Any:
    grouped = images.reshape(sizes.batch, sizes.groups, sizes.channels, *sizes.image)
    return np.pad(grouped, [(0, 0)] * 3 + list(sizes.padding))


def _filter_groups(sizes: Any, filters: Any) -> Any:
    return filters.reshape(sizes.groups, sizes.filters, sizes.channels, *sizes.window)


class AbstractConv(BaseAbstractConv):
    """`op(images, filters)`: (batch, channels, *image) convolved with (filters, channels of a group, *window)."""

    def make_node(self, img: Any, kern: Any) -> Apply:
        img, kern = self._operands(img, kern)
        return Apply(self, [img, kern], self._output(img.dtype, img.broadcastable[0], kern.broadcastable[0]))

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        images, filters = inputs
        sizes: Any = self._geometry(_refuse, images.shape, filters.shape)
        padded, weights = _padded_groups(sizes, images), _filter_groups(sizes, filters)
        total = np.zeros((sizes.batch, sizes.groups, sizes.filters, *sizes.out), images.dtype)
        for tap, pixels in _taps(sizes):
            total += np.einsum("gfc,bgc...->bgf...", weights[tap], padded[pixels])
        output_storage[0][0] = total.reshape(sizes.batch, len(filters), *sizes.out)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (images, filters), [g] = inputs, output_grads
        return [self._to_images(filters, g, images), self._to_filters(images, g, filters)]

    def lower_to(self, ctx: Lowering, node: Apply, images: View, filters: View) -> View:
        return convolution.forward(ctx, self._geometry(ctx.require, images.shape, filters.shape), images, filters)


class AbstractConv_gradWeights(BaseAbstractConv):
    """`op(images, output gradient, window)`: the gradient of a convolution for its filters."""

    def make_node(self, img: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Apply:
        img, topgrad = self._operands(img, topgrad)
        outputs = self._output(img.dtype, topgrad.broadcastable[1], img.broadcastable[1])
        return Apply(self, [img, topgrad, self._spatial(shape)], outputs)

    def _sizes(self, require: Callable[..., None], images: Any, gradient: Any, window: Sequence[Dim]) -> Any:
        filters = (gradient.shape[1], images.shape[1] // self.num_groups, *window)
        return self._geometry(require, images.shape, filters, gradient.shape)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        images, gradient, window = inputs
        sizes = self._sizes(_refuse, images, gradient, self._given_sizes(window))
        result = np.zeros((gradient.shape[1], sizes.channels, *sizes.window), images.dtype)
        padded, weights = _padded_groups(sizes, images), _filter_groups(sizes, result)
        count = dim.product(sizes.out)
        rows = gradient.reshape(sizes.batch, sizes.groups, sizes.filters, count)
        for tap, pixels in _taps(sizes):
            weights[tap] = np.einsum("bgfp,bgcp->gfc", rows, padded[pixels].reshape(*padded.shape[:3], count))
        output_storage[0][0] = result

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (images, gradient, _), [g] = inputs, output_grads
        return self.with_sizes([self._to_images(g, gradient, images), self._forward(images, g)], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, images: View, gradient: View, _: None) -> View:
        sizes = self._sizes(ctx.require, images, gradient, ctx.sizes(node.inputs[2], self.convdim))
        return convolution.filter_gradient(ctx, sizes, images, gradient)


class AbstractConv_gradInputs(BaseAbstractConv):
    """`op(filters, output gradient, image size)`: the gradient of a convolution for its images."""

    def make_node(self, kern: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Apply:
        kern, topgrad = self._operands(kern, topgrad)
        outputs = self._output(kern.dtype, topgrad.broadcastable[0], kern.broadcastable[1] and self.num_groups == 1)
        return Apply(self, [kern, topgrad, self._spatial(shape)], outputs)

    def _sizes(self, require: Callable[..., None], filters: Any, gradient: Any, image: Sequence[Dim]) -> Any:
        images = (gradient.shape[0], filters.shape[1] * self.num_groups, *image)
        return self._geometry(require, images, filters.shape, gradient.shape)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        filters, gradient, image = inputs
        sizes = self._sizes(_refuse, filters, gradient, self._given_sizes(image))
        padded: Any = np.zeros((sizes.batch, sizes.groups, sizes.channels, *sizes.padded), filters.dtype)
        weights, rows = _filter_groups(sizes, filters), gradient.reshape(*padded.shape[:2], sizes.filters, *sizes.out)
        for tap, pixels in _taps(sizes):
            padded[pixels] += np.einsum("gfc,bgf...->bgc...", weights[tap], rows)
        inside = [slice(before, before + n) for (before, _), n in zip(sizes.padding, sizes.image, strict=True)]
        output_storage[0][0] = padded[..., *inside].reshape(sizes.batch, sizes.groups * sizes.channels, *sizes.image)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (filters, gradient, _), [g] = inputs, output_grads
        return self.with_sizes([self._to_filters(g, gradient, filters), self._forward(g, filters)], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, filters: View, gradient: View, _: None) -> View:
        sizes = self._sizes(ctx.require, filters, gradient, ctx.sizes(node.inputs[2], self.convdim))
        return convolution.image_gradient(ctx, sizes, filters, gradient)


class _Planar(BaseAbstractConv):
    def __init__(self, *args: Any, **options: Any) -> None:
        BaseAbstractConv.__init__(self, 2, *args, **options)


class _Solid(BaseAbstractConv):
    def __init__(self, *args: Any, **options: Any) -> None:
        BaseAbstractConv.__init__(self, 3, *args, **options)


class AbstractConv2d(_Planar, AbstractConv):
    """`AbstractConv` with `convdim` 2."""


class AbstractConv2d_gradWeights(_Planar, AbstractConv_gradWeights):
    """`AbstractConv_gradWeights` with `convdim` 2."""


class AbstractConv2d_gradInputs(_Planar, AbstractConv_gradInputs):
    """`AbstractConv_gradInputs` with `convdim` 2."""


class AbstractConv3d(_Solid, AbstractConv):
    """`AbstractConv` with `convdim` 3."""


class AbstractConv3d_gradWeights(_Solid, AbstractConv_gradWeights):
    """`AbstractConv_gradWeights` with `convdim` 3."""


class AbstractConv3d_gradInputs(_Solid, AbstractConv_gradInputs):
    """`AbstractConv_gradInputs` with `convdim` 3."""


FAMILIES: dict[int, Any] = {
    2: (AbstractConv2d, AbstractConv2d_gradWeights, AbstractConv2d_gradInputs),
    3: (AbstractConv3d, AbstractConv3d_gradWeights, AbstractConv3d_gradInputs),
}
