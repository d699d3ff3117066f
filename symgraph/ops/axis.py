"""An axis that is an input of its node, and so need not be known until the function runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require
from symgraph.graph.basic import Constant, Variable
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.math import add, eq, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import Shape_i, as_int64
from symgraph.ops.type import as_tensor_variable, constant


def is_symbolic(axis: object) -> bool:
    return isinstance(axis, Variable) and not isinstance(axis, Constant)


def as_axis(axis: TensorLike, ndim: int) -> Tensor:
    """An axis of an array of rank `ndim`, as an integer scalar. A constant is checked, and counts from the front."""
    if not is_symbolic(axis):
        return constant(normalize_axis(axis, ndim))
    variable = as_tensor_variable(axis)
    if variable.ndim or not variable.type.element.is_integer:
        raise TypeError(f"An axis must be an integer scalar, but {variable} is a {variable.type}.")
    if not ndim:
        raise ValueError(f"An array of no dimensions has no axis {variable}.")
    return variable


def is_axis(axis: Tensor, ndim: int) -> list[Tensor]:
    """For each axis, whether it is that one. Whatever op takes `axis` checks its range."""
    counted = as_int64(axis) % ndim
    return [eq(counted, k) for k in range(ndim)]


def size_of(x: Tensor, axis: Tensor) -> Tensor:
    """`x.shape[axis]`, as arithmetic on sizes."""
    if isinstance(axis, Constant):
        return Shape_i(normalize_axis(axis, x.ndim))(x)
    return add(*[flag * Shape_i(k)(x) for k, flag in enumerate(is_axis(axis, x.ndim))])


def axis_flags(require: Require, position: int, ndim: int) -> Dims:
    """`is_axis` for a shape rule, of the input at `position`. The flags are ints if that is a constant."""
    axis = require.size(position)
    in_range = dim.at_most(-ndim, axis) * dim.less(axis, ndim)
    message = "axis {} is out of bounds for an array of {} dimensions."
    require(in_range, message, axis, ndim, kind=np.exceptions.AxisError)
    return (1,) if ndim == 1 else tuple([dim.equal(axis % ndim, k) for k in range(ndim)])


def length_along(flags: Dims, shape: Sequence[Dim]) -> Dim:
    """The size of the flagged axis."""
    length = shape[0]
    for flag, size in zip(flags, shape, strict=True):
        length = dim.select(flag, size, length)
    return length


def with_length(flags: Dims, shape: Sequence[Dim], length: Dim) -> list[Dim]:
    """`shape`, with another size on the flagged axis."""
    return [dim.select(flag, length, size) for flag, size in zip(flags, shape, strict=True)]


def axis_in_stack(axis: Tensor, ndim: int) -> Tensor:
    """An axis of an array of rank `ndim`, as that of a stack of those. One that is out of bounds stays so."""
    if isinstance(axis, Constant):
        return constant(normalize_axis(axis, ndim) + 1)
    axis = as_int64(axis)
    return switch(axis < -ndim, axis - 1, switch(axis < 0, axis, axis + 1))
