"""Convolution and its two gradients. The three are one trilinear form, so each one's gradients are the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.graph.basic import Variable
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.convolution import lowering as convolution
from symgraph.kernel.algorithms.convolution.geometry import Geometry
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import as_int
from symgraph.ops.math import cast
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.nnet.conv_numpy import Convolution
from symgraph.ops.shape import Shape_i, SizedOp, as_shape_vector, join_axes, split_axis, swapaxes
from symgraph.ops.static import static_elements
from symgraph.ops.tensor_op import Arrays, Gradients, Node, OnArrays, Storage
from symgraph.ops.type import as_tensor_variable, upcast

BorderMode: TypeAlias = str | int | Sequence[int | Sequence[int]]  # as users give it
Padding: TypeAlias = int | tuple[int, int]  # of one axis: at each end, or before and after
Steps: TypeAlias = Sequence[Integer] | None  # strides or dilations; None means 1 along each axis
ShapeHint: TypeAlias = Tensor | Sequence[Integer | None] | None
SizeT = TypeVar("SizeT", Dim, int | Tensor)

NAMED_BORDERS = ("valid", "full", "half")
OPERANDS = "images of shape {} and filters of shape {}"


def border(border_mode: BorderMode, convdim: int) -> str | tuple[Padding, ...]:
    """A border mode in one form: its name, or an int or a (before, after) pair for each axis."""
    if isinstance(border_mode, str) and border_mode in NAMED_BORDERS:
        return border_mode
    given = border_mode if isinstance(border_mode, tuple | list) else [border_mode] * convdim
    pairs = [pad if isinstance(pad, tuple | list) else (pad, pad) for pad in given]
    if len(pairs) != convdim or not all(map(_is_pair_of_sizes, pairs)):
        choices = f'"valid", "full", "half", a size, or {convdim} sizes or pairs of sizes, none negative'
        raise ValueError(f"border_mode must be {choices}; not {border_mode!r}.")
    pads = tuple(int(before) if before == after else (int(before), int(after)) for before, after in pairs)
    return pads if any(pads) else "valid"


def _is_pair_of_sizes(pair: Sequence[object]) -> bool:
    return len(pair) == 2 and all(isinstance(size, int | np.integer) and size >= 0 for size in pair)


def axis_padding(mode: str | Padding, span: SizeT) -> tuple[SizeT, SizeT]:
    """The zeros before and after one axis, for a filter that covers `span` pixels."""
    if isinstance(mode, tuple):
        return mode
    if isinstance(mode, int):
        return mode, mode
    if mode == "valid":
        return 0, 0
    pad = span - 1 if mode == "full" else span // 2
    return pad, pad


def per_axis(mode: str | tuple[Padding, ...], convdim: int) -> tuple[str | Padding, ...]:
    return (mode,) * convdim if isinstance(mode, str) else mode


def steps(name: str, values: Steps, convdim: int) -> tuple[int, ...]:
    found = (1,) * convdim if values is None else tuple(as_int(value, name) for value in values)
    if len(found) != convdim or min(found) < 1:
        raise ValueError(f"{name} must be {convdim} positive integers, not {values!r}.")
    return found


def _spatial_sizes(x: Tensor) -> list[Tensor]:
    return [Shape_i(axis)(x) for axis in range(2, x.ndim)]


class BaseAbstractConv(SizedOp):
    """The options of a convolution over `convdim` axes; see `conv2d`. `imshp` and `kshp` are hints, and not needed."""

    __props__ = ("convdim", "border_mode", "subsample", "filter_flip", "filter_dilation", "num_groups")
    first_size = 2

    def __init__(
        self,
        convdim: int,
        imshp: ShapeHint = None,
        kshp: ShapeHint = None,
        border_mode: BorderMode = "valid",
        subsample: Steps = None,
        filter_flip: bool = True,
        filter_dilation: Steps = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        if convdim < 1 or num_groups < 1:
            raise ValueError(f"convdim and num_groups must be positive, not {convdim} and {num_groups}.")
        if unshared:
            raise NotImplementedError("Unshared filters have no op of their own: use conv2d(..., unshared=True).")
        self.convdim = int(convdim)
        self.filter_flip = bool(filter_flip)
        self.num_groups = int(num_groups)
        self.imshp = self._hint(imshp)
        self.kshp = self._hint(kshp)
        self.border_mode = border(border_mode, convdim)
        self.subsample = steps("subsample", subsample, convdim)
        self.filter_dilation = steps("filter_dilation", filter_dilation, convdim)

    def _hint(self, shape: ShapeHint) -> tuple[int | None, ...]:
        if shape is None or isinstance(shape, Variable):
            return (None,) * (self.convdim + 2)
        return tuple(int(size) if isinstance(size, int | np.integer) else None for size in shape)

    # Building

    def _operands(self, *values: TensorLike) -> list[Tensor]:
        inputs = [as_tensor_variable(value) for value in values]
        if any(x.ndim != self.convdim + 2 for x in inputs):
            raise TypeError(f"{self}: expected tensors of rank {self.convdim + 2}, got {[x.ndim for x in inputs]}.")
        dtype = upcast(*(x.dtype for x in inputs))
        return [cast(x, dtype) for x in inputs]

    def _spatial(self, shape: TensorLike) -> Tensor:
        vector = as_shape_vector(shape, self)
        known = static_elements(vector)
        if known is not None and len(known) != self.convdim:
            raise ValueError(f"{self}: the shape must have {self.convdim} sizes, not {len(known)}.")
        return vector

    def _node(self, inputs: Tensors, leading: tuple[bool, bool]) -> Node:
        """`leading` says which of the first two axes are broadcastable. The spatial ones never are."""
        pattern = [*leading, *[False] * self.convdim]
        return self.apply_to(inputs, inputs[0].dtype, broadcastable=dict(enumerate(pattern)))

    # Gradients

    def _sibling(self, make: MakeOp) -> BaseAbstractConv:
        """Another op of the family, with the same options."""
        return make(
            imshp=self.imshp,
            kshp=self.kshp,
            border_mode=self.border_mode,
            subsample=self.subsample,
            filter_flip=self.filter_flip,
            filter_dilation=self.filter_dilation,
            num_groups=self.num_groups,
        )

    def _forward(self, images: Tensor, filters: Tensor) -> Tensor:
        return self._sibling(family(self.convdim).forward)(images, filters)

    def _to_filters(self, images: Tensor, gradient: Tensor, filters: Tensor) -> Tensor:
        return self._sibling(family(self.convdim).to_filters)(images, gradient, _spatial_sizes(filters))

    def _to_images(self, filters: Tensor, gradient: Tensor, images: Tensor) -> Tensor:
        return self._sibling(family(self.convdim).to_images)(filters, gradient, _spatial_sizes(images))

    # Many examples at once

    def _folded(self, batch: Batch[Tensor], own_axis: int, result_axis: int) -> Tensors:
        """The rule where one operand is mapped, and each place along its `own_axis` gives one along `result_axis`."""
        position = batch.mapped.index(True)
        inputs = list(batch.inputs)
        stack = inputs[position]
        inputs[position] = join_axes(swapaxes(stack, 0, own_axis), own_axis)
        result = split_axis(self(*inputs), result_axis, batch.size, Shape_i(1 + own_axis)(stack))
        return [swapaxes(result, 0, result_axis)]

    # Sizes

    def _geometry(self, require: Require, images: Dims, filters: Dims, gradient: Dims | None = None) -> Geometry:
        """Check the shapes against each other. `gradient` is that of the output, for the ops that are given it."""
        groups = self.num_groups
        fits = dim.equal(images[1], filters[1] * groups) * dim.equal(filters[0] % groups, 0)
        require(fits, f"the channels of {OPERANDS} do not agree, in {groups} group(s).", images, filters)

        padding: list[tuple[Dim, Dim]] = []
        out: Dims = ()
        possible = dim.product(dim.at_most(0, size) for size in images[2:])
        for k, mode in enumerate(per_axis(self.border_mode, self.convdim)):
            taps = filters[2 + k]
            span = (taps - 1) * self.filter_dilation[k] + 1
            before, after = axis_padding(mode, span)
            size = (images[2 + k] + before + after - span) // self.subsample[k] + 1
            padding.append((before, after))
            out = (*out, size)
            possible = possible * dim.at_most(0, size) * dim.less(0, taps)
        require(possible, f"{OPERANDS} give an impossible output size, {{}}.", images, filters, out)

        if gradient is not None:
            expected = (images[0], filters[0], *out)
            same = dim.product(dim.equal(a, b) for a, b in zip(gradient, expected, strict=True))
            message = f"{OPERANDS} give shape {{}}, but the gradient has {{}}."
            require(same, message, images, filters, expected, gradient)
            out = gradient[2:]
        return Geometry(
            batch=images[0],
            groups=groups,
            channels=filters[1],
            filters=filters[0] // groups,
            image=images[2:],
            window=filters[2:],
            out=out,
            padding=tuple(padding),
            stride=self.subsample,
            dilation=self.filter_dilation,
            flip=self.filter_flip,
        )


class AbstractConv(BaseAbstractConv):
    """`op(images, filters)`: (batch, channels, *image) convolved with (filters, channels of a group, *window)."""

    def make_node(self, img: TensorLike, kern: TensorLike) -> Node:
        images, filters = self._operands(img, kern)
        return self._node([images, filters], leading=(images.broadcastable[0], filters.broadcastable[0]))

    def shapes(self, require: Require, images: Dims, filters: Dims) -> Shapes:
        return [(images[0], filters[0], *self._geometry(require, images, filters).out)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        images, filters = inputs
        geometry = self._geometry(OnArrays(node, inputs), images.shape, filters.shape)
        output_storage[0][0] = Convolution(geometry).forward(images, filters)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        images, filters = inputs
        [g] = output_grads
        return [self._to_images(filters, g, images), self._to_filters(images, g, filters)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors | None:
        if not batch.mapped[1]:
            return self._folded(batch, own_axis=0, result_axis=0)
        return None if batch.mapped[0] or self.num_groups > 1 else self._folded(batch, own_axis=0, result_axis=1)

    def lower_to(self, ctx: Lowering, node: Node, images: View, filters: View) -> View:
        return convolution.forward(ctx, self._geometry(ctx.rule, images.shape, filters.shape), images, filters)


class AbstractConv_gradWeights(BaseAbstractConv):
    """`op(images, output gradient, window)`: the gradient of a convolution for its filters."""

    def make_node(self, img: TensorLike, topgrad: TensorLike, shape: TensorLike, add_assert_shape: bool = True) -> Node:
        images, gradient = self._operands(img, topgrad)
        inputs = [images, gradient, self._spatial(shape)]
        return self._node(inputs, leading=(gradient.broadcastable[1], images.broadcastable[1]))

    def _sizes(self, require: Require, images: Dims, gradient: Dims) -> Geometry:
        filters = (gradient[1], images[1] // self.num_groups, *require.sizes(2, self.convdim))
        return self._geometry(require, images, filters, gradient)

    def shapes(self, require: Require, images: Dims, gradient: Dims, _: Dims) -> Shapes:
        geometry = self._sizes(require, images, gradient)
        return [(gradient[1], geometry.channels, *geometry.window)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        images, gradient, _ = inputs
        geometry = self._sizes(OnArrays(node, inputs), images.shape, gradient.shape)
        output_storage[0][0] = Convolution(geometry).filter_gradient(images, gradient)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        images, gradient, _ = inputs
        [g] = output_grads
        return self.with_sizes([self._to_images(g, gradient, images), self._forward(images, g)], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors | None:
        if all(batch.mapped[:2]) or self.num_groups > 1:
            return None
        return self._folded(batch, own_axis=1, result_axis=1 if batch.mapped[0] else 0)

    def lower_to(self, ctx: Lowering, node: Node, images: View, gradient: View, _: None) -> View:
        return convolution.filter_gradient(ctx, self._sizes(ctx.rule, images.shape, gradient.shape), images, gradient)


class AbstractConv_gradInputs(BaseAbstractConv):
    """`op(filters, output gradient, image size)`: the gradient of a convolution for its images."""

    def make_node(
        self, kern: TensorLike, topgrad: TensorLike, shape: TensorLike, add_assert_shape: bool = True
    ) -> Node:
        filters, gradient = self._operands(kern, topgrad)
        inputs = [filters, gradient, self._spatial(shape)]
        one_channel = filters.broadcastable[1] and self.num_groups == 1
        return self._node(inputs, leading=(gradient.broadcastable[0], one_channel))

    def _sizes(self, require: Require, filters: Dims, gradient: Dims) -> Geometry:
        images = (gradient[0], filters[1] * self.num_groups, *require.sizes(2, self.convdim))
        return self._geometry(require, images, filters, gradient)

    def shapes(self, require: Require, filters: Dims, gradient: Dims, _: Dims) -> Shapes:
        geometry = self._sizes(require, filters, gradient)
        return [(geometry.batch, geometry.channels * geometry.groups, *geometry.image)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        filters, gradient, _ = inputs
        geometry = self._sizes(OnArrays(node, inputs), filters.shape, gradient.shape)
        output_storage[0][0] = Convolution(geometry).image_gradient(filters, gradient)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        filters, gradient, _ = inputs
        [g] = output_grads
        return self.with_sizes([self._to_filters(g, gradient, filters), self._forward(g, filters)], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors | None:
        if not batch.mapped[0]:
            return self._folded(batch, own_axis=0, result_axis=0)
        return None if batch.mapped[1] or self.num_groups > 1 else self._folded(batch, own_axis=1, result_axis=1)

    def lower_to(self, ctx: Lowering, node: Node, filters: View, gradient: View, _: None) -> View:
        return convolution.image_gradient(ctx, self._sizes(ctx.rule, filters.shape, gradient.shape), filters, gradient)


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


MakeOp: TypeAlias = Callable[..., BaseAbstractConv]  # takes the arguments of BaseAbstractConv that follow `convdim`


class Family(NamedTuple):
    """What makes the three ops for some number of spatial axes."""

    forward: MakeOp
    to_filters: MakeOp
    to_images: MakeOp


def family(convdim: int) -> Family:
    if convdim == 2:
        return Family(AbstractConv2d, AbstractConv2d_gradWeights, AbstractConv2d_gradInputs)
    if convdim == 3:
        return Family(AbstractConv3d, AbstractConv3d_gradWeights, AbstractConv3d_gradInputs)
    return Family(
        forward=partial(AbstractConv, convdim),
        to_filters=partial(AbstractConv_gradWeights, convdim),
        to_images=partial(AbstractConv_gradInputs, convdim),
    )
