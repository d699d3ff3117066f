"""From the arguments of `function` to one checked graph, and from that to a program."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from symgraph.compile.effects import chain_effects, has_effect
from symgraph.compile.io import In, Out
from symgraph.compile.mode import Mode
from symgraph.errors import UnusedInputError, built_at
from symgraph.graph.basic import Constant, Variable, on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import ancestors, as_pairs, substitute
from symgraph.ops.type import as_tensor_variable
from symgraph.progress import progress


class FunctionMaker:
    """A function's graph, with `givens` applied and every update gathered.

    `updates` maps inputs and shared variables to their new values. After `compile`, `fgraph` is the optimised copy:
    it takes `inputs` and then `shared`, and gives `outputs` and then the updates.
    """

    def __init__(
        self,
        inputs: Sequence[In],
        shared: Sequence[SharedVariable],
        outputs: Sequence[Out],
        updates: dict[Any, Any],
        mode: Mode,
    ) -> None:
        self.inputs, self.shared, self.outputs = list(inputs), list(shared), list(outputs)
        self.updates, self.mode = updates, mode

    def compile(self) -> Any:
        sources = [*(entry.variable for entry in self.inputs), *self.shared]
        self.fgraph = FunctionGraph(sources, [*(out.variable for out in self.outputs), *self.updates.values()])
        fgraph, position = self.fgraph, {variable: k for k, variable in enumerate(sources)}
        with progress(lambda: f"compiling {len(fgraph.apply_nodes)} nodes ({fgraph.phases[-1][0]})"):
            self.mode.optimize(fgraph)
            program = self.mode.link(fgraph, {k: position[v] for k, v in enumerate(self.updates, len(self.outputs))})
        fgraph.begin("done")
        return program

    def copy(self, swap: Mapping[Any, Any], delete_updates: bool) -> FunctionMaker:
        """The same graph on other shared variables, and perhaps without its updates."""
        for old, new in swap.items():
            if old not in self.shared or not isinstance(new, SharedVariable):
                raise ValueError(f"swap must map the function's shared variables to others, not {old} to {new}.")
        with on_behalf_of(None, rewriting=True):
            replacements = {old: old.type.filter_variable(new) for old, new in swap.items()}
            outputs = substitute([out.variable for out in self.outputs], replacements)
            kept = {} if delete_updates else self.updates
            targets, values = [swap.get(old, old) for old in kept], substitute(list(kept.values()), replacements)
            updates = {target: _update(target, value) for target, value in zip(targets, values, strict=True)}
        shared = dict.fromkeys(swap.get(old, old) for old in self.shared)
        return FunctionMaker(self.inputs, list(shared), list(map(Out, outputs)), updates, self.mode)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "fgraph"}


def _check_inputs(inputs: Sequence[In]) -> None:
    seen = set()
    for position, entry in enumerate(inputs):
        variable = entry.variable
        if isinstance(variable, SharedVariable | Constant):
            kind = "a constant" if isinstance(variable, Constant) else "a shared variable"
            raise TypeError(
                f"Input {position}, {variable}, is {kind}, which cannot be passed. Replace it with `givens`."
            )
        if variable in seen:
            raise ValueError(f"The variable {variable} is given twice as an input.")
        seen.add(variable)


def _update(target: Any, value: Any) -> Any:
    """An update must have its target's own type, on whatever device."""
    try:
        kind = getattr(value, "type", target.type)
        if getattr(kind, "broadcastable", None) != getattr(target.type, "broadcastable", None):
            raise TypeError(f"it has type {kind}, and the variable {target.type}. Use patternbroadcast or unbroadcast.")
        return target.type.filter_variable(value)
    except TypeError as error:
        raise TypeError(f"Cannot update {target}: {error}{built_at(getattr(value, 'owner', None))}") from None


def _as_output(output: Any) -> Out:
    out = output if isinstance(output, Out) else Out(output)
    if not isinstance(out.variable, Variable):
        raise TypeError(f"A function's output must be a variable, not {out.variable!r}.")
    # A shared variable reads the same whichever device holds it.
    on_device = isinstance(out.variable, SharedVariable) and out.variable.type.device is not None
    return Out(as_tensor_variable(out.variable) if on_device else out.variable, out.borrow)


def gather(
    inputs: Sequence[In],
    outputs: Sequence[Any],
    updates: Any,
    givens: Any,
    no_default_updates: Any,
    on_unused_input: str,
    strict: bool,
    mode: Mode,
) -> FunctionMaker:
    _check_inputs(inputs)
    given = {entry.variable: entry.variable for entry in inputs}
    with on_behalf_of(None, rewriting=True):
        replacements = {}
        for old, new in as_pairs(givens, "givens"):
            if old in given or old in replacements:
                raise ValueError(
                    f"The variable {old} is replaced in `givens`, so cannot also be an input or given again."
                )
            replacements[old] = old.type.filter_variable(new) if strict or not isinstance(new, Variable) else new
        pending: dict[Any, Any] = {entry.variable: entry.update for entry in inputs if entry.update is not None}
        for target, value in as_pairs(updates, "updates"):
            if not isinstance(target, SharedVariable):
                raise TypeError(f"Only shared variables can be updated, and {target} is not one.")
            if target in pending:
                raise ValueError(f"The shared variable {target} is updated twice.")
            pending[target] = value

        settled: dict[Any, Any] = {}
        outs, used = [_as_output(output) for output in outputs], dict.fromkeys(pending)
        roots = [out.variable for out in outs]
        while roots or pending:  # a default update may bring in more shared variables, with their own
            values = [_update(target, value) for target, value in pending.items()]
            new = (
                substitute([*roots, *values], given | replacements, strict=strict)
                if replacements
                else [*roots, *values]
            )
            for out, variable in zip(outs, new[: len(roots)], strict=False):
                out.variable = variable
            settled.update(zip(pending, new[len(roots) :], strict=True))
            found = [variable for variable in ancestors(new, given) if variable not in used]
            used.update(dict.fromkeys(found))
            roots, pending = [], _default_updates(found, no_default_updates)
        if any(has_effect(variable.owner) for variable in used):
            new, token, last = chain_effects([*(out.variable for out in outs), *settled.values()], given)
            for out, variable in zip(outs, new, strict=False):
                out.variable = variable
            settled, used[token] = {**dict(zip(settled, new[len(outs) :], strict=True)), token: last}, None
    for position, entry in enumerate(inputs):
        if entry.variable not in used and on_unused_input != "ignore":
            message = f"Input {position}, {entry.variable}, is not used. To allow that, pass on_unused_input='ignore'."
            if on_unused_input == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=3)
    return FunctionMaker(inputs, [v for v in used if isinstance(v, SharedVariable)], outs, settled, mode)


def _default_updates(variables: Sequence[Variable], unwanted: Any) -> dict[Any, Any]:
    return {
        v: v.default_update
        for v in variables
        if isinstance(v, SharedVariable) and getattr(v, "default_update", None) is not None
        if not (unwanted is True or (unwanted and v in unwanted))
    }
