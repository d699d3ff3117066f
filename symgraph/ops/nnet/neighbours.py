"""Patches of images as the rows of a matrix, and back."""

from __future__ import annotations

from typing import Any

from symgraph.ops import math
from symgraph.ops.alloc import arange, zeros
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.shape import Assert, Shape_i, reshape
from symgraph.ops.type import as_tensor_variable

MODES = ("valid", "ignore_borders", "half", "full", "wrap_centered")


def _positions(length: Any, size: Any, step: Any, mode: str) -> Any:
    """Along one axis, the position of each element of each patch. Those of padding lie outside the image."""
    size, step = math.cast(size, "int64"), math.cast(step, "int64")
    pad = {"half": size // 2, "wrap_centered": size // 2, "full": size - 1}.get(mode, 0)
    span = length - 1 if mode == "wrap_centered" else length + 2 * pad - size
    positions = (arange(span // step + 1) * step - pad).dimshuffle(0, "x") + arange(size)
    holds, problem = (size > 0) & (step > 0), "the shape and step must be positive"
    if mode == "valid":
        holds, problem = holds & (span >= 0) & math.eq(span % step, 0), 'in mode "valid" the patches must fit exactly'
    if mode == "wrap_centered":
        holds, problem = holds & math.eq(size % 2, 1), 'in mode "wrap_centered" the patches must have odd sizes'
        positions = positions % length
    return Assert(f"images2neibs: {problem}.", TypeError)(positions, holds)


def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Any:
    """A matrix with a row for each patch of each channel of each image. `neib_step` defaults to `neib_shape`.

    In `mode` "valid" the patches must fit exactly, while "ignore_borders" drops what is left over. "half" and "full"
    pad with zeros, like `conv2d`. "wrap_centered" centres a patch on each step, and wraps round the edges.
    """
    x, step = as_tensor_variable(ten4), neib_shape if neib_step is None else neib_step
    if mode not in MODES:
        raise ValueError(f"images2neibs: mode must be one of {', '.join(MODES)}; not {mode!r}.")
    if x.ndim != 4:
        raise TypeError(f"images2neibs: expected a tensor of rank 4, got {x.ndim}.")
    height, width = Shape_i(2)(x), Shape_i(3)(x)
    rows = _positions(height, neib_shape[0], step[0], mode).dimshuffle(0, "x", 1, "x")
    columns = _positions(width, neib_shape[1], step[1], mode).dimshuffle("x", 0, "x", 1)
    near_rows, near_columns = math.clip(rows, 0, height - 1), math.clip(columns, 0, width - 1)
    patches = x[:, :, near_rows, near_columns]
    if mode in ("half", "full"):
        patches = math.switch(math.eq(rows, near_rows) & math.eq(columns, near_columns), patches, zeros((), x.dtype))
    sizes = [Shape_i(k)(patches) for k in range(6)]
    return reshape(patches, [math.mul(*sizes[:4]), math.mul(*sizes[4:])])


def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Any:
    """The inverse of `images2neibs` with its default step. With "ignore_borders", what that dropped becomes zeros."""
    if mode not in MODES[:2]:
        raise ValueError(f'neibs2images: mode must be "valid" or "ignore_borders", not {mode!r}.')
    neibs, shape = as_tensor_variable(neibs), [original_shape[k] for k in range(4)]
    down, across = (math.cast(neib_shape[k], "int64") for k in range(2))
    rows, columns = shape[2] // down, shape[3] // across
    tiles = reshape(neibs, [*shape[:2], rows, columns, down, across]).dimshuffle(0, 1, 2, 4, 3, 5)
    if mode == "valid":
        return reshape(tiles, shape)
    covered = [rows * down, columns * across]
    return set_subtensor(
        zeros(shape, neibs.dtype)[:, :, : covered[0], : covered[1]], reshape(tiles, shape[:2] + covered)
    )
