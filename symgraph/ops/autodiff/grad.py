"""Reverse-mode differentiation."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

from symgraph import ops
from symgraph.config import config
from symgraph.dtype import DTYPES, DType
from symgraph.errors import DisconnectedInputError, NullTypeGradError, built_at, node_error
from symgraph.graph.basic import Apply, Variable, on_behalf_of, toposort
from symgraph.graph.op import has_hook
from symgraph.ops.alloc import ones_like, zeros_like
from symgraph.ops.autodiff.markers import NullType, disconnected, is_disconnected
from symgraph.ops.ifelse import add_gradients, guarded, sum_of, unguarded
from symgraph.ops.math import cast, real
from symgraph.ops.mention import mentioning
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import patternbroadcast, with_axes_of
from symgraph.ops.trees import leaves, with_leaves
from symgraph.ops.type import as_tensor_variable, is_tensor, shapes_agree

# Each variable's gradient. None is a zero that has not been built, and a variable with no entry is disconnected.
GradientMap: TypeAlias = dict[Variable, Variable | None]
# For the positions of some of a node's inputs, the outputs that each affects.
Reach: TypeAlias = dict[int, list[Variable]]

KeyT = TypeVar("KeyT", bound=Variable)


class Terms(dict[Variable, Variable]):
    """`known_grads` that are each only one term of a gradient: what reaches a variable from the others is added."""

    def add(self, variable: Variable, term: Variable) -> None:
        self[variable] = sum_of(self[variable], term) if variable in self else term


def as_variable(value: TensorLike) -> Variable:
    """A variable of any type as it is; a value as a tensor."""
    return value if isinstance(value, Variable) else as_tensor_variable(value)


def element_of(variable: Variable) -> DType | None:
    """The row for the variable's dtype, if it has one. A type that a user defined may."""
    return DTYPES.get(getattr(variable.type, "dtype", ""))


def _is_discrete(variable: Variable) -> bool:
    element = element_of(variable)
    return element is not None and element.is_discrete


def _is_null(gradient: Variable | None) -> bool:
    return gradient is not None and isinstance(gradient.type, NullType)


def zero_gradient(variable: Variable) -> Variable:
    """Zeros that could be the variable's gradient. A type that is not a tensor's has them only by `zeros_like`."""
    if is_tensor(variable):
        return zeros_like(variable, config.floatX if _is_discrete(variable) else None)
    zeros: Variable = variable.zeros_like() if hasattr(variable, "zeros_like") else disconnected()
    return zeros


def connection_pattern(node: Apply) -> list[list[bool]]:
    """For each input and each output, whether the input's values affect the output's."""
    if not has_hook(node.op, "connection_pattern"):
        return [[True] * len(node.outputs) for _ in node.inputs]
    pattern = node.op.connection_pattern(node)
    if [len(row) for row in pattern] != [len(node.outputs)] * len(node.inputs):
        raise node_error(ValueError, node, "connection_pattern must give a row for each input, a flag for each output.")
    return pattern


