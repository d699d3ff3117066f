"""Optimisers. Each gives the `updates` of one training step, for `function`.

`parameters` are shared variables: one, or lists, tuples and dicts of them. `cost_or_gradients` is a scalar cost, or
else gradients that are nested as the parameters are. A rate or a coefficient is a number or a scalar variable.

An optimiser's state is new shared variables, among the keys of the updates. They lie on their parameter's device and
have its dtype, except that a half float's state and arithmetic are float32.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from symgraph.errors import user_line
from symgraph.gpu.type import GpuArrayType
from symgraph.graph.basic import Variable
from symgraph.graph.shared import shared
from symgraph.ops.arrays.arguments import in_dtype
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.math import add, cast, conj, expm1, imag, log, real, sqr, sqrt, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.scalar import floating
from symgraph.ops.scan.interface import OrderedUpdates
from symgraph.ops.shape import with_axes_of
from symgraph.ops.trees import leaves, with_leaves
from symgraph.ops.type import TensorSharedVariable, as_tensor_variable, constant, shapes_agree

__all__ = ["adam", "adamw", "clip_by_global_norm", "global_norm", "sgd"]

Scalar: TypeAlias = float | Tensor
Tree: TypeAlias = TensorLike | Iterable[object]  # one tensor, or lists, tuples and dicts of them


class _Weight:
    """A parameter, with its value and the way uphill in the dtype that its step is worked out in."""

    def __init__(self, parameter: TensorSharedVariable, gradient: Tensor, place: str) -> None:
        self.parameter = parameter
        self.name = parameter.name or f"parameters{place}"
        self.dtype = parameter.type.element.compute
        self.real_dtype = self.dtype.part
        self.target = parameter.type.context_name if isinstance(parameter.type, GpuArrayType) else "cpu"
        self.value = cast(parameter, self.dtype)
        slope = with_axes_of(cast(gradient, self.dtype), parameter.type)
        self.slope = conj(slope) if self.dtype.is_complex else slope

    def number(self, value: Scalar) -> Tensor:
        """A coefficient that does not widen the step."""
        return in_dtype(value, self.real_dtype)

    def new_state(self, role: str, dtype: str) -> TensorSharedVariable:
        """Zeros, with the parameter's shape and device."""
        kind = self.parameter.type
        zeros = np.zeros(self.parameter.get_value(borrow=True, return_internal_type=True).shape, dtype)
        state: TensorSharedVariable = shared(
            zeros,
            f"{self.name}.{role}",
            borrow=True,
            broadcastable=kind.broadcastable,
            shape=kind.shape if kind.has_sizes else None,
            target=self.target,
        )
        return state

    def decayed_slope(self, weight_decay: Scalar) -> Tensor:
        """The slope, with that of the penalty weight_decay / 2 * |w|²."""
        return self.slope if _is_zero(weight_decay) else self.slope + self.number(weight_decay) * self.value


def _is_zero(value: Scalar) -> bool:
    return not isinstance(value, Variable) and value == 0


def _squared_size(x: Tensor) -> Tensor:
    return sqr(real(x)) + sqr(imag(x)) if x.type.element.is_complex else sqr(x)


def _check_scalars(caller: str, below: float = math.inf, **values: Scalar) -> None:
    for name, value in values.items():
        if getattr(value, "ndim", 0) or not isinstance(value, Tensor | int | float | np.number | np.ndarray):
            raise TypeError(f"{caller}: {name} must be a number or a scalar variable, not {value!r}.\nAt {user_line()}")
        if not isinstance(value, Variable) and not 0 <= value < below:
            raise ValueError(f"{caller}: {name} must be in [0, {below}), not {value}.\nAt {user_line()}")


