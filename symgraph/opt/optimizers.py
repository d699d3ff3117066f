"""Rewrites in Theano's form: objects that transform a node, registered by name in a database."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

from symgraph.errors import RewriteError, suggestion
from symgraph.graph.basic import Apply, Constant, Variable, on_behalf_of
from symgraph.graph.fgraph import Client, FunctionGraph
from symgraph.graph.op import Op
from symgraph.opt.engine import Worklist
from symgraph.opt.registry import REWRITES, Rewrite, Tracked, add

__all__ = [
    "EquilibriumOptimizer", "LocalOptimizer", "OpRemove", "OpSub", "Optimizer", "PatternSub", "TopoOptimizer",
    "copy_stack_trace", "in2out", "local_optimizer", "optdb", "optimizer", "out2in", "register_canonicalize",
    "register_specialize", "register_stabilize",
]  # fmt: skip

Transformed: TypeAlias = Sequence[Variable | None] | Mapping[Variable, Variable] | Literal[False] | None
Transform: TypeAlias = Callable[[Apply], Transformed]

MemberT = TypeVar("MemberT", bound=Variable | Apply)
ArgumentT = TypeVar("ArgumentT")
ResultT = TypeVar("ResultT")
OptimizerT = TypeVar("OptimizerT", bound="LocalOptimizer | Optimizer")


class _Running(threading.local):
    fgraph: FunctionGraph | None = None  # the graph that one of these optimizers is working on


_running = _Running()


def _within(fgraph: FunctionGraph, function: Callable[[ArgumentT], ResultT], argument: ArgumentT) -> ResultT:
    outer = _running.fgraph
    _running.fgraph = fgraph
    try:
        return function(argument)
    finally:
        _running.fgraph = outer


def _graph_of(member: Variable | Apply | None) -> FunctionGraph:
    fgraph = _running.fgraph
    if fgraph is None or not (member in fgraph.clients or member in fgraph.apply_nodes):
        raise AttributeError("Only a graph that is being rewritten has `clients` and `fgraph`.")
    return fgraph


def _clients_of(variable: Variable) -> list[Client]:
    return list(_graph_of(variable).clients[variable])


class _WhileRewriting(Generic[MemberT, ResultT]):
    """An attribute that is read from the running graph. Unlike a property, it lets a user's own of that name win."""

    def __init__(self, read: Callable[[MemberT], ResultT]) -> None:
        self.read = read

    def __get__(self, member: MemberT, owner: type | None = None) -> ResultT:
        return self.read(member)


# Theano's optimizers find the graph through its variables and nodes, which here know nothing of it.
Variable.clients = _WhileRewriting(_clients_of)  # type: ignore[attr-defined]
Variable.fgraph = Apply.fgraph = _WhileRewriting(_graph_of)  # type: ignore[attr-defined]


def _converted(old: Variable, new: Variable | None) -> Variable:
    """What replaces `old`: `new`, converted if it can be. A difference in known sizes needs no conversion."""
    if new is None:
        return old
    if new.type.agrees_with(old.type):
        return new
    converted = old.type.convert_variable(new)
    return new if converted is None else converted


