"""Modes: which rewrites run, and which linker."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Self, TypeAlias

from symgraph.config import config
from symgraph.errors import suggestion
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.code import Options
from symgraph.link.program import Program, Reference, Runnable
from symgraph.opt.engine import optimize
from symgraph.opt.registry import Query, known_tags

LINKERS = {"py": False, "vm": False, "vm_nogc": False}  # whether each of Theano's names means kernels
LINKERS |= dict.fromkeys(("cvm", "cvm_nogc", "c", "c|py", "c|py_nogc", "c&py"), True)
OPTIMIZERS = ("fast_run", "fast_compile", "merge", "None")

Optimizer: TypeAlias = str | Query | None  # a string is "default" or one of OPTIMIZERS


class Mode:
    """How `function` compiles.

    `linker` is "cvm" for kernels, or "py" for each node's NumPy body on the host. `optimizer` is "fast_run",
    "fast_compile", "merge", None or a Query.
    """

    def __init__(self, linker: str | None = None, optimizer: Optimizer = "default") -> None:
        self.linker = linker or config.linker
        if self.linker not in LINKERS:
            raise ValueError(f"There is no linker {self.linker!r}.{suggestion(str(self.linker), LINKERS)}")
        self.query = _as_query(optimizer)

    def including(self, *tags: str) -> Self:
        """A new mode that also runs the rewrites with these names or tags, unless they are excluded."""
        return self._with(self.query._replace(include=self.query.include | _checked(tags)))

    def excluding(self, *tags: str) -> Self:
        """A new mode without the rewrites with these names or tags."""
        return self._with(self.query._replace(exclude=self.query.exclude | _checked(tags)))

    def requiring(self, *tags: str) -> Self:
        """A new mode with only the rewrites that have all these tags."""
        return self._with(self.query._replace(require=self.query.require | _checked(tags)))

    def _with(self, query: Query) -> Self:
        mode = copy.copy(self)
        mode.query = query
        return mode

    def optimize(self, fgraph: FunctionGraph) -> None:
        """Rewrite `fgraph` in place."""
        query = self.query
        if not LINKERS[self.linker]:  # NumPy bodies run on the host
            query = query._replace(exclude=query.exclude | {"gpuarray"})
        optimize(fgraph, query)

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Runnable:
        """A callable for the optimised `fgraph`. `updates` maps output positions to the inputs that they replace."""
        if not LINKERS[self.linker]:
            return Reference(fgraph.inputs, fgraph.outputs)
        return Program(fgraph.inputs, fgraph.outputs, updates, self.options)

    @property
    def options(self) -> Options:
        return Options(self.query.selects("kernel_fusion"), self.query.selects("buffer_donation"))

    def __repr__(self) -> str:
        parts = [f"{field}={sorted(tags)}" for field, tags in self.query._asdict().items() if tags]
        return f"{type(self).__name__}(linker={self.linker!r}, {', '.join(parts)})"


def _as_query(optimizer: Optimizer) -> Query:
    if isinstance(optimizer, Query):
        return optimizer
    name = config.optimizer if optimizer == "default" else str(optimizer)
    if name not in OPTIMIZERS:
        raise ValueError(f"There is no optimizer {optimizer!r}.{suggestion(name, OPTIMIZERS)}")
    return Query(include=frozenset([name]))


def _checked(tags: tuple[str, ...]) -> frozenset[str]:
    """The tags as a set, after a warning for each that no rewrite has."""
    known = known_tags()
    for tag in tags:
        if tag not in known:
            warnings.warn(f"No rewrite has the name or tag {tag!r}.{suggestion(str(tag), known)}", stacklevel=3)
    return frozenset(tags)


MODES: dict[str, Callable[[], Mode]] = {
    "Mode": Mode,
    "FAST_RUN": lambda: Mode("cvm", "fast_run"),
    "FAST_COMPILE": lambda: Mode("py", "fast_compile"),
}


def get_mode(mode: Mode | str | None) -> Mode:
    """A mode, given itself, its name, or None for the flag `mode`. Names take the `optimizer_*` flags."""
    if isinstance(mode, Mode):
        return mode
    name = config.mode if mode is None else mode
    if name not in MODES:
        raise ValueError(f"There is no mode {name!r}.{suggestion(str(name), MODES)}")
    result = MODES[name]()
    if config.optimizer_including:
        result = result.including(*config.optimizer_including.split(":"))
    if config.optimizer_excluding:
        result = result.excluding(*config.optimizer_excluding.split(":"))
    if config.optimizer_requiring:
        result = result.requiring(*config.optimizer_requiring.split(":"))
    return result


def get_default_mode() -> Mode:
    """The mode that the flags describe."""
    return get_mode(None)
