"""`scan` and its kin, as Theano has them.

A walk meets the loop's variables in Theano's order, in which programs list and save weights. A `mode` that watches the
steps is heeded; any other only chose how to compile them. Repeated taps are refused.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, cast

from symgraph.compat.modes import MonitorMode
from symgraph.compile.mode import Mode
from symgraph.compile.nanguardmode import NanGuardMode
from symgraph.graph.basic import Apply, Variable, nodes_built
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Cell, Op
from symgraph.graph.shared import SharedVariable
from symgraph.graph.walk import graph_inputs
from symgraph.link.program import Runnable
from symgraph.ops.listed import as_list
from symgraph.ops.mention import mentioning
from symgraph.ops.scan import folds, interface
from symgraph.ops.scan.body import Body
from symgraph.ops.scan.interface import OrderedUpdates, ScanResult
from symgraph.ops.scan.op import Scan
from symgraph.ops.type import is_tensor

__all__ = ["foldl", "foldr", "map", "reduce", "scan"]

Arguments = ParamSpec("Arguments")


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


def _as_met(body: Body) -> list[Variable]:
    """A step's inputs, as a walk meets them under its outputs, and then under each update and its carry."""
    pairs = [x for pair in zip(body.updates, body.carries, strict=True) for x in pair]
    results = [x for x in (*body.stacked, body.stop, *pairs) if x is not None]
    return graph_inputs(results)


def _order_updates(node: Apply[Scan], updates: OrderedUpdates) -> None:
    """Random states come first, and then tensors."""
    body = node.op.body
    finals = dict(zip(body.carries, node.outputs, strict=False))
    places: dict[object, int] = {finals[x]: k for k, x in enumerate(_as_met(body)) if x in finals}
    for shared in sorted(updates, key=lambda x: (is_tensor(x), places.get(updates[x], 0))):
        updates.move_to_end(shared)


def _in_theanos_order(node: Apply[Scan], non_sequences: Sequence[Variable]) -> list[Variable]:
    """What a loop reads: its sequences, its states, the step's shared variables, and then the rest."""
    loop = node.op
    body = loop.body
    starts, sequences, _ = body.split_inputs(node.inputs[1:])
    states = [starts[head[0]] for head in sorted(filter(None, loop.heads), key=lambda head: len(head) == 1)]
    outer = dict(zip(body.inputs, node.inputs[1:], strict=True))
    read = _as_met(body)
    carried = [outer[x] for x in read if x in body.carries]
    passed = [x for x in non_sequences if not isinstance(x, SharedVariable)]
    found = graph_inputs([outer[x] for x in read if x in body.constants], passed)
    shared = [x for x in found if isinstance(x, SharedVariable)]
    return [*sequences, *states, *carried, *shared, *passed, *found]


def _put_in_order(node: Apply[Scan], non_sequences: Sequence[Variable]) -> None:
    """The count of steps is met first, so it mentions the rest, unless they are in order already."""
    steps = node.inputs[0]
    wanted = _in_theanos_order(node, non_sequences)
    if graph_inputs([steps, *wanted, *node.inputs]) != graph_inputs(node.inputs):
        node.inputs[0] = mentioning(steps, wanted)


def _check_taps(outputs_info: object) -> None:
    entries: list[object] = as_list(outputs_info)
    for position, entry in enumerate(entries):
        taps: list[int] = as_list(entry.get("taps")) if isinstance(entry, Mapping) else []
        if len(set(taps)) < len(taps):
            raise ValueError(f"scan: output {position} has taps {taps}, which must be distinct.")


def _as_in_theano(build: Callable[Arguments, ScanResult]) -> Callable[Arguments, ScanResult]:
    signature = inspect.signature(build)

    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__"))  # pickle must find it in this module
    def built(*args: Arguments.args, **options: Arguments.kwargs) -> ScanResult:
        given = signature.bind(*args, **options).arguments
        _check_taps(given.get("outputs_info"))
        with nodes_built() as nodes:
            outputs, updates = build(*args, **options)
        loops = [cast(Apply[Scan], node) for node in nodes if isinstance(node.op, Scan)]
        if loops:
            node = loops[-1]  # the others are inside its step
            non_sequences: list[object] = as_list(given.get("non_sequences"))
            _put_in_order(node, [x for x in non_sequences if isinstance(x, Variable)])
            _order_updates(node, updates)
            if isinstance(given.get("mode"), MonitorMode | NanGuardMode):
                cast(Apply, node).op = Watched(node.op, given["mode"])
        return outputs, updates

    return built


scan = _as_in_theano(interface.scan)
map = _as_in_theano(folds.map)
reduce = _as_in_theano(folds.reduce)
foldl = _as_in_theano(folds.foldl)
foldr = _as_in_theano(folds.foldr)
