"""Defining an elementwise function, and the chain rule that its gradient uses.

A gradient of zero says that the cost does not depend on an element: a `switch` did not select it, or a slice left it
out. It must stay zero even where the slope is infinite or NaN. So gradients are not multiplied by slopes with `*`,
but with `weighted` and `divided`, in which that zero is *strong*: it absorbs the other operand.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symgraph.kernel.expr import call, where
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.scalar import Gradient, OnArrays, OnExpressions, OnSizes, Rule, ScalarOp, floating, promoted
from symgraph.ops.tensor_op import Gradients


def row(
    name: str,
    nin: int,
    rule: Rule,
    numpy: OnArrays,
    emit: OnExpressions | str | None,
    gradient: Gradient | None = None,
    on_sizes: OnSizes | None = None,
) -> Elemwise:
    """Define an elementwise function. `emit` may be the name of a function of the C maths library.

    `gradient(z, g, *inputs)` is given the output and its gradient; it returns one term for each input, None for zero.
    """
    body = _c_function(emit) if isinstance(emit, str) else emit
    op = Elemwise(ScalarOp(name, nin, rule, numpy, body, gradient, on_sizes), name=name)
    op.__doc__ = f"Elementwise {name}."
    return op


def _c_function(name: str) -> OnExpressions:
    return lambda *args: call(name, *args)


def _product_gradient(z: Tensor, g: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return [masked_mul(g, b), masked_mul(g, a)]


def quotient_gradient(z: Tensor, g: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return [divided(g, y), -divided(masked_mul(g, z), y)]  # 0 / y does not depend on y


# The product is 0 where the first operand is.
strong_mul = row(
    "strong_mul",
    nin=2,
    rule=promoted,
    numpy=lambda a, b: np.where(a == 0, a, a * b),
    emit=lambda a, b: where(a.eq(0), a, a * b),
    gradient=_product_gradient,
)
# The product is 0 where either operand is.
masked_mul = row(
    "masked_mul",
    nin=2,
    rule=promoted,
    numpy=lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    emit=lambda a, b: where(a.eq(0) | b.eq(0), 0, a * b),
    gradient=_product_gradient,
)
# The quotient is 0 where the first operand is.
strong_div = row(
    "strong_div",
    nin=2,
    rule=floating,
    numpy=lambda a, b: np.where(a == 0, a, a / b),
    emit=lambda a, b: where(a.eq(0), a, a / b),
    gradient=quotient_gradient,
)


def weighted(gradient: Tensor, slope: Tensor) -> Tensor:
    """gradient * slope, and 0 where the gradient is. A slope of integers or bools is a mask, whose 0 is strong too."""
    return masked_mul(gradient, slope) if slope.type.element.is_discrete else strong_mul(gradient, slope)


def divided(gradient: Tensor, divisor: Tensor) -> Tensor:
    """gradient / divisor, and 0 where the gradient is."""
    return strong_div(gradient, divisor)


def slope(derivative: Callable[..., Tensor]) -> Gradient:
    """The gradient of z = f(x), whose slope is `derivative(z, x)`. That is given x in the dtype of z."""
    return lambda z, g, x: weighted(g, derivative(z, x.astype(z.dtype)))


def inverse_slope(divisor: Callable[..., Tensor]) -> Gradient:
    """Like `slope`, for a slope of 1 / `divisor(z, x)`."""
    return lambda z, g, x: divided(g, divisor(z, x.astype(z.dtype)))
