"""The named, tagged rewrites, and the queries that choose among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from symgraph.errors import user_line
from symgraph.graph.basic import Variable, VariableT
from symgraph.graph.op import Op

__all__ = ["PHASES", "Query", "rewrite"]

# In running order. "link" holds no rewrites, only the names of what the linker does.
PHASES = [
    "unplace", "shape", "canonicalize", "stabilize", "specialize", "blas", "fusion", "place", "gpu_specialize", "link",
]  # fmt: skip
HOST_PHASES = frozenset(PHASES[: PHASES.index("place")])

Tracked: TypeAlias = Op | type[Op]
Replacement: TypeAlias = Variable | Sequence[Variable] | Literal[False] | None  # the last two leave the node alone
RewriteFunction: TypeAlias = Callable[..., Replacement]  # of a graph and a tracked node, or of a graph alone

FunctionT = TypeVar("FunctionT", bound=RewriteFunction)


class DeviceOp(Op[VariableT]):
    """An op whose results are on a device. Before placement, it is hidden from rewrites that track a host class."""


class Rewrite(NamedTuple):
    """An entry of `REWRITES`."""

    name: str
    function: RewriteFunction
    tracks: tuple[Tracked, ...] | None  # None for a function of the whole graph
    phases: tuple[str, ...] = ()
    tags: frozenset[str] = frozenset()
    module: str | None = None  # the one that may register this name again; None for any of the user's

    @property
    def is_built_in(self) -> bool:
        return self.module is not None and self.module.startswith("symgraph.")

    def may_replace(self, earlier: Rewrite) -> bool:
        """A module that is run again replaces its own rewrites. Theano's databases replace any of the user's."""
        if self.module is not None and self.module == earlier.module:
            return self.is_built_in or self.function.__qualname__ == earlier.function.__qualname__
        if self.is_built_in or earlier.is_built_in:
            return False
        return self.module is None or earlier.module is None

    def looks_at(self, op: Op, phase: str) -> bool:
        """Whether nodes of this op are among those that it tracks."""
        for tracked in self.tracks or ():
            if not isinstance(tracked, type):
                if op == tracked:
                    return True
            elif isinstance(op, tracked):
                hidden = isinstance(op, DeviceOp) and phase in HOST_PHASES
                if not hidden or tracked is Op or issubclass(tracked, DeviceOp):
                    return True
        return False


REWRITES: dict[str, Rewrite] = {}


def add(entry: Rewrite) -> None:
    """Put a rewrite in `REWRITES`, unless that would remove one that is not its author's."""
    earlier = REWRITES.get(entry.name)
    if earlier is not None and not entry.may_replace(earlier):
        raise ValueError(
            f"There is already a rewrite called {entry.name!r}, from {earlier.module or 'optdb'}. Rename yours, or "
            f"register it with another name, such as name='my_{entry.name}'. To turn the other one off, compile with "
            f"mode.excluding({entry.name!r}).\nAt {user_line()}"
        )
    REWRITES[entry.name] = entry


def rewrite(
    tracks: Sequence[Tracked] | None,
    *phases: str,
    tags: Sequence[str] = (),
    default: bool = True,
    name: str | None = None,
) -> Callable[[FunctionT], FunctionT]:
    """Register a rewrite under its function's name, to run in `phases`.

    `tracks` lists op classes and ops. The function gets `(fgraph, node)` for each node of those, and returns None or
    new outputs, built only from the node's ancestors. With `tracks=None` it gets `fgraph` once, and edits it itself.
    Its name and phases count as tags, as does "fast_run" if it is on by `default`. A name that another function has
    is refused, unless that is the same function, defined again.
    """
    if not phases or not set(phases) <= set(PHASES):
        raise ValueError(f"A rewrite needs phases from {', '.join(PHASES)}; got {phases}.")
    tracked = None if tracks is None else tuple(tracks)

    def register(function: FunctionT) -> FunctionT:
        own_name = name or function.__name__
        all_tags = {own_name, *phases, *tags}
        if default:
            all_tags.add("fast_run")
        add(Rewrite(own_name, function, tracked, phases, frozenset(all_tags), function.__module__))
        return function

    return register


class Query(NamedTuple):
    """Chooses the rewrites that have a tag in `include`, all those in `require`, and none in `exclude`."""

    include: frozenset[str] = frozenset()
    require: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()

    def selects(self, name: str) -> bool:
        tags = REWRITES[name].tags
        if tags & self.exclude:
            return False
        return "always" in tags or (bool(tags & self.include) and self.require <= tags)


def known_tags() -> set[str]:
    return {tag for entry in REWRITES.values() for tag in entry.tags}


def switch(name: str, phases: Sequence[str], *tags: str) -> None:
    """Name something that is not a rewrite of its own, so that modes can turn it off like one."""
    rewrite((), *phases, tags=tags, name=name)(lambda fgraph, node: None)


switch("merge", ["link"], "fast_compile", "merge1", "merge2", "merge3")
switch("kernel_fusion", ["link"], "fusion")
switch("buffer_donation", ["link"], "inplace")
