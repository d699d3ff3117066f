"""The named, tagged rewrites, and the queries that choose among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

__all__ = ["PHASES", "Query", "rewrite"]

# In running order. "link" holds no rewrites, only the names of what the linker does.
PHASES = [
    "unplace", "shape", "canonicalize", "stabilize", "specialize", "blas", "fusion", "place", "gpu_specialize", "link",
]  # fmt: skip

F = TypeVar("F", bound=Callable[..., Any])


class Rewrite(NamedTuple):
    name: str
    function: Callable[..., Any]
    tracks: tuple[Any, ...] | None
    phases: tuple[str, ...]
    tags: frozenset[str]


REWRITES: dict[str, Rewrite] = {}


def rewrite(
    tracks: Sequence[Any] | None, *phases: str, tags: Sequence[str] = (), default: bool = True, name: str | None = None
) -> Callable[[F], F]:
    """Register a rewrite under its function's name, to run in `phases`.

    `tracks` lists op classes and ops. The function gets `(fgraph, node)` for each node of those, and returns None or
    new outputs, built only from the node's ancestors. With `tracks=None` it gets `fgraph` once, and edits it itself.
    Its name and phases count as tags, as does "fast_run" if it is on by `default`.
    """
    if not phases or not set(phases) <= set(PHASES):
        raise ValueError(f"A rewrite needs phases from {', '.join(PHASES)}; got {phases}.")

    def register(function: F) -> F:
        label = name or function.__name__
        labels = frozenset((label, *phases, *tags, *["fast_run"] * default))
        REWRITES[label] = Rewrite(label, function, None if tracks is None else tuple(tracks), phases, labels)
        return function

    return register


class Query(NamedTuple):
    """Chooses the rewrites that have a tag in `include`, all those in `require`, and none in `exclude`."""

    include: frozenset[str] = frozenset()
    require: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()

    def selects(self, name: str) -> bool:
        tags = REWRITES[name].tags
        return ("always" in tags or (bool(tags & self.include) and self.require <= tags)) and not tags & self.exclude


def known_tags() -> set[str]:
    return {tag for entry in REWRITES.values() for tag in entry.tags}


def switch(name: str, phases: Sequence[str], *tags: str) -> None:
    """Name something that is not a rewrite of its own, so that modes can turn it off like one."""
    rewrite((), *phases, tags=tags, name=name)(lambda fgraph, node: None)


switch("merge", ["link"], "fast_compile", "merge1", "merge2", "merge3")
switch("kernel_fusion", ["link"], "fusion")
switch("buffer_donation", ["link"], "inplace")
