"""Theano's other ways to ask for a function: its modes, `pfunc`, and the older forms of `In`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgraph.compat.graphs import StandsForBase
from symgraph.compile import nanguardmode
from symgraph.compile.function import Function, function
from symgraph.compile.io import In
from symgraph.compile.mode import MODES, Mode, Optimizer
from symgraph.compile.state import Arguments
from symgraph.config import get_flag
from symgraph.device.base import Results
from symgraph.dtype import is_continuous
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Cell
from symgraph.link.program import Reference
from symgraph.link.thunks import checked_run
from symgraph.ops.methods import TensorLike

FAST_RUN = MODES["FAST_RUN"]()
FAST_COMPILE = MODES["FAST_COMPILE"]()


class Step:
    """A node's turn to run. `inputs` and `outputs` have a list of one item for each value; a call fills `outputs`."""

    def __init__(self, node: Apply, values: Arguments) -> None:
        self.node = node
        self.inputs: list[Cell] = [[value] for value in values]
        self.outputs: list[Cell] = [[None] for _ in node.outputs]

    def __call__(self) -> None:
        results = checked_run(self.node, [cell[0] for cell in self.inputs])
        for cell, result in zip(self.outputs, results, strict=True):
            cell[0] = result


Monitor: TypeAlias = Callable[[int, Apply, Step], object]


class MonitorMode(Mode):
    """Run node by node on the host, calling `pre_func(i, node, step)` before each and `post_func` after it.

    `i` is the node's place in `fgraph.toposort()`. What a monitor puts in the step's cells is used.
    """

    def __init__(
        self,
        pre_func: Monitor | None = None,
        post_func: Monitor | None = None,
        optimizer: Optimizer = "default",
        linker: None = None,
    ) -> None:
        if linker is not None:
            raise ValueError(f"MonitorMode runs the nodes itself, so cannot use the linker {linker!r}.")
        super().__init__("py", optimizer)
        self.pre_func = pre_func
        self.post_func = post_func

    def link(self, fgraph: FunctionGraph, updates: Mapping[int, int]) -> Reference:
        places = {node: k for k, node in enumerate(fgraph.toposort())}

        def run(node: Apply, values: Arguments) -> Results:
            step = Step(node, values)
            if self.pre_func is not None:
                self.pre_func(places[node], node, step)
            step()
            if self.post_func is not None:
                self.post_func(places[node], node, step)
            return [cell[0] for cell in step.outputs]

        return Reference(fgraph.inputs, fgraph.outputs, run)


def detect_nan(i: int, node: Apply, fn: Step) -> None:
    """A `post_func` that prints each node that makes a NaN, with its values."""
    outputs = [cell[0] for cell in fn.outputs]
    arrays = [value for value in outputs if isinstance(value, np.ndarray | np.generic) and is_continuous(value.dtype)]
    if any(np.isnan(array).any() for array in arrays):
        print("*** NaN detected ***", node, sep="\n")
        print("Inputs :", [cell[0] for cell in fn.inputs])
        print("Outputs:", outputs)


class NanGuardMode(nanguardmode.NanGuardMode):
    """With Theano's defaults: the flags `NanGuardMode.*`, by which big numbers are errors too."""

    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: Optimizer = "default",
        linker: str | None = None,
    ) -> None:
        def chosen(given: bool | None, kind: str) -> bool:
            return bool(get_flag(f"NanGuardMode.{kind}_is_error") if given is None else given)

        checks = chosen(nan_is_error, "nan"), chosen(inf_is_error, "inf"), chosen(big_is_error, "big")
        super().__init__(*checks, optimizer, linker)


def pfunc(params: Sequence[Variable | In], *args: Any, **options: Any) -> Function:
    """`function`, by the name of the layer that did its work."""
    return function(params, *args, **options)


class Param(In):
    """`In`, by its older name and with its arguments in their older order."""

    def __init__(
        self,
        variable: Variable,
        default: object = None,
        name: str | None = None,
        mutable: bool = False,
        strict: bool = False,
        allow_downcast: bool | None = None,
        implicit: bool | None = None,
        borrow: bool | None = None,
    ) -> None:
        super().__init__(variable, name, default, None, mutable, strict, allow_downcast, True, implicit, borrow)


class SymbolicInput(In, metaclass=StandsForBase):
    """An `In` without a value. Theano has it as the base of `In`, so every `In` counts as one."""

    def __init__(
        self, variable: Variable, name: str | None = None, update: TensorLike | None = None, *args: Any, **options: Any
    ) -> None:
        super().__init__(variable, name, options.pop("value", None), update, *args, **options)
