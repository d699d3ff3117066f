"""The linker and the mode, which are registered with PyTensor as "symgraph" and "SYMGRAPH"."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import llvmlite.binding  # noqa: F401  # the core puts this off, but whoever imports a back end is about to compile
import pytensor.graph.basic as theirs
from pytensor.compile.mode import Mode, register_linker, register_mode
from pytensor.compile.rewriting import rewrite_ofg_inner_graph
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.link.jax.linker import JAXLinker
from pytensor.scan.rewriting.inner_graph import rewrite_scan_inner_graph
from pytensor.tensor.rewriting.optimize import rewrite_optimize_inner_graph

from symgraph.collector import without_collection
from symgraph.compile import Function, function
from symgraph.graph.basic import on_behalf_of
from symgraph.pytensor.translation import translate
from symgraph.pytensor.variables import is_scalar, stand_in


class SymgraphLinker(JITLinker):  # type: ignore[misc]
    """Compiles PyTensor's graph with `symgraph.function`, for the device that symgraph's flags name."""

    incompatible_rewrites = (
        "inplace",
        "cxx_only",
        "BlasOpt",
        "local_careduce_fusion",
        "scan_reduce_trace_prealloc",
        "reuse_decomposition_multiple_solves",
        "scan_split_non_sequence_decomposition_and_solve",
    )

    def fgraph_convert(self, fgraph: FunctionGraph, **_: object) -> Function:
        with without_collection():
            inputs = [stand_in(x) for x in fgraph.inputs]
            with on_behalf_of(None, rewriting=True):
                outputs = translate(fgraph, inputs)
            return function(inputs, outputs, on_unused_input="ignore")

    def jit_compile(self, fn: Function) -> Callable[..., Any]:
        scalars = [is_scalar(x) for x in self.fgraph.outputs]
        if scalars and not any(scalars):
            return fn

        def call(*arguments: object) -> Sequence[object] | None:
            results = zip(fn(*arguments), scalars, strict=True)
            return [value[()] if is_number else value for value, is_number in results] or None

        return call

    def create_thunk_inputs(self, storage_map: Mapping[theirs.Variable, list[object]]) -> list[list[object]]:
        return [storage_map[x] for x in self.fgraph.inputs]


MODE = Mode(SymgraphLinker(), RewriteDatabaseQuery(include=["fast_run"], exclude=["fusion"]))

register_linker("symgraph", SymgraphLinker())
register_mode("SYMGRAPH", MODE)
for hook in (rewrite_ofg_inner_graph, rewrite_scan_inner_graph, rewrite_optimize_inner_graph):
    hook.register(SymgraphLinker, hook.dispatch(JAXLinker))  # inner graphs stay pure, as for JAX