def sources(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> dict[Variable, set[Variable]]:
    """For each variable under `outputs`, those of `inputs` whose values affect it. A constant has no entry."""
    found = {x: {x} for x in inputs}
    for node in toposort(outputs):
        rows = list(zip(node.inputs, connection_pattern(node), strict=True))
        for k, output in enumerate(node.outputs):
            found[output] = set().union(*[found.get(x, ()) for x, row in rows if row[k]])
    return found


def _fit(gradient: Variable, variable: Variable, node: Apply | None) -> Variable:
    """Check a gradient against its variable, and give it the same broadcastable axes and a float dtype."""
    if not (is_tensor(variable) and is_tensor(gradient)):
        return gradient
    term = as_tensor_variable(gradient)
    kind = variable.type
    if term.ndim != kind.ndim:
        raise node_error(ValueError, node, f"the gradient of {variable} has rank {term.ndim}, not {kind.ndim}.")
    if kind.has_sizes and term.type.has_sizes and not shapes_agree(term.type.shape, kind.shape):
        raise node_error(ValueError, node, f"the gradient of {variable} has shape {term.type.shape}, not {kind.shape}.")
    if term.type.element.is_complex and not kind.element.is_complex:
        term = real(term)
    if term.type.element.is_discrete:
        term = cast(term, config.floatX)
    return patternbroadcast(term, kind.broadcastable)


def _accumulate(grads: GradientMap, variable: Variable, term: Variable | None) -> None:
    total = grads.get(variable)
    if total is None or _is_null(term):
        grads[variable] = term
    elif term is not None and not _is_null(total):
        grads[variable] = add_gradients(total, term, variable)


def _in_dtype_of(gradient: Variable, output: Variable) -> Variable:
    """As in Theano, an op is given gradients in its outputs' dtypes, so that a wider cost widens nothing before it."""
    if is_tensor(output) and is_tensor(gradient) and gradient.dtype != output.dtype:
        return cast(gradient, output.dtype)
    return gradient


def _ask_op(node: Apply, defined: Mapping[Variable, Variable], grads: GradientMap) -> Sequence[Variable | None]:
    """What the op's `L_op` gives. An output that is not among `defined` counts as zero if it is connected at all."""
    given = []
    for output in node.outputs:
        if output in defined:
            given.append(_in_dtype_of(defined[output], output))
        else:
            given.append(zero_gradient(output) if output in grads else disconnected())
    terms = node.op.L_op(list(node.inputs), list(node.outputs), given)
    if not isinstance(terms, list | tuple) or len(terms) != len(node.inputs):
        raise node_error(ValueError, node, f"grad must return a list of {len(node.inputs)} gradients, not {terms}.")
    return terms


def _pull_back(node: Apply, wanted: Reach, grads: GradientMap, final: Container[Variable]) -> None:
    """Add to the gradients of the inputs that are `wanted`."""
    defined: dict[Variable, Variable] = {}
    undefined: dict[Variable, Variable] = {}
    for output in node.outputs:
        gradient = grads.get(output)
        if gradient is None:
            continue
        passes_zero = _is_discrete(output)  # an integer is constant between its steps
        if _is_null(gradient) and (output in final or not passes_zero):
            undefined[output] = gradient
        elif not passes_zero:
            defined[output] = gradient
    guard, bare = unguarded(list(defined.values()))
    reached = [position for position, outputs in wanted.items() if not defined.keys().isdisjoint(outputs)]
    terms = _ask_op(node, dict(zip(defined, bare, strict=True)), grads) if reached else ()

    for position, outputs in wanted.items():
        variable = node.inputs[position]
        nulls = [undefined[output] for output in outputs if output in undefined]
        term = terms[position] if position in reached else None
        if nulls:
            _accumulate(grads, variable, nulls[0])
        elif term is None:
            _accumulate(grads, variable, None)
        elif not is_disconnected(term := as_variable(term)):
            _accumulate(grads, variable, guarded(guard, _fit(term, variable, node), variable))


def _paths(nodes: Sequence[Apply], wrt: Iterable[Variable], stop: set[Variable]) -> dict[Apply, Reach]:
    """Those of the sorted `nodes` through which `wrt` affects anything."""
    affected = set(wrt)
    paths = {}
    for node in nodes:
        if affected.isdisjoint(node.inputs):
            continue
        reach: Reach = {}
        for position, row in enumerate(connection_pattern(node)):
            if node.inputs[position] in affected:
                reach[position] = [out for out, flag in zip(node.outputs, row, strict=True) if flag and out not in stop]
        affected.update(*reach.values())
        paths[node] = reach
    return paths


def backpropagate(
    known: Mapping[Variable, Variable],
    wrt: Collection[Variable],
    constants: Iterable[Variable] = (),
    final: Collection[Variable] = (),
) -> GradientMap:
    """The gradients of those of `wrt` that affect the variables of `known`. Nothing is added to those in `final`."""
    stop = set(constants)
    route = ops.stable.route.stable_route(known, wrt, stop, kept={*stop, *final, *wrt})
    in_the_way = route.in_the_way.intersection(wrt).difference(stop, final)
    others = [x for x in wrt if x not in in_the_way]
    if not (in_the_way and others):
        return _along(route.nodes, known, wrt, stop, final)
    # Asking for a probability's gradient too must not spoil those of the weights, so they take a route of their own.
    around = ops.stable.route.stable_route(known, others, stop, kept={*stop, *final, *others})
    return _along(route.nodes, known, in_the_way, stop, final) | _along(around.nodes, known, others, stop, final)


def _along(
    nodes: Sequence[Apply],
    known: Mapping[Variable, Variable],
    wrt: Collection[Variable],
    stop: set[Variable],
    final: Container[Variable],
) -> GradientMap:
    grads: GradientMap = dict(known)
    for node, reach in reversed(_paths(nodes, wrt, stop).items()):
        wanted: Reach = {}
        for position, outputs in reach.items():
            connected = [output for output in outputs if output in grads]
            if connected and node.inputs[position] not in final:
                wanted[position] = connected
        if wanted:
            with on_behalf_of(node.line):
                _pull_back(node, wanted, grads, final)
    return {x: grads[x] for x in wrt if x in grads}


@overload
def grad(
    cost: Variable | None,
    wrt: Tensor,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[KeyT, TensorLike] | None = None,
) -> Tensor: ...
@overload
def grad(
    cost: Variable | None,
    wrt: Variable | Sequence[object] | Mapping[Any, object],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[KeyT, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any: ...
def grad(
    cost: Variable | None,
    wrt: Variable | Sequence[object] | Mapping[Any, object],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[KeyT, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of the scalar `cost` with respect to `wrt`: a variable, or lists, tuples and dicts of them.

    The result is nested as `wrt` is.

    No gradient passes through `consider_constant`. `known_grads` gives the whole gradient of some variables, in place
    of what would reach them; `cost` may then be None. Where the cost does not depend on a variable,
    `disconnected_inputs` says whether to "raise", "warn" or "ignore", and `return_disconnected` whether to give
    "zero", "None" or "Disconnected". A gradient has the broadcastable axes and the sizes of its variable.

    Expressions such as `log(sigmoid(x))` are differentiated in a form that cannot overflow, whatever the mode. That
    form never skips a variable whose gradient is asked for, known or held constant.
    """
    check_choice("disconnected_inputs", disconnected_inputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected, "zero", "none", "disconnected")
    check_choice("null_gradients", null_gradients, "raise", "return")
    variables = _variables(wrt, "wrt")
    constants = _variables(list(consider_constant or ()), "consider_constant")
    final = () if known_grads is None or isinstance(known_grads, Terms) else known_grads
    seeds = _seeds(cost, known_grads)
    if cost is not None and _is_complex(cost) and not all(map(_is_complex, variables)):
        warnings.warn(
            "grad: the cost is complex, and only its real part is differentiated. Give it `.real`.", stacklevel=2
        )
    grads = backpropagate(seeds, variables, constants, final)

    results: list[Variable | None] = []
    for variable in variables:
        if variable not in grads:
            message = f"grad: the cost does not depend on {variable}.{built_at(variable)}"
            report_disconnected(message, "disconnected_inputs", disconnected_inputs)
            if return_disconnected.lower() != "zero":
                results.append(None if return_disconnected.lower() == "none" else disconnected())
                continue
        gradient = _finished(grads.get(variable), variable)
        if variable in grads and grads[variable] is None:  # a zero, which is still about the cost's inputs
            gradient = mentioning(gradient, [*seeds, *seeds.values()])
        if isinstance(gradient.type, NullType) and null_gradients == "raise":
            raise NullTypeGradError(f"grad: cannot differentiate with respect to {variable}. {gradient.type.why_null}")
        if add_names and cost is not None:
            _name(gradient, cost, variable)
        results.append(gradient)
    return with_leaves(wrt, results)


def _is_complex(variable: Variable) -> bool:
    return is_tensor(variable) and variable.type.element.is_complex


def _variables(tree: object, name: str) -> list[Variable]:
    if tree is None:
        raise TypeError(f"grad: expected a variable, got None for {name}.")
    found = []
    for place, leaf in leaves(tree, name):
        if not isinstance(leaf, Variable):
            raise TypeError(f"grad: expected a variable, got {leaf!r} for {place}.")
        found.append(leaf)
    return found


def _finished(gradient: Variable | None, variable: Variable) -> Variable:
    if gradient is None:
        gradient = zero_gradient(variable)
    if is_tensor(variable) and is_tensor(gradient):
        return with_axes_of(gradient, variable.type)
    return gradient


def _name(gradient: Variable, cost: Variable, variable: Variable) -> None:
    if cost.name and variable.name and gradient.owner and not gradient.name:
        gradient.name = f"(d{cost.name}/d{variable.name})"


def check_choice(name: str, value: str, *choices: str) -> None:
    if str(value).lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def report_disconnected(message: str, option: str, action: str) -> None:
    """Raise, warn or do nothing, as the argument called `option` says. A warning blames the caller's caller."""
    if action == "raise":
        raise DisconnectedInputError(f"{message}\nPass {option}='ignore' to get zeros.")
    if action == "warn":
        warnings.warn(message, stacklevel=3)


def _seeds(cost: Variable | None, known_grads: Mapping[KeyT, TensorLike] | None) -> dict[Variable, Variable]:
    if cost is None and known_grads is None:
        raise TypeError("grad: give a cost, or known_grads.")
    known = known_grads or {}
    seeds: dict[Variable, Variable] = {}
    for variable, given in known.items():
        gradient = as_variable(given)
        if not is_disconnected(gradient):
            seeds[variable] = _fit(gradient, variable, None)
    if cost is None:
        return seeds
    if not isinstance(cost, Variable):
        raise TypeError(f"grad: the cost must be a scalar variable, not {cost!r}.")
    if not is_tensor(cost) or cost.ndim:
        raise TypeError(f"grad: the cost must be a scalar variable, not {cost.type!r}.")
    if cost not in known:
        seeds[cost] = ones_like(cost, config.floatX if _is_discrete(cost) else None)
    return seeds
