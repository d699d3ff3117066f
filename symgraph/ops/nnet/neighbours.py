"""Patches of images as the rows of a matrix, and back."""

from __future__ import annotations

from symgraph.ops import math
from symgraph.ops.alloc import arange, zeros
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.pool import Lengths
from symgraph.ops.shape import Assert, Shape_i, reshape
from symgraph.ops.type import as_tensor_variable

MODES = ("valid", "ignore_borders", "half", "full", "wrap_centered")


def _padding(size: Tensor, mode: str) -> Tensor | int:
    if mode in ("half", "wrap_centered"):
        return size // 2
    return size - 1 if mode == "full" else 0


def _positions(length: Tensor, size: TensorLike, step: TensorLike, mode: str) -> Tensor:
    """Along one axis, the position of each element of each patch. Those of padding lie outside the image."""
    size = math.cast(size, "int64")
    step = math.cast(step, "int64")
    pad = _padding(size, mode)
    span = length - 1 if mode == "wrap_centered" else length + 2 * pad - size
    starts = arange(span // step + 1) * step - pad
    positions = starts.dimshuffle(0, "x") + arange(size)

    holds = (size > 0) & (step > 0)
    problem = "the shape and step must be positive"
    if mode == "valid":
        holds = holds & (span >= 0) & math.eq(span % step, 0)
        problem = 'in mode "valid" the patches must fit exactly'
    elif mode == "wrap_centered":
        holds = holds & math.eq(size % 2, 1)
        problem = 'in mode "wrap_centered" the patches must have odd sizes'
        positions = positions % length
    return Assert(f"images2neibs: {problem}.", TypeError)(positions, holds)


def images2neibs(
    ten4: TensorLike, neib_shape: Lengths, neib_step: Lengths | None = None, mode: str = "valid"
) -> Tensor:
    """A matrix with a row for each patch of each channel of each image. `neib_step` defaults to `neib_shape`.

    In `mode` "valid" the patches must fit exactly, while "ignore_borders" drops what is left over. "half" and "full"
    pad with zeros, like `conv2d`. "wrap_centered" centres a patch on each step, and wraps round the edges.
    """
    x = as_tensor_variable(ten4)
    step = neib_shape if neib_step is None else neib_step
    if mode not in MODES:
        raise ValueError(f"images2neibs: mode must be one of {', '.join(MODES)}; not {mode!r}.")
    if x.ndim != 4:
        raise TypeError(f"images2neibs: expected a tensor of rank 4, got {x.ndim}.")
    height = Shape_i(2)(x)
    width = Shape_i(3)(x)
    rows = _positions(height, neib_shape[0], step[0], mode).dimshuffle(0, "x", 1, "x")
    columns = _positions(width, neib_shape[1], step[1], mode).dimshuffle("x", 0, "x", 1)
    near_rows = math.clip(rows, 0, height - 1)
    near_columns = math.clip(columns, 0, width - 1)
    patches = x[:, :, near_rows, near_columns]
    if mode in ("half", "full"):
        inside = math.eq(rows, near_rows) & math.eq(columns, near_columns)
        patches = math.switch(inside, patches, zeros((), x.dtype))
    sizes = [Shape_i(k)(patches) for k in range(6)]
    if x.type.has_sizes:  # a range of constant length has no size in its type, so the patches' own are unknown
        sizes[4:] = [math.cast(neib_shape[axis], "int64") for axis in range(2)]
    return reshape(patches, [math.mul(*sizes[:4]), math.mul(*sizes[4:])])


def neibs2images(neibs: TensorLike, neib_shape: Lengths, original_shape: Lengths, mode: str = "valid") -> Tensor:
    """The inverse of `images2neibs` with its default step. With "ignore_borders", what that dropped becomes zeros."""
    if mode not in ("valid", "ignore_borders"):
        raise ValueError(f'neibs2images: mode must be "valid" or "ignore_borders", not {mode!r}.')
    neibs = as_tensor_variable(neibs)
    shape = [original_shape[axis] for axis in range(4)]
    batch, channels, height, width = shape
    down = math.cast(neib_shape[0], "int64")
    across = math.cast(neib_shape[1], "int64")
    rows = height // down
    columns = width // across
    tiles = reshape(neibs, [batch, channels, rows, columns, down, across]).dimshuffle(0, 1, 2, 4, 3, 5)
    if mode == "valid":
        return reshape(tiles, shape)
    covered_height = rows * down
    covered_width = columns * across
    covered = reshape(tiles, [batch, channels, covered_height, covered_width])
    return set_subtensor(zeros(shape, neibs.dtype)[:, :, :covered_height, :covered_width], covered)
