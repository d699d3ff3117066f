"""Grids for `bilinear_sample`, made of ordinary ops."""

from __future__ import annotations

from symgraph.ops import math
from symgraph.ops.alloc import alloc, arange
from symgraph.ops.dot import dot
from symgraph.ops.join import stack
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import as_tensor_variable
from symgraph.ops.vision.arguments import CheckLayout, as_floats, as_pair
from symgraph.ops.vision.sampling import bilinear_sample


def _to_grid(pixel: Tensor, size: Tensor) -> Tensor:
    """The grid's coordinate for a position in pixels. Along an axis of size 1 it is 0."""
    last = math.cast(size - 1, pixel.dtype)
    return math.switch(last > 0, (2 * pixel - last) / math.maximum(last, 1), 0)


def _pixels(size: Tensor, dtype: str) -> Tensor:
    return math.cast(arange(size), dtype)


def _as_affine_maps(value: TensorLike) -> Tensor:
    layout = "theta must have shape (N, 2, 3) or (N, 6)"
    theta = as_tensor_variable(value)
    if theta.ndim not in (2, 3):
        raise TypeError(f"affine_grid: {layout}, but it has {theta.ndim} dimensions.")
    check = CheckLayout(f"affine_grid's {layout}")
    if theta.ndim == 2:
        return check(as_floats("affine_grid", "theta", theta, "(N, 6)"), math.eq(theta.shape[1], 6))
    has_rows = check(as_floats("affine_grid", "theta", theta, "(N, 2, 3)"), math.eq(theta.shape[1], 2))
    return check(has_rows, math.eq(theta.shape[2], 3))


def affine_grid(theta: TensorLike, output_shape: TensorLike) -> Tensor:
    """The grid (N, 2, Ho, Wo) of the affine maps `theta`, (N, 2, 3) or (N, 6), which take the output to the input."""
    theta = _as_affine_maps(theta)
    batch = theta.shape[0]
    height, width = as_pair("affine_grid", "output_shape", output_shape)
    across = _to_grid(_pixels(width, theta.dtype), width)
    down = _to_grid(_pixels(height, theta.dtype), height)[:, None]
    points = stack([alloc(value, height, width) for value in (across, down, math.cast(1, theta.dtype))])
    moved = dot(theta.reshape((2 * batch, 3)), points.reshape((3, height * width)))
    return moved.reshape((batch, 2, height, width))


def flow_grid(flow: TensorLike) -> Tensor:
    """The grid that moves each pixel's sampling point by `flow` (N, 2, H, W), in pixels along x and along y."""
    flow = as_floats("flow_grid", "flow", flow, "(N, 2, H, W)")
    flow = CheckLayout("flow_grid's flow must have shape (N, 2, H, W)")(flow, math.eq(flow.shape[1], 2))
    height, width = flow.shape[2], flow.shape[3]
    across = flow[:, 0] + _pixels(width, flow.dtype)
    down = flow[:, 1] + _pixels(height, flow.dtype)[:, None]
    return stack([_to_grid(across, width), _to_grid(down, height)], axis=1)


def spatial_transformer(x: TensorLike, theta: TensorLike, output_shape: TensorLike | None = None) -> Tensor:
    """Warp `x` (N, C, H, W): `bilinear_sample` on the `affine_grid` of `theta`. By default the size stays the same."""
    x = as_floats("spatial_transformer", "x", x, "(N, C, H, W)")
    if output_shape is None:
        output_shape = x.shape[2], x.shape[3]
    return bilinear_sample(x, affine_grid(theta, output_shape))