def _checked_parameters(caller: str, parameters: object) -> dict[TensorSharedVariable, str]:
    """Each parameter, with its path in the tree."""
    places: dict[TensorSharedVariable, str] = {}
    for place, parameter in leaves(parameters):
        if not (isinstance(parameter, TensorSharedVariable) and parameter.type.element.is_continuous):
            found = f"{parameter}, a {parameter.type}" if isinstance(parameter, Variable) else type(parameter)
            fault = f"parameters{place} must be a shared tensor of floats, not {found}"
            raise TypeError(f"{caller}: {fault}.\nAt {user_line()}")
        if parameter in places:
            both = f"parameters{places[parameter]} and parameters{place}"
            raise ValueError(f"{caller}: {both} are the same variable.\nAt {user_line()}")
        places[parameter] = place
    return places


def _at_paths(caller: str, gradients: Tree, paths: list[str]) -> list[TensorLike]:
    given = dict(leaves(gradients))
    for path in paths:
        if path not in given:
            raise ValueError(f"{caller}: there is no gradient for parameters{path}.\nAt {user_line()}")
    if extra := given.keys() - set(paths):
        raise ValueError(f"{caller}: there is no parameter for gradients{min(extra)}.\nAt {user_line()}")
    return [given[path] for path in paths]


def _weights(caller: str, cost_or_gradients: Tree, parameters: Tree) -> list[_Weight]:
    if isinstance(parameters, Iterable) and not isinstance(parameters, Variable | Mapping | tuple | np.ndarray):
        parameters = list(parameters)  # such as the values of a dict
    places = _checked_parameters(caller, parameters)
    if isinstance(cost_or_gradients, Tensor) and not (cost_or_gradients.ndim and isinstance(parameters, Variable)):
        gradients = grad(cost_or_gradients, list(places))
    else:
        gradients = _at_paths(caller, cost_or_gradients, list(places.values()))
    weights = []
    for (parameter, place), given in zip(places.items(), gradients, strict=True):
        gradient = as_tensor_variable(given)
        if not shapes_agree(gradient.type.shape, parameter.type.shape):
            shapes = f"has shape {parameter.type.shape}, but its gradient {gradient.type.shape}"
            raise ValueError(f"{caller}: parameters{place} {shapes}.\nAt {user_line()}")
        weights.append(_Weight(parameter, gradient, place))
    return weights


def sgd(
    cost_or_gradients: Tree,
    parameters: Tree,
    learning_rate: Scalar = 0.01,
    momentum: Scalar = 0,
    nesterov: bool = False,
    weight_decay: Scalar = 0,
) -> OrderedUpdates:
    """Gradient descent, perhaps with momentum.

    With g = gradient + weight_decay * w, the velocity v becomes momentum * v + g. The step is -learning_rate * v, or
    with `nesterov`, -learning_rate * (g + momentum * v).
    """
    _check_scalars("sgd", learning_rate=learning_rate, momentum=momentum, weight_decay=weight_decay)
    if nesterov and _is_zero(momentum):
        raise ValueError(f"sgd: nesterov needs a momentum.\nAt {user_line()}")
    updates = OrderedUpdates()
    for weight in _weights("sgd", cost_or_gradients, parameters):
        step = weight.decayed_slope(weight_decay)
        if not _is_zero(momentum):
            velocity = weight.new_state("velocity", weight.dtype)
            updates[velocity] = new_velocity = weight.number(momentum) * velocity + step
            step = step + weight.number(momentum) * new_velocity if nesterov else new_velocity
        updates[weight.parameter] = cast(weight.value - weight.number(learning_rate) * step, weight.parameter.dtype)
    return updates


def adam(
    cost_or_gradients: Tree,
    parameters: Tree,
    learning_rate: Scalar = 0.001,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    weight_decay: Scalar = 0,
) -> OrderedUpdates:
    """Adam (Kingma and Ba, 2015). `weight_decay` times the parameter is added to its gradient.

    The step is -learning_rate * m / (sqrt(v) + epsilon), where m and v are running means of the gradient and of its
    square, corrected for having started at 0.
    """
    return _adam("adam", cost_or_gradients, parameters, learning_rate, beta1, beta2, epsilon, weight_decay, False)


