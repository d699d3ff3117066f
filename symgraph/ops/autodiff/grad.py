"""Reverse-mode differentiation."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from symgraph.config import config
from symgraph.errors import DisconnectedInputError, NullTypeGradError, built_at, node_error
from symgraph.graph.basic import Apply, Variable, on_behalf_of, toposort
from symgraph.ops.alloc import ones_like, zeros_like
from symgraph.ops.autodiff.markers import NullType, disconnected, is_disconnected
from symgraph.ops.ifelse import add_gradients, guarded, unguarded
from symgraph.ops.math import cast
from symgraph.ops.shape import patternbroadcast, with_axes_of
from symgraph.ops.type import TensorType, as_tensor_variable, complex_dtypes, discrete_dtypes

# Among gradients, None is a zero that has not been built. A variable with no entry is disconnected.
Gradients = dict[Variable, Any]


class Terms(dict[Any, Any]):
    """`known_grads` that are each only one term of a gradient: what reaches a variable from the others is added."""


def _is_discrete(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", None) in discrete_dtypes


def _is_null(gradient: Any) -> bool:
    return gradient is not None and isinstance(gradient.type, NullType)


def _zeros(variable: Any) -> Any:
    if not isinstance(variable.type, TensorType):
        return variable.zeros_like() if hasattr(variable, "zeros_like") else disconnected()
    return zeros_like(variable, config.floatX if _is_discrete(variable) else None)


def connection_pattern(node: Apply) -> list[list[bool]]:
    """For each input and each output, whether the input's values affect the output's."""
    pattern = node.op.connection_pattern(node)
    if [len(row) for row in pattern] != [len(node.outputs)] * len(node.inputs):
        raise node_error(ValueError, node, "connection_pattern must give a row for each input, a flag for each output.")
    return pattern


def _fit(gradient: Any, variable: Variable, node: Apply | None) -> Any:
    """Check a gradient against its variable, and give it the same broadcastable axes and a float dtype."""
    if gradient is None or _is_null(gradient) or not isinstance(variable.type, TensorType):
        return gradient
    if isinstance(gradient, Variable) and not isinstance(gradient.type, TensorType):
        return gradient
    gradient = as_tensor_variable(gradient)
    if gradient.ndim != variable.type.ndim:
        raise node_error(
            ValueError, node, f"the gradient of {variable} has rank {gradient.ndim}, not {variable.type.ndim}."
        )
    if gradient.dtype in complex_dtypes and variable.type.dtype not in complex_dtypes:
        gradient = gradient.real
    gradient = cast(gradient, config.floatX) if _is_discrete(gradient) else gradient
    return patternbroadcast(gradient, variable.type.broadcastable)


def _accumulate(grads: Gradients, variable: Variable, term: Any) -> None:
    total = grads.get(variable)
    if total is None or _is_null(term):
        grads[variable] = term
    elif term is not None and not _is_null(total):
        grads[variable] = add_gradients(total, term, variable)


def _pull_back(node: Apply, wanted: dict[int, list[Variable]], grads: Gradients) -> None:
    """Add to the gradients of the inputs at the positions `wanted`, each of which affects the outputs listed."""
    # An integer output is constant between its steps, so passes back zero.
    passed = {out: grads[out] for out in node.outputs if grads.get(out) is not None and not _is_discrete(out)}
    real = {out: gradient for out, gradient in passed.items() if not _is_null(gradient)}
    guard, bare = unguarded(list(real.values()))
    real = dict(zip(real, bare, strict=True))
    terms: Sequence[Any] = ()
    if any(out in real for outputs in wanted.values() for out in outputs):
        given = [real[out] if out in real else _zeros(out) if out in grads else disconnected() for out in node.outputs]
        terms = node.op.L_op(list(node.inputs), list(node.outputs), given)
        if not isinstance(terms, list | tuple) or len(terms) != len(node.inputs):
            raise node_error(ValueError, node, f"grad must return a list of {len(node.inputs)} gradients, not {terms}.")
    for position, outputs in wanted.items():
        variable, term = node.inputs[position], terms[position] if any(out in real for out in outputs) else None
        term = next((passed[out] for out in outputs if out in passed and out not in real), term)
        if not (isinstance(term, Variable) and is_disconnected(term)):
            term = term if term is None or isinstance(term, Variable) else as_tensor_variable(term)
            _accumulate(grads, variable, guarded(guard, _fit(term, variable, node), variable))


def backpropagate(
    known: Mapping[Any, Any],
    wrt: Iterable[Variable],
    constants: Iterable[Variable] = (),
    final: Container[Variable] = (),
) -> Gradients:
    """The gradient of every variable on a path from `wrt` to those of `known`. Nothing is added to those in `final`."""
    stop, affected, paths = set(constants), set(wrt), []
    for node in toposort(known, stop):
        if any(variable in affected for variable in node.inputs):
            rows = connection_pattern(node)
            reaches = {
                k: [out for out, flag in zip(node.outputs, rows[k], strict=True) if flag and out not in stop]
                for k, variable in enumerate(node.inputs)
                if variable in affected
            }
            affected.update(out for outputs in reaches.values() for out in outputs)
            paths.append((node, reaches))
    grads: Gradients = dict(known)
    for node, reaches in reversed(paths):
        wanted = {
            k: found
            for k, outputs in reaches.items()
            if node.inputs[k] not in final and (found := [out for out in outputs if out in grads])
        }
        if wanted:
            with on_behalf_of(node.line):
                _pull_back(node, wanted, grads)
    return grads


def grad(
    cost: Any,
    wrt: Any,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of the scalar `cost` with respect to `wrt`: a variable, or a list or tuple of them.

    No gradient passes through `consider_constant`. `known_grads` gives the whole gradient of some variables, in place
    of what would reach them; `cost` may then be None. Where the cost does not depend on a variable,
    `disconnected_inputs` says whether to "raise", "warn" or "ignore", and `return_disconnected` whether to give
    "zero", "None" or "Disconnected".
    """
    check_choice("disconnected_inputs", disconnected_inputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected, "zero", "none", "disconnected")
    check_choice("null_gradients", null_gradients, "raise", "return")
    variables = list(wrt) if isinstance(wrt, list | tuple) else [wrt]
    constants = list(consider_constant or ())
    for variable in [*variables, *constants]:
        if not isinstance(variable, Variable):
            raise TypeError(f"grad: expected a variable, got {variable!r}.")
    final = () if known_grads is None or isinstance(known_grads, Terms) else known_grads
    grads = backpropagate(_seeds(cost, known_grads), variables, constants, final)

    results: list[Any] = []
    for variable in variables:
        gradient = grads.get(variable)
        if _is_null(gradient) and null_gradients == "raise":
            raise NullTypeGradError(f"grad: cannot differentiate with respect to {variable}. {gradient.type.why_null}")  # type: ignore[union-attr]
        if variable not in grads:
            message = f"grad: the cost does not depend on {variable}.{built_at(variable)}"
            if disconnected_inputs == "raise":
                raise DisconnectedInputError(f"{message}\nPass disconnected_inputs='ignore' to get zeros.")
            if disconnected_inputs == "warn":
                warnings.warn(message, stacklevel=2)
            if return_disconnected.lower() != "zero":
                results.append(None if return_disconnected.lower() == "none" else disconnected())
                continue
        gradient = _zeros(variable) if gradient is None else gradient
        if isinstance(variable.type, TensorType) and isinstance(gradient.type, TensorType):
            gradient = with_axes_of(gradient, variable.type)
        results.append(gradient)
        if add_names and getattr(cost, "name", None) and variable.name and results[-1].owner and not results[-1].name:
            results[-1].name = f"(d{cost.name}/d{variable.name})"
    return (
        type(wrt)(results) if type(wrt) in (list, tuple) else results if isinstance(wrt, list | tuple) else results[0]
    )


def check_choice(name: str, value: str, *choices: str) -> None:
    if str(value).lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def _seeds(cost: Any, known_grads: Mapping[Variable, Any] | None) -> Gradients:
    if cost is None and known_grads is None:
        raise TypeError("grad: give a cost, or known_grads.")
    seeds: Gradients = {}
    for variable, gradient in (known_grads or {}).items():
        gradient = gradient if isinstance(gradient, Variable) else as_tensor_variable(gradient)
        if not is_disconnected(gradient):
            seeds[variable] = _fit(gradient, variable, None)
    if cost is not None:
        if not isinstance(cost, Variable) or getattr(cost.type, "ndim", None) != 0:
            raise TypeError(f"grad: the cost must be a scalar variable, not {getattr(cost, 'type', cost)!r}.")
        if cost not in (known_grads or ()):
            seeds[cost] = ones_like(cost, config.floatX if _is_discrete(cost) else None)
    return seeds
