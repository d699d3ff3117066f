"""`scan` and its kin, heeding a `mode` that watches the steps. Any other mode only chose how to compile them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from symgraph.compat.modes import MonitorMode
from symgraph.compile.mode import Mode
from symgraph.compile.nanguardmode import NanGuardMode
from symgraph.graph.basic import Apply, Variable, nodes_built
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Cell, Op
from symgraph.link.program import Runnable
from symgraph.ops.scan import folds, interface
from symgraph.ops.scan.op import Scan

__all__ = ["foldl", "foldr", "map", "reduce", "scan"]

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")


class Watched(Op):
    """A loop whose steps `mode` runs. Rewrites do not know it for a loop, so every step runs as it was written."""

    def __init__(self, loop: Scan, mode: Mode) -> None:
        self.loop = loop
        self.mode = mode

    def __str__(self) -> str:
        return f"Watched{{{self.loop}}}"

    def make_node(self, *inputs: Variable) -> Apply:
        node = self.loop.make_node(*inputs)
        node.op = self
        return node

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        self.loop.linked(self._link)(node, inputs, output_storage)

    def _link(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Runnable:
        return self.mode.link(FunctionGraph(inputs, outputs), {})

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return self.loop.connection_pattern(node)

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Sequence[Variable | None]:
        return self.loop.L_op(inputs, outputs, output_grads)


def _heeding_mode(build: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    signature = inspect.signature(build)

    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__"))  # pickle must find it in this module
    def heeding(*args: Arguments.args, **options: Arguments.kwargs) -> ResultT:
        mode = signature.bind(*args, **options).arguments.get("mode")
        if not isinstance(mode, MonitorMode | NanGuardMode):
            return build(*args, **options)
        with nodes_built() as nodes:
            result = build(*args, **options)
        for node in reversed(nodes):  # earlier loops are inside its step
            if isinstance(node.op, Scan):
                node.op = Watched(node.op, mode)
                break
        return result

    return heeding


scan = _heeding_mode(interface.scan)
map = _heeding_mode(folds.map)
reduce = _heeding_mode(folds.reduce)
foldl = _heeding_mode(folds.foldl)
foldr = _heeding_mode(folds.foldr)
