"""Rewrites in Theano's form: objects that transform a node, registered by name in a database."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symgraph.errors import RewriteError, suggestion
from symgraph.graph.basic import Apply, Constant, Variable, on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.opt.engine import Worklist
from symgraph.opt.registry import REWRITES, Rewrite, rewrite

__all__ = [
    "EquilibriumOptimizer", "LocalOptimizer", "OpRemove", "OpSub", "Optimizer", "PatternSub", "TopoOptimizer",
    "copy_stack_trace", "in2out", "local_optimizer", "optdb", "optimizer", "out2in", "register_canonicalize",
    "register_specialize", "register_stabilize",
]  # fmt: skip

_running = threading.local()


class _OfRunningGraph:
    """An attribute that variables and nodes have while an optimizer runs, read from the graph that it works on."""

    def __init__(self, read: Callable[[FunctionGraph, Any], Any]) -> None:
        self.read = read

    def __get__(self, thing: Any, owner: Any = None) -> Any:
        fgraph = getattr(_running, "fgraph", None)
        if fgraph is None or not (thing in fgraph.clients or thing in fgraph.apply_nodes):
            raise AttributeError("Only a graph that is being rewritten has `clients` and `fgraph`.")
        return self.read(fgraph, thing)


Variable.clients = _OfRunningGraph(lambda fgraph, variable: list(fgraph.clients[variable]))  # type: ignore[attr-defined]
Variable.fgraph = Apply.fgraph = _OfRunningGraph(lambda fgraph, thing: fgraph)  # type: ignore[attr-defined]


def _within(fgraph: FunctionGraph, function: Callable[[Any], Any], argument: Any) -> Any:
    outer, _running.fgraph = getattr(_running, "fgraph", None), fgraph
    try:
        return function(argument)
    finally:
        _running.fgraph = outer


class LocalOptimizer:
    """A rewrite of one node. `transform(node)` returns False, the new outputs, or a dict from old variables to new."""

    def tracks(self) -> Sequence[Any] | None:
        """The ops and op classes to look at; None for all."""
        return None

    def transform(self, node: Apply) -> Any:
        raise NotImplementedError(f"{self} has no transform method.")

    def __call__(self, node: Apply) -> Any:
        return self.transform(node)

    def __str__(self) -> str:
        return getattr(self, "__name__", None) or type(self).__name__

    def _rewrite(self, fgraph: FunctionGraph, node: Apply) -> Any:
        result = _within(fgraph, self.transform, node)
        if not result:
            return None
        if isinstance(result, Mapping):
            for old, new in result.items():
                fgraph.replace(old, old.type.convert_variable(new) or new, str(self))
            return None
        if not isinstance(result, list | tuple) or len(result) != len(node.outputs):
            raise RewriteError(f"{self} must give a list of {len(node.outputs)} outputs for {node}, not {result}.")
        pairs = zip(node.outputs, result, strict=True)
        return [old if new is None else old.type.convert_variable(new) or new for old, new in pairs]


class _FromFunction(LocalOptimizer):
    def __init__(self, function: Callable[[Apply], Any], tracks: Sequence[Any] | None) -> None:
        self.function, self._tracks, self.__name__ = function, tracks, function.__name__

    def tracks(self) -> Sequence[Any] | None:
        return self._tracks

    def transform(self, node: Apply) -> Any:
        return self.function(node)


def local_optimizer(tracks: Sequence[Any] | None, inplace: bool = False, requirements: Any = ()) -> Callable[..., Any]:
    """Make a LocalOptimizer of a function of a node."""
    for tracked in tracks or ():
        if not (isinstance(tracked, Op) or (isinstance(tracked, type) and issubclass(tracked, Op))):
            raise ValueError(f"local_optimizer tracks ops and op classes, and {tracked!r} is neither.")
    return lambda function: _FromFunction(function, tracks)


def OpSub(op1: Op, op2: Op, transfer_tags: bool = True) -> LocalOptimizer:
    """Replace each use of `op1` with `op2`."""
    return _FromFunction(lambda node: op2.make_node(*node.inputs).outputs, [op1])


def OpRemove(op: Op) -> LocalOptimizer:
    """Replace the outputs of `op` with its inputs."""
    return _FromFunction(lambda node: node.inputs, [op])


class PatternSub(LocalOptimizer):
    """Replace what matches `in_pattern` with `out_pattern`.

    A pattern is (op, pattern ...), a name that stands for any variable, a number, a constant, or
    `{"pattern": pattern, "constraint": function of the variable}`.
    """

    def __init__(
        self, in_pattern: Any, out_pattern: Any, allow_multiple_clients: bool = False, name: str | None = None
    ) -> None:
        self.in_pattern, self.out_pattern, self.allow_multiple_clients = in_pattern, out_pattern, allow_multiple_clients
        self.__name__ = name or f"{in_pattern} -> {out_pattern}"

    def transform(self, node: Apply) -> Any:
        found: dict[str, Variable] = {}
        matches = len(node.outputs) == 1 and self._match(self.in_pattern, node.outputs[0], found, inner=False)
        return matches and [self._build(self.out_pattern, found)]

    def _match(self, pattern: Any, x: Any, found: dict[str, Variable], inner: bool = True) -> bool:
        if isinstance(pattern, dict):
            return pattern.get("constraint", bool)(x) and self._match(pattern["pattern"], x, found, inner)
        if isinstance(pattern, str):
            return found.setdefault(pattern, x) is x
        if not isinstance(pattern, list | tuple):
            return isinstance(x, Constant) and bool((x.data == getattr(pattern, "data", pattern)).all())
        if x.owner is None or x.owner.op != pattern[0] or x.owner.nin != len(pattern) - 1:
            return False
        if inner and not self.allow_multiple_clients and len(x.clients) > 1:
            return False
        return all(self._match(part, source, found) for part, source in zip(pattern[1:], x.owner.inputs, strict=True))

    def _build(self, pattern: Any, found: dict[str, Variable]) -> Any:
        if isinstance(pattern, list | tuple):
            return pattern[0](*(self._build(part, found) for part in pattern[1:]))
        return found[pattern] if isinstance(pattern, str) else pattern


class Optimizer:
    """A rewrite of a whole graph: `apply(fgraph)` edits it with `fgraph.replace`."""

    def apply(self, fgraph: FunctionGraph) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no apply method.")

    def optimize(self, fgraph: FunctionGraph) -> None:
        with on_behalf_of(None, rewriting=True):
            _within(fgraph, self.apply, fgraph)

    __call__ = optimize


def optimizer(function: Callable[[FunctionGraph], Any]) -> Optimizer:
    """Make an Optimizer of a function of a graph."""
    return type(function.__name__, (Optimizer,), {"apply": staticmethod(function)})()


class EquilibriumOptimizer(Optimizer):
    """Applies local optimizers until none fits. Theano's options for the order and the budget are ignored."""

    def __init__(self, optimizers: Sequence[LocalOptimizer], *args: Any, **options: Any) -> None:
        self.optimizers = list(optimizers)

    def apply(self, fgraph: FunctionGraph) -> None:
        entries = [Rewrite(str(o), o._rewrite, tuple(o.tracks() or [Op]), (), frozenset()) for o in self.optimizers]
        Worklist(fgraph, type(self).__name__, entries, merge=False).run()


