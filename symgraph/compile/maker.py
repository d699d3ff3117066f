"""From the arguments of `function` to one checked graph, and from that to a program."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from symgraph.compile.effects import chain_effects, has_effect
from symgraph.compile.io import In, Out
from symgraph.compile.mode import Mode
from symgraph.errors import UnusedInputError, built_at
from symgraph.graph.basic import ArrayType, Constant, Type, Variable, on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.shared import SharedVariable, default_update_of
from symgraph.graph.walk import Pairs, ancestors, as_pairs, substitute
from symgraph.link.program import Runnable
from symgraph.ops.ifelse import as_host_variable
from symgraph.ops.mention import is_mention, without_mentions
from symgraph.progress import progress

SharedT = TypeVar("SharedT", bound=SharedVariable)

Skipped: TypeAlias = bool | Container[Variable] | None  # whose default updates to leave out; True means all
_Pending: TypeAlias = dict[Variable, object]  # updates as users give them: variables or plain values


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
        updates: dict[Variable, Variable],
        mode: Mode,
    ) -> None:
        self.inputs = list(inputs)
        self.shared = list(shared)
        self.outputs = list(outputs)
        self.updates = updates
        self.mode = mode

    @property
    def sources(self) -> list[Variable]:
        """What the program is given: the inputs' variables, and then the shared ones."""
        return [*(entry.variable for entry in self.inputs), *self.shared]

    def compile(self) -> Runnable:
        sources = self.sources
        results = [*(out.variable for out in self.outputs), *self.updates.values()]
        fgraph = self.fgraph = FunctionGraph(sources, results)
        position = {variable: k for k, variable in enumerate(sources)}
        replaces = {k: position[target] for k, target in enumerate(self.updates, len(self.outputs))}

        def doing() -> str:
            phase, _ = fgraph.phases[-1]
            return f"compiling {len(fgraph.apply_nodes)} nodes ({phase})"

        with progress(doing):
            self.mode.optimize(fgraph)
            program = self.mode.link(fgraph, replaces)
        fgraph.begin("done")
        return program

    def copy(self, swap: Mapping[SharedT, SharedVariable], delete_updates: bool) -> FunctionMaker:
        """The same graph on other shared variables, and perhaps without its updates."""
        swapped: dict[Variable, SharedVariable] = {}
        for old, new in swap.items():
            if old not in self.shared or not isinstance(new, SharedVariable):
                raise ValueError(f"swap must map the function's shared variables to others, not {old} to {new}.")
            swapped[old] = new
        kept = {} if delete_updates else self.updates
        with on_behalf_of(None, rewriting=True):
            replacements = {old: old.type.filter_variable(new) for old, new in swapped.items()}
            outputs = substitute([out.variable for out in self.outputs], replacements)
            targets = [swapped.get(old, old) for old in kept]
            values = substitute(list(kept.values()), replacements)
            updates = {target: _as_update(target, value) for target, value in zip(targets, values, strict=True)}
        shared = dict.fromkeys(swapped.get(old, old) for old in self.shared)
        return FunctionMaker(self.inputs, list(shared), [Out(output) for output in outputs], updates, self.mode)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "fgraph"}


def gather(
    inputs: Sequence[In],
    outputs: Sequence[object],
    mode: Mode,
    *,
    updates: Pairs | None = None,
    givens: Pairs | None = None,
    no_default_updates: Skipped = False,
    on_unused_input: str = "ignore",
    strict: bool = True,
) -> FunctionMaker:
    """Check the arguments of `function`, and find the shared variables and the updates that they bring in."""
    _check_inputs(inputs)
    with on_behalf_of(None, rewriting=True):
        graph = _Gathering([entry.variable for entry in inputs], givens, strict)
        pending = _explicit_updates(inputs, updates)
        outs = [_as_output(output) for output in outputs]
        found = graph.add([out.variable for out in outs], pending)
        while pending := _default_updates(found, no_default_updates):  # each may bring in more shared variables
            found = graph.add([], pending)
        if graph.mentioned:
            graph.drop_mentions()
        if any(has_effect(variable.owner) for variable in graph.used):
            graph.chain_effects()
    for out, variable in zip(outs, graph.outputs, strict=True):
        out.variable = variable
    _report_unused(inputs, graph.used | graph.mentioned, on_unused_input)
    given = [variable for variable in ancestors(graph.replacements.values()) if variable in graph.used]
    shared = [variable for variable in dict.fromkeys([*given, *graph.used]) if isinstance(variable, SharedVariable)]
    return FunctionMaker(inputs, shared, outs, graph.updates, mode)


