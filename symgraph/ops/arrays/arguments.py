"""How NumPy's functions read their arguments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.config import config
from symgraph.dtype import DTYPES
from symgraph.graph.basic import Constant
from symgraph.ops.checks import bad
from symgraph.ops.elemwise import DimShuffle, normalize_axis, pad_left
from symgraph.ops.math import cast, neq
from symgraph.ops.methods import Axes, Tensor, TensorLike
from symgraph.ops.shape import Reshape, Shape_i
from symgraph.ops.static import static_elements
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import as_tensor_variable, constant, upcast

_NUMBERS = int, float, complex  # by their exact types: NumPy's float64 is a float too, but has a dtype


def as_value(x: TensorLike) -> TensorLike:
    """`x`, where a Python bool is a value to store or compare with. It is a bool, not Theano's int8, and no mistake."""
    return constant(x, dtype="bool") if type(x) is bool else x


def as_array(x: TensorLike, ndim: int = 0) -> Tensor:
    """`x` as a tensor of at least rank `ndim`. A Python number is int64 or floatX."""
    [tensor] = operands(as_value(x))
    return pad_left(tensor, ndim)


def common_dtype(*values: TensorLike) -> str:
    """The dtype in which NumPy would combine these. A Python number settles only its kind, not its width."""
    strong = [as_tensor_variable(as_value(x)).dtype for x in values if type(x) not in _NUMBERS]
    kinds = {type(x) for x in values}
    dtype = DTYPES[upcast("bool", *strong)]
    if dtype.is_discrete and kinds & {float, complex}:
        dtype = DTYPES[config.floatX]
    if complex in kinds:
        return upcast(dtype, "complex64")
    if dtype.is_continuous or int not in kinds:
        return str(dtype)
    whole = "int64" if dtype.is_bool else str(dtype)
    limits = np.iinfo(whole)
    too_large = [constant(x).dtype for x in values if type(x) is int and not limits.min <= x <= limits.max]
    return upcast(whole, *too_large)  # where NumPy raises OverflowError


def operands(*values: TensorLike) -> list[Tensor]:
    """The values as tensors. Python numbers take their `common_dtype`, and the others keep their own."""
    tensors = [x if type(x) in _NUMBERS else as_tensor_variable(x) for x in values]
    dtype = common_dtype(*tensors)
    return [x if isinstance(x, Tensor) else constant(x, dtype=dtype) for x in tensors]


def in_dtype(value: TensorLike, dtype: str) -> Tensor:
    """Unlike `cast`, it does not round a Python number to floatX on the way."""
    return constant(value, dtype=dtype) if isinstance(value, int | float | complex) else cast(value, dtype)


def inexact(*values: TensorLike) -> list[Tensor]:
    """The values in their common dtype, or in floatX if that is of integers."""
    dtype = common_dtype(*values)
    return [in_dtype(x, config.floatX if DTYPES[dtype].is_discrete else dtype) for x in values]


def floating(x: TensorLike) -> Tensor:
    """`x`, as floatX if it is of integers."""
    return inexact(x)[0]


def truth(x: TensorLike) -> Tensor:
    """`x` as bools."""
    x = as_tensor_variable(x)
    return x if x.type.element.is_bool else neq(x, 0)


def sizes(x: Tensor) -> list[Tensor]:
    return [Shape_i(axis)(x) for axis in range(x.ndim)]


def known_length(caller: str, x: Tensor, axis: int) -> int:
    """The size of an axis that decides how many variables there are."""
    length = visible_length(x, axis)
    if length is None:
        fault = f"the size of axis {axis} of {x} must be known as the graph is built: give it with specify_shape"
        raise bad(caller, fault, TypeError)
    return length


def visible_length(x: Tensor, axis: int) -> int | None:
    """What the type says, or a constant, or the reshape that made the axis."""
    while x.type.shape[axis] is None and (shuffled := made_by(x, DimShuffle)):
        x, axis = shuffled.inputs[0], int(shuffled.op.new_order[axis])
    if isinstance(x, Constant):
        return int(x.data.shape[axis])
    if x.type.shape[axis] is not None:
        return x.type.shape[axis]
    if reshaped := made_by(x, Reshape):
        asked = (static_elements(reshaped.inputs[1]) or [None] * x.ndim)[axis]
        return None if asked == -1 else asked
    elements = static_elements(x) if x.ndim == 1 else None
    return None if elements is None else len(elements)


def ordered_axes(axis: Axes, ndim: int) -> list[int]:
    """One axis or several, counted from the front, in the order given. None means all."""
    if axis is None:
        return list(range(ndim))
    axes = [normalize_axis(one, ndim) for one in (axis if isinstance(axis, Sequence | np.ndarray) else [axis])]
    if len(set(axes)) < len(axes):
        raise ValueError(f"An axis is repeated in {axis}.")
    return axes


def along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """A vector laid along one axis of `ndim`, ready to broadcast along the others."""
    return vector.dimshuffle([0 if k == axis else "x" for k in range(ndim)])


def need_rank(caller: str, x: Tensor, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"at least {least}"
        if most is not None:
            wanted = f"{least}" if least == most else f"{least} to {most}"
        raise bad(caller, f"expected an array of {wanted} dimensions, but {x} has {x.ndim}")


def need_choice(caller: str, name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        kind = ValueError if isinstance(value, str) else TypeError
        raise bad(caller, f"{name} must be one of {', '.join(choices)}; not {value!r}", kind)
