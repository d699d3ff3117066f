"""float16 and bfloat16 in functions that are made of several ops."""

from __future__ import annotations

from collections.abc import Callable

from symgraph.dtype import FLOAT32
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import as_tensor_variable, upcast


def widely(function: Callable[..., Tensor], *inputs: TensorLike) -> Tensor:
    """`function` of the inputs. For halves all of it is done in float32, and only its result is rounded."""
    tensors = [as_tensor_variable(x) for x in inputs]
    halves = [x.dtype for x in tensors if x.type.element.is_half]
    if not halves:
        return function(*tensors)
    result = function(*[cast(x, FLOAT32) if x.type.element.is_half else x for x in tensors])
    floats = [x.dtype for x in tensors if x.type.element.is_continuous]
    return cast(result, upcast(*floats)) if result.dtype == FLOAT32 else result