def TopoOptimizer(local_opt: LocalOptimizer, *args: Any, **options: Any) -> Optimizer:
    """An Optimizer that applies `local_opt` throughout a graph."""
    return EquilibriumOptimizer([local_opt])


def in2out(*local_opts: LocalOptimizer, **options: Any) -> Optimizer:
    """An Optimizer that applies `local_opts` throughout a graph."""
    return EquilibriumOptimizer(local_opts)


out2in = in2out


def copy_stack_trace(from_var: Any, to_var: Any) -> Any:
    """Return `to_var`. What a rewrite builds already carries the line of the node that it replaces."""
    return to_var


class Phase:
    """The rewrites of one phase, as `optdb["canonicalize"]`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def register(self, name: str, opt: Any, *tags: str, **options: Any) -> None:
        """Add `opt`. It runs in the modes that include its name or one of its tags, such as "fast_run"."""
        before = REWRITES.get(name)
        function = opt._rewrite if isinstance(opt, LocalOptimizer) else opt.optimize
        tracks = (opt.tracks() or [Op]) if isinstance(opt, LocalOptimizer) else None
        phases = [self.name]
        if before is not None and before.function == function:  # one optimizer may be in several phases
            phases, tags = [*before.phases, self.name], (*before.tags, *tags)
        rewrite(tracks, *phases, tags=tags, default=False, name=name)(function)

    def decorator(self, opt: Any, *tags: str, name: str | None = None, **options: Any) -> Any:
        """Register a local optimizer in this phase, on by default. Given tags first, return a decorator."""
        if isinstance(opt, str):
            return lambda later: self.decorator(later, opt, *tags, name=name)
        self.register(name or str(opt), opt, "fast_run", *tags)
        return opt


class Database:
    """All the phases. Theano orders them by number: each of ours takes the positions from its own to the next."""

    POSITIONS = {"canonicalize": 0, "stabilize": 1.5, "specialize": 2, "blas": 3}  # noqa: RUF012

    def __getitem__(self, name: str) -> Phase:
        name = {"useless": "canonicalize", "uncanonicalize": "blas", "specialize_device": "blas"}.get(name, name)
        if name not in self.POSITIONS:
            raise KeyError(f"There is no phase {name!r} to register in.{suggestion(name, self.POSITIONS)}")
        return Phase(name)

    def register(self, name: str, opt: Any, position: float, *tags: str) -> None:
        """Add `opt` to the phase at `position`. The latest is before fusion, where the graph still has its own ops."""
        phase = [phase for phase, start in self.POSITIONS.items() if start <= max(position, 0)][-1]
        self[phase].register(name, opt, *tags)


optdb = Database()
register_canonicalize = optdb["canonicalize"].decorator
register_stabilize = optdb["stabilize"].decorator
register_specialize = optdb["specialize"].decorator
