"""float16 and bfloat16 in functions that are made of several ops."""

from __future__ import annotations

import typing
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from symgraph.dtype import FLOAT32
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import as_tensor_variable, upcast

P = ParamSpec("P")
R = TypeVar("R")


def rounded_once(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function of tensors, which gives one or a tuple, work on halves in float32 and round only its results."""

    @wraps(function)
    def wrapper(*args: P.args, **options: P.kwargs) -> R:
        tensors = [x for x in (*args, *options.values()) if isinstance(x, Tensor)]
        if not any(x.type.element.is_half for x in tensors):
            return function(*args, **options)
        dtype = upcast(*[x.dtype for x in tensors if x.type.element.is_continuous])

        def narrowed(result: Tensor) -> Tensor:
            return cast(result, dtype) if result.dtype == FLOAT32 else result

        wide: Callable[..., Any] = function
        results = wide(*map(_widened, args), **{name: _widened(x) for name, x in options.items()})
        return typing.cast("R", tuple(map(narrowed, results)) if isinstance(results, tuple) else narrowed(results))

    return wrapper


def _widened(x: object) -> object:
    return cast(x, FLOAT32) if isinstance(x, Tensor) and x.type.element.is_half else x


def widely(function: Callable[..., Tensor], *inputs: TensorLike) -> Tensor:
    """`function` of the inputs as tensors, `rounded_once`."""
    return rounded_once(function)(*map(as_tensor_variable, inputs))
