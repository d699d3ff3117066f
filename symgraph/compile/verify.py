"""Check a symbolic gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgraph.compile.function import function
from symgraph.errors import GradientError
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.math import add, cast
from symgraph.ops.type import TensorType, as_tensor_variable

# For the narrowest dtype involved: the step, and the tolerance.
_DEFAULTS = {"float16": (1e-1, 5e-2), "float32": (3e-3, 1e-2), "float64": (1e-6, 1e-4)}


def verify_grad(
    fun: Callable[..., Any],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: Any = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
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
    for position, value in enumerate(point):
        if value.dtype.name not in _DEFAULTS:
            raise TypeError(f"verify_grad: input {position} must be of floats, not {value.dtype}.")
    inputs = [TensorType(value.dtype, [n == 1 for n in value.shape])(f"input {k}") for k, value in enumerate(point)]
    results = fun(*inputs)
    outputs = [as_tensor_variable(out) for out in (results if isinstance(results, list | tuple) else [results])]
    weights = [out.type() for out in outputs]
    cost = add(*((out * weight).sum() for out, weight in zip(outputs, weights, strict=True)))
    slopes = grad(cast(cost, outputs[0].dtype) if cast_to_output_type else cost, inputs, disconnected_inputs="ignore")
    forward = function(inputs, outputs, mode, on_unused_input="ignore")
    backward = function([*inputs, *weights], slopes, mode, on_unused_input="ignore")

    step, tolerance = max(_DEFAULTS[x.dtype] for x in (*inputs, *outputs) if x.dtype in _DEFAULTS)
    abs_tol, rel_tol = (tolerance if given is None else given for given in (abs_tol, rel_tol))
    rng = np.random.default_rng(0) if rng is None else rng
    tests = [
        [np.asarray(rng.uniform(0.5, 1.5, value.shape), value.dtype) for value in forward(*point)]
        for _ in range(n_tests)
    ]
    symbolic = [backward(*point, *test) for test in tests]
    for position, value in enumerate(point):
        numeric = _differences(forward, point, value, eps or step, tests)
        for got, want in zip((slopes[position] for slopes in symbolic), numeric, strict=True):
            _compare(position, np.asarray(got), want, abs_tol, rel_tol)


def _differences(forward: Any, point: list[Any], value: Any, step: float, tests: list[list[Any]]) -> Any:
    """For each test's weights, the slope along every element of `value`, which is one of `point`."""
    slopes = np.zeros((len(tests), *value.shape))
    for at in np.ndindex(value.shape):
        centre, ends = value[at], []
        for sign in (1, -1):
            value[at] = centre + sign * step
            ends.append((float(value[at]), forward(*point)))
        value[at] = centre
        (high, above), (low, below) = ends
        changes = [np.subtract(a, b, dtype="float64") for a, b in zip(above, below, strict=True)]
        with np.errstate(all="ignore"):
            slopes[(slice(None), *at)] = np.array([sum(map(np.vdot, test, changes)) for test in tests]) / (high - low)
    return slopes


def _compare(position: int, got: Any, want: Any, abs_tol: float, rel_tol: float) -> None:
    if got.shape != want.shape:
        raise GradientError(f"The gradient of input {position} has shape {got.shape}, not {want.shape}.")
    with np.errstate(all="ignore"):
        absolute = np.abs(got - want)
        relative = absolute / np.maximum(np.abs(got) + np.abs(want), 1e-8)
    wrong = ~((absolute <= abs_tol) | (relative <= rel_tol))
    if wrong.any():
        at = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, absolute, -1)), got.shape)))
        raise GradientError(
            f"The gradient of input {position} is wrong in {wrong.sum()} of {got.size} elements. "
            f"At element {at} it is {got[at]:.8g}, but finite differences give {want[at]:.8g}: "
            f"off by {absolute[at]:.2g} (abs_tol {abs_tol:g}) or relatively {relative[at]:.2g} (rel_tol {rel_tol:g})."
        )