class LocalOptimizer:
    """A rewrite of one node. `transform(node)` returns False, the new outputs, or a dict from old variables to new."""

    __name__: str = ""

    def tracks(self) -> Sequence[Tracked] | None:
        """The ops and op classes to look at; None for all."""
        return None

    def transform(self, node: Apply) -> Transformed:
        raise NotImplementedError(f"{self} has no transform method.")

    def __call__(self, node: Apply) -> Transformed:
        return self.transform(node)

    def __str__(self) -> str:
        return self.__name__ or type(self).__name__

    def _entry(self, name: str) -> Rewrite:
        return Rewrite(name, self._rewrite, tuple(self.tracks() or [Op]))

    def _rewrite(self, fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
        result = _within(fgraph, self.transform, node)
        if not result:
            return None
        if isinstance(result, Mapping):
            for old, new in result.items():
                fgraph.replace(old, _converted(old, new), str(self))
            return None
        if not isinstance(result, list | tuple) or len(result) != len(node.outputs):
            raise RewriteError(f"{self} must give a list of {len(node.outputs)} outputs for {node}, not {result}.")
        return [_converted(old, new) for old, new in zip(node.outputs, result, strict=True)]


class _FromFunction(LocalOptimizer):
    def __init__(self, function: Transform, tracks: Sequence[Tracked] | None) -> None:
        self.function = function
        self._tracks = tracks
        self.__name__ = function.__name__

    def tracks(self) -> Sequence[Tracked] | None:
        return self._tracks

    def transform(self, node: Apply) -> Transformed:
        return self.function(node)


def local_optimizer(
    tracks: Sequence[Tracked] | None, inplace: bool = False, requirements: Sequence[object] = ()
) -> Callable[[Transform], LocalOptimizer]:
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
        self.in_pattern = in_pattern
        self.out_pattern = out_pattern
        self.allow_multiple_clients = allow_multiple_clients
        self.__name__ = name or f"{in_pattern} -> {out_pattern}"

    def transform(self, node: Apply) -> Transformed:
        found: dict[str, Variable] = {}
        if len(node.outputs) != 1 or not self._match(self.in_pattern, node.outputs[0], found, is_root=True):
            return False
        return [self._build(self.out_pattern, found)]

    def _match(self, pattern: Any, x: Variable, found: dict[str, Variable], is_root: bool = False) -> bool:
        """Whether x fits. The variables that the pattern's names stand for are put in `found`."""
        if isinstance(pattern, Mapping):
            if "constraint" in pattern and not pattern["constraint"](x):
                return False
            return self._match(pattern["pattern"], x, found, is_root)
        if isinstance(pattern, str):
            return found.setdefault(pattern, x) is x
        if not isinstance(pattern, list | tuple):
            value = pattern.data if isinstance(pattern, Constant) else pattern
            return isinstance(x, Constant) and bool((x.data == value).all())
        op, *parts = pattern
        node = x.owner
        if node is None or node.op != op or node.nin != len(parts):
            return False
        if not (is_root or self.allow_multiple_clients) and len(_clients_of(x)) > 1:
            return False
        return all(self._match(part, source, found) for part, source in zip(parts, node.inputs, strict=True))

    def _build(self, pattern: Any, found: dict[str, Variable]) -> Variable:
        if isinstance(pattern, str):
            return found[pattern]
        result: Variable = pattern
        if isinstance(pattern, list | tuple):
            op, *parts = pattern
            result = op(*[self._build(part, found) for part in parts])
        return result


class Optimizer:
    """A rewrite of a whole graph: `apply(fgraph)` edits it with `fgraph.replace`."""

    def apply(self, fgraph: FunctionGraph) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no apply method.")

    def optimize(self, fgraph: FunctionGraph) -> None:
        with on_behalf_of(None, rewriting=True):
            _within(fgraph, self.apply, fgraph)

    __call__ = optimize


def optimizer(function: Callable[[FunctionGraph], object]) -> Optimizer:
    """Make an Optimizer of a function of a graph."""
    kind: type[Optimizer] = type(function.__name__, (Optimizer,), {"apply": staticmethod(function)})
    return kind()


class EquilibriumOptimizer(Optimizer):
    """Applies local optimizers until none fits. Theano's options for the order and the budget are ignored."""

    def __init__(self, optimizers: Sequence[LocalOptimizer], *args: object, **options: object) -> None:
        self.optimizers = list(optimizers)

    def apply(self, fgraph: FunctionGraph) -> None:
        entries = [local._entry(str(local)) for local in self.optimizers]
        Worklist(fgraph, type(self).__name__, entries, merge=False).run()


def TopoOptimizer(local_opt: LocalOptimizer, *args: object, **options: object) -> Optimizer:
    """An Optimizer that applies `local_opt` throughout a graph."""
    return EquilibriumOptimizer([local_opt])


def in2out(*local_opts: LocalOptimizer, **options: object) -> Optimizer:
    """An Optimizer that applies `local_opts` throughout a graph."""
    return EquilibriumOptimizer(local_opts)


out2in = in2out


def copy_stack_trace(from_var: Variable | Sequence[Variable], to_var: ResultT) -> ResultT:
    """Return `to_var`. What a rewrite builds already carries the line of the node that it replaces."""
    return to_var


class Phase:
    """The rewrites of one phase, as `optdb["canonicalize"]`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def register(self, name: str, opt: LocalOptimizer | Optimizer, *tags: str, **options: object) -> None:
        """Add `opt`. It runs in the modes that include its name or one of its tags, such as "fast_run"."""
        entry = opt._entry(name) if isinstance(opt, LocalOptimizer) else Rewrite(name, opt.optimize, tracks=None)
        phases: tuple[str, ...] = (self.name,)
        all_tags = frozenset([name, self.name, *tags])
        earlier = REWRITES.get(name)
        if earlier is not None and earlier.function == entry.function:  # one optimizer may be in several phases
            phases = earlier.phases + phases
            all_tags |= earlier.tags
        add(entry._replace(phases=phases, tags=all_tags))

    @overload
    def decorator(
        self, opt: str, *tags: str, name: str | None = None, **options: object
    ) -> Callable[[OptimizerT], OptimizerT]: ...
    @overload
    def decorator(self, opt: OptimizerT, *tags: str, name: str | None = None, **options: object) -> OptimizerT: ...
    def decorator(
        self, opt: OptimizerT | str, *tags: str, name: str | None = None, **options: object
    ) -> OptimizerT | Callable[[OptimizerT], OptimizerT]:
        """Register a local optimizer in this phase, on by default. Given tags first, return a decorator."""
        if isinstance(opt, str):
            return lambda later: self.decorator(later, opt, *tags, name=name)
        self.register(name or str(opt), opt, "fast_run", *tags)
        return opt


_POSITIONS = {"canonicalize": 0, "stabilize": 1.5, "specialize": 2, "blas": 3}
_OTHER_NAMES = {"useless": "canonicalize", "uncanonicalize": "blas", "specialize_device": "blas"}


class Database:
    """All the phases. Theano orders them by number: each of ours takes the positions from its own to the next."""

    def __getitem__(self, name: str) -> Phase:
        name = _OTHER_NAMES.get(name, name)
        if name not in _POSITIONS:
            raise KeyError(f"There is no phase {name!r} to register in.{suggestion(name, _POSITIONS)}")
        return Phase(name)

    def register(self, name: str, opt: LocalOptimizer | Optimizer, position: float, *tags: str) -> None:
        """Add `opt` to the phase at `position`. The latest is before fusion, where the graph still has its own ops."""
        begun = [phase for phase, start in _POSITIONS.items() if start <= max(position, 0)]
        self[begun[-1]].register(name, opt, *tags)


optdb = Database()
register_canonicalize = optdb["canonicalize"].decorator
register_stabilize = optdb["stabilize"].decorator
register_specialize = optdb["specialize"].decorator
