"""Check a symbolic gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from symgraph.compile.function import Function, function
from symgraph.compile.mode import Mode
from symgraph.dtype import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, widened
from symgraph.errors import GradientError
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.math import add, cast
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.type import TensorType, as_tensor_variable

Builder: TypeAlias = Callable[..., TensorLike]  # from a variable for each input, to a variable or a list of them
Weights: TypeAlias = list[np.ndarray]  # an array for each output


class _Precision(NamedTuple):
    step: float
    tolerance: float


# By the narrowest dtype involved.
_DEFAULTS: dict[str, _Precision] = {
    BFLOAT16: _Precision(step=2e-1, tolerance=1e-1),
    FLOAT16: _Precision(step=1e-1, tolerance=5e-2),
    FLOAT32: _Precision(step=3e-3, tolerance=1e-2),
    FLOAT64: _Precision(step=1e-6, tolerance=1e-4),
}


def built_outputs(build: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
    """What `build` makes of `inputs`, as a list of host tensors."""
    built = build(*inputs)
    outputs = built if isinstance(built, list | tuple) else [built]
    return [as_tensor_variable(output) for output in outputs]


def verify_grad(
    fun: Builder,
    pt: Sequence[ArrayLike],
    n_tests: int = 2,
    rng: np.random.Generator | np.random.RandomState | None = None,
    eps: float | None = None,
    out_type: DTypeLike = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Mode | str | None = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raise GradientError unless the gradient of `fun` agrees with central differences at the point `pt`.

    `fun` takes a variable for each array in `pt`. Its outputs are summed with random weights, `n_tests` times. An
    element fails when it is outside both `abs_tol` and `rel_tol`; these and the step `eps` default by dtype.
    """
    if not isinstance(pt, list | tuple):
        raise TypeError("verify_grad: pt must be a list, with a value for each input.")
    point = [np.array(value) for value in pt]
    inputs = []
    for position, value in enumerate(point):
        if value.dtype.name not in _DEFAULTS:
            raise TypeError(f"verify_grad: input {position} must be of floats, not {value.dtype}.")
        kind = TensorType(value.dtype, [size == 1 for size in value.shape])
        inputs.append(kind(f"input {position}"))
    outputs = built_outputs(fun, inputs)
    weights = [out.type() for out in outputs]
    cost = add(*[(out * weight).sum() for out, weight in zip(outputs, weights, strict=True)])
    if cast_to_output_type:
        cost = cast(cost, outputs[0].dtype)
    slopes = grad(cost, inputs, disconnected_inputs="ignore")
    forward = function(inputs, outputs, mode, on_unused_input="ignore")
    backward = function([*inputs, *weights], slopes, mode, on_unused_input="ignore")

    precisions = [_DEFAULTS[x.dtype] for x in (*inputs, *outputs) if x.dtype in _DEFAULTS]
    coarsest = max(precisions, key=lambda precision: precision.step)
    if abs_tol is None:
        abs_tol = coarsest.tolerance
    if rel_tol is None:
        rel_tol = coarsest.tolerance
    if rng is None:
        rng = np.random.default_rng(0)
    tests = [
        [np.asarray(rng.uniform(0.5, 1.5, value.shape), value.dtype) for value in forward(*point)]
        for _ in range(n_tests)
    ]
    symbolic = [backward(*point, *test) for test in tests]
    for position in range(len(point)):
        numeric = _differences(forward, point, position, eps or coarsest.step, tests)
        for gradients, want in zip(symbolic, numeric, strict=True):
            _compare(position, widened(gradients[position]), want, abs_tol, rel_tol)


def _differences(
    forward: Function, point: Sequence[np.ndarray], position: int, step: float, tests: Sequence[Weights]
) -> np.ndarray:
    """For each test's weights, the slope along every element of one input."""
    value = point[position]
    slopes = np.zeros((len(tests), *value.shape))
    for at in np.ndindex(value.shape):
        centre = value[at]
        value[at] = centre + step
        high = float(value[at])  # as rounded to the dtype
        above = forward(*point)
        value[at] = centre - step
        low = float(value[at])
        below = forward(*point)
        value[at] = centre
        changes = [np.subtract(widened(a), widened(b), dtype="float64") for a, b in zip(above, below, strict=True)]
        with np.errstate(all="ignore"):
            weighted = np.array([sum(map(np.vdot, map(widened, weights), changes)) for weights in tests])
            slopes[(slice(None), *at)] = weighted / (high - low)
    return slopes


def _compare(position: int, got: np.ndarray, want: np.ndarray, abs_tol: float, rel_tol: float) -> None:
    if got.shape != want.shape:
        raise GradientError(f"The gradient of input {position} has shape {got.shape}, not {want.shape}.")
    with np.errstate(all="ignore"):
        absolute = np.abs(got - want)
        relative = absolute / np.maximum(np.abs(got) + np.abs(want), 1e-8)
    wrong = ~((absolute <= abs_tol) | (relative <= rel_tol))  # so that NaN is wrong
    if wrong.any():
        worst = np.argmax(np.where(wrong, absolute, -1))
        at = tuple([int(index) for index in np.unravel_index(worst, got.shape)])
        raise GradientError(
            f"The gradient of input {position} is wrong in {wrong.sum()} of {got.size} elements. "
            f"At element {at} it is {got[at]:.8g}, but finite differences give {want[at]:.8g}: "
            f"off by {absolute[at]:.2g} (abs_tol {abs_tol:g}) or relatively {relative[at]:.2g} (rel_tol {rel_tol:g})."
        )