class _Gathering:
    """A function's outputs and updates so far, with `givens` applied.

    `used` holds the variables that they need, in order. Those that they only mention are among `mentioned`.
    """

    def __init__(self, inputs: Sequence[Variable], givens: Pairs | None, strict: bool) -> None:
        self.inputs = {variable: variable for variable in inputs}  # replacing each by itself ends walks there
        self.strict = strict
        self.replacements: dict[Variable, Variable] = {}
        for old, new in as_pairs(givens, "givens"):
            if old in self.inputs or old in self.replacements:
                raise ValueError(
                    f"The variable {old} is replaced in `givens`, so cannot also be an input or given again."
                )
            if isinstance(new, Variable) and not strict:
                self.replacements[old] = new
            else:
                self.replacements[old] = old.type.filter_variable(new)
        self.outputs: list[Variable] = []
        self.updates: dict[Variable, Variable] = {}
        self.used: dict[Variable, None] = {}
        self.mentioned: dict[Variable, None] = {}

    def add(self, outputs: Sequence[Variable], updates: _Pending) -> list[Variable]:
        """Take in more of the graph. Returns the variables that it newly needs, the updates' targets aside."""
        roots = [*outputs, *(_as_update(target, value) for target, value in updates.items())]
        if self.replacements:
            roots = substitute(roots, self.inputs | self.replacements, strict=self.strict)
        self.outputs += roots[: len(outputs)]
        for target, value in zip(updates, roots[len(outputs) :], strict=True):
            # Unless strict, `givens` may have changed the value's type, and with it lost the sizes that must hold.
            must_fit = not self.strict and isinstance(target.type, ArrayType) and target.type.has_sizes
            self.updates[target] = _as_update(target, value) if must_fit else value
        # Theano lists shared variables in this order: the outputs', then each update's value and its target.
        in_order = [*roots[: len(outputs)], *(x for target in updates for x in (self.updates[target], target))]
        found = [variable for variable in self._needed(in_order) if variable not in self.used]
        self.used.update(dict.fromkeys(found))
        return [variable for variable in found if variable not in updates]

    def _needed(self, roots: Sequence[Variable]) -> list[Variable]:
        found = ancestors(roots, self.inputs)
        if not any(is_mention(variable.owner) for variable in found):
            return found
        self.mentioned.update(dict.fromkeys(found))
        return ancestors(without_mentions(roots, self.inputs).outputs, self.inputs)

    def drop_mentions(self) -> None:
        count = len(self.outputs)
        roots = without_mentions([*self.outputs, *self.updates.values()], self.inputs).outputs
        self.outputs = roots[:count]
        self.updates = dict(zip(self.updates, roots[count:], strict=True))

    def chain_effects(self) -> None:
        count = len(self.outputs)
        chained = chain_effects([*self.outputs, *self.updates.values()], self.inputs)
        self.outputs = chained.outputs[:count]
        self.updates = dict(zip(self.updates, chained.outputs[count:], strict=True))
        self.updates[chained.token] = chained.last
        self.used[chained.token] = None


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


def _report_unused(inputs: Sequence[In], used: Container[Variable], action: str) -> None:
    if action == "ignore":
        return
    for position, entry in enumerate(inputs):
        if entry.variable not in used:
            message = f"Input {position}, {entry.variable}, is not used. To allow that, pass on_unused_input='ignore'."
            if action == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=4)  # the caller of `function`


def _as_output(output: object) -> Out:
    variable = output.variable if isinstance(output, Out) else output
    if not isinstance(variable, Variable):
        raise TypeError(f"A function's output must be a variable, not {variable!r}.")
    if isinstance(variable, SharedVariable) and variable.type.device is not None:
        variable = as_host_variable(variable)  # it reads the same whichever device holds it
    return Out(variable, output.borrow) if isinstance(output, Out) else Out(variable)


def _explicit_updates(inputs: Sequence[In], updates: Pairs | None) -> _Pending:
    pending: _Pending = {entry.variable: entry.update for entry in inputs if entry.update is not None}
    for target, value in as_pairs(updates, "updates"):
        if not isinstance(target, SharedVariable):
            raise TypeError(f"Only shared variables can be updated, and {target} is not one.")
        if target in pending:
            raise ValueError(f"The shared variable {target} is updated twice.")
        pending[target] = value
    return pending


def _default_updates(variables: Iterable[Variable], skipped: Skipped) -> _Pending:
    if skipped is True:
        return {}
    pending: _Pending = {}
    for variable in variables:
        update = default_update_of(variable)
        if update is not None and not (skipped and variable in skipped):
            pending[variable] = update
    return pending


def _as_update(target: Variable, value: object) -> Variable:
    """An update must have its target's own type, on whatever device. Sizes that it lacks are checked on each call."""
    try:
        if isinstance(value, Variable) and _pattern(value.type) != _pattern(target.type):
            advice = "Use patternbroadcast or unbroadcast."
            raise TypeError(f"it has type {value.type}, and the variable {target.type}. {advice}")
        return target.type.filter_variable(value)
    except TypeError as error:
        where = built_at(value.owner) if isinstance(value, Variable) else ""
        raise TypeError(f"Cannot update {target}: {error}{where}") from None


def _pattern(kind: Type) -> tuple[bool, ...] | None:
    return kind.broadcastable if isinstance(kind, ArrayType) else None
