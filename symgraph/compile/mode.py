"""Modes: which rewrites run, and which linker."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from symgraph.config import config
from symgraph.errors import suggestion
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.code import Options
from symgraph.link.program import Program, Reference
from symgraph.opt.engine import optimize
from symgraph.opt.registry import Query, known_tags

LINKERS = {"py": False, "vm": False, "vm_nogc": False}  # whether each of Theano's names means kernels
LINKERS |= dict.fromkeys(("cvm", "cvm_nogc", "c", "c|py", "c|py_nogc", "c&py"), True)
OPTIMIZERS = ("fast_run", "fast_compile", "merge", "None")


class Mode:
    """How `function` compiles.

    `linker` is "cvm" for kernels, or "py" for each node's NumPy body on the host. `optimizer` is "fast_run",
    "fast_compile", "merge", None or a Query.
    """

    def __init__(self, linker: str | None = None, optimizer: Any = "default") -> None:
        self.linker = linker or config.linker
        if self.linker not in LINKERS:
            raise ValueError(f"There is no linker {self.linker!r}.{suggestion(str(self.linker), LINKERS)}")
        optimizer = config.optimizer if optimizer == "default" else optimizer
        if not isinstance(optimizer, Query) and str(optimizer) not in OPTIMIZERS:
            raise ValueError(f"There is no optimizer {optimizer!r}.{suggestion(str(optimizer), OPTIMIZERS)}")
        self.query = optimizer if isinstance(optimizer, Query) else Query(frozenset([str(optimizer)]))

    def including(self, *tags: str) -> Mode:
        """A new mode that also runs the rewrites with these names or tags, unless they are excluded."""
        return self._with("include", tags)

    def excluding(self, *tags: str) -> Mode:
        """A new mode without the rewrites with these names or tags."""
        return self._with("exclude", tags)

    def requiring(self, *tags: str) -> Mode:
        """A new mode with only the rewrites that have all these tags."""
        return self._with("require", tags)

    def _with(self, field: str, tags: tuple[str, ...]) -> Mode:
        known = known_tags()
        for tag in tags:
            if tag not in known:
                warnings.warn(f"No rewrite has the name or tag {tag!r}.{suggestion(str(tag), known)}", stacklevel=3)
        mode = copy.copy(self)
        mode.query = self.query._replace(**{field: getattr(self.query, field) | set(tags)})
        return mode

    def optimize(self, fgraph: FunctionGraph) -> None:
        """Rewrite `fgraph` in place."""
        on_host = self.query._replace(exclude=self.query.exclude | {"gpuarray"})
        optimize(fgraph, self.query if LINKERS[self.linker] else on_host)

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Program | Reference:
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
    for method in ("including", "excluding", "requiring"):
        if tags := getattr(config, f"optimizer_{method}"):
            result = getattr(result, method)(*tags.split(":"))
    return result


def get_default_mode() -> Mode:
    """The mode that the flags describe."""
    return get_mode(None)