def adamw(
    cost_or_gradients: Tree,
    parameters: Tree,
    learning_rate: Scalar = 0.001,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    weight_decay: Scalar = 0.01,
) -> OrderedUpdates:
    """`adam` with decoupled decay (Loshchilov and Hutter, 2019): a step also takes learning_rate * weight_decay * w."""
    return _adam("adamw", cost_or_gradients, parameters, learning_rate, beta1, beta2, epsilon, weight_decay, True)


class _AdamClock:
    """The number of the step and the factors that follow from it, for the parameters of one device and dtype.

    It counts in floats, which keeps it on the device. In float32 it stops at 2²⁴, long after the factors have.
    """

    def __init__(self, weight: _Weight, learning_rate: Scalar, beta1: Scalar, beta2: Scalar) -> None:
        self.steps = shared(np.zeros((), weight.real_dtype), "adam.steps", target=weight.target)
        self.step = self.steps + 1
        self.rate = weight.number(learning_rate) / self._weight_so_far(beta1)
        self.root_scale = 1 / sqrt(self._weight_so_far(beta2))

    def _weight_so_far(self, beta: Scalar) -> Tensor:
        """1 - beta ** step. In float32 that formula would have few digits left."""
        with np.errstate(divide="ignore"):
            logarithm = log(beta) if isinstance(beta, Variable) else np.log(float(beta))
        return -expm1(self.step * in_dtype(logarithm, self.step.dtype))


def _adam(
    caller: str,
    cost_or_gradients: Tree,
    parameters: Tree,
    learning_rate: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    weight_decay: Scalar,
    decoupled: bool,
) -> OrderedUpdates:
    _check_scalars(caller, learning_rate=learning_rate, epsilon=epsilon, weight_decay=weight_decay)
    _check_scalars(caller, below=1, beta1=beta1, beta2=beta2)
    updates = OrderedUpdates()
    clocks: dict[tuple[str | None, str], _AdamClock] = {}
    for weight in _weights(caller, cost_or_gradients, parameters):
        key = weight.target, weight.real_dtype
        if key not in clocks:
            clocks[key] = _AdamClock(weight, learning_rate, beta1, beta2)
        clock = clocks[key]
        updates[clock.steps] = clock.step

        number = weight.number
        slope = weight.slope if decoupled else weight.decayed_slope(weight_decay)
        mean = weight.new_state("mean", weight.dtype)
        square = weight.new_state("square", weight.real_dtype)
        updates[mean] = new_mean = number(beta1) * mean + number(1 - beta1) * slope
        updates[square] = new_square = number(beta2) * square + number(1 - beta2) * _squared_size(slope)

        step = clock.rate * new_mean / (sqrt(new_square) * clock.root_scale + number(epsilon))
        if decoupled and not _is_zero(weight_decay):
            step += number(learning_rate) * number(weight_decay) * weight.value
        updates[weight.parameter] = cast(weight.value - step, weight.parameter.dtype)
    return updates


def _widened(gradient: TensorLike) -> Tensor:
    gradient = as_tensor_variable(gradient)
    return cast(gradient, floating(gradient.type.element.compute).result)


def global_norm(gradients: Tree) -> Tensor:
    """The Euclidean norm of all the elements of all the `gradients`. That of half floats is float32."""
    totals = [_squared_size(_widened(gradient)).sum() for _, gradient in leaves(gradients)]
    return sqrt(add(*totals)) if totals else constant(0, dtype="float32")


def clip_by_global_norm(gradients: Tree, max_norm: Scalar) -> Any:
    """The `gradients`, all scaled by one factor so that their `global_norm` is at most `max_norm`."""
    if isinstance(max_norm, Variable) or max_norm != math.inf:
        _check_scalars("clip_by_global_norm", max_norm=max_norm)
    norm = global_norm(gradients)
    limit = in_dtype(max_norm, norm.dtype)
    factor = switch(norm <= limit, 1, limit / norm)
    clipped = []
    for _, given in leaves(gradients):
        gradient = as_tensor_variable(given)
        wide = _widened(gradient)
        scaled = wide * cast(factor, wide.dtype)
        clipped.append(cast(scaled, gradient.dtype) if gradient.type.element.is_continuous else scaled)
    return with_leaves(gradients, clipped)
