"""Take out of loops what need not be in them. Each rule is one pass over the graph's loops, in the order below."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from symgraph.graph.basic import Apply, Variable, building
from symgraph.graph.fgraph import OUTPUT, FunctionGraph
from symgraph.ops.ifelse import IfElse
from symgraph.ops.scan.body import cut_invariants, is_number
from symgraph.ops.scan.op import Scan, is_loop
from symgraph.ops.shape import Shape_i
from symgraph.ops.static import uniform_value
from symgraph.ops.subtensor import SCALAR, Cut, Subtensor
from symgraph.ops.type import is_tensor
from symgraph.opt.engine import optimize
from symgraph.opt.folding import SIMPLIFY
from symgraph.opt.loops.draft import Draft, Loop, loop_outputs, rebuilt
from symgraph.opt.loops.products import batch_sequences, sink_products
from symgraph.opt.registry import rewrite
from symgraph.opt.scan_heads import scan_remove_heads

NewOutputs: TypeAlias = Sequence[Variable | None]  # an output that nothing reads may be None
Rule: TypeAlias = Callable[[FunctionGraph, Loop], NewOutputs | None]


def _loops(fgraph: FunctionGraph) -> Iterator[Loop]:
    """Readers come first: what a gradient's loop stops reading, the forward loop can stop keeping."""
    if not any(isinstance(node.op, Scan) for node in fgraph.apply_nodes):
        return
    scan_remove_heads(fgraph)  # no rule here allows for them, and a mode may have left out their phase
    for node in reversed(fgraph.toposort()):
        if is_loop(node) and node in fgraph.apply_nodes:
            building.line = node.line
            yield node


def _replace(fgraph: FunctionGraph, node: Loop, outputs: NewOutputs, name: str) -> None:
    for old, new in zip(node.outputs, outputs, strict=True):
        if fgraph.clients.get(old):
            assert new is not None, "every output that is read has been built"
            fgraph.replace(old, new, name)


def loop_rule(phase: str, name: str, *tags: str) -> Callable[[Rule], Rule]:
    """Register a function that gives new outputs for a Scan node, or None."""

    def register(rule: Rule) -> Rule:
        @rewrite(None, phase, tags=["scan", *tags], name=name)
        def sweep(fgraph: FunctionGraph) -> None:
            for node in _loops(fgraph):
                outputs = rule(fgraph, node)
                if outputs is not None:
                    _replace(fgraph, node, outputs, name)

        return rule

    return register


class Used(NamedTuple):
    """The carries whose final values are read, and the body's variables whose stacks are."""

    carries: list[Variable]
    stacked: list[Variable]


def _used(fgraph: FunctionGraph, node: Loop) -> Used:
    body = node.op.body
    finals, stacks, _ = body.split_outputs(node.outputs)
    return Used(
        carries=[x for x, final in zip(body.carries, finals, strict=True) if fgraph.clients[final]],
        stacked=[x for x, stack in zip(body.stacked, stacks, strict=True) if fgraph.clients[stack]],
    )


@rewrite([IfElse], *SIMPLIFY, tags=["ifelse"])
def ifelse_constant_condition(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    condition = uniform_value(node.inputs[0])
    if condition is None:
        return None
    _, *branch = node.op.lazy_inputs(node, [condition])
    return [node.inputs[k] for k in branch]


@rewrite(None, "stabilize", tags=["scan", "fast_compile"])
def scan_merge(fgraph: FunctionGraph) -> None:
    """Loops that differ only in what they stack are one. A gradient makes such a repeat of the forward loop."""
    groups: dict[Hashable, list[Loop]] = {}
    for node in _loops(fgraph):
        if not node.op.last:
            key = node.op.body._replace(stacked=()), node.op.reverse, *node.inputs
            groups.setdefault(key, []).append(node)
    for nodes in groups.values():
        if len(nodes) == 1:
            continue
        building.line = nodes[0].line
        draft = Draft(nodes[0])
        results = draft.build(draft.body.carries, [x for node in nodes for x in _used(fgraph, node).stacked])
        for node in nodes:
            _replace(fgraph, node, results.in_order(node.op.body), "scan_merge")


def _with_optimized_body(fgraph: FunctionGraph, node: Loop, phases: Sequence[str]) -> NewOutputs:
    assert fgraph.query is not None, "`optimize` has set it"
    body = node.op.body
    inner = FunctionGraph(body.inputs, body.outputs)
    if fgraph.on_inner:
        fgraph.on_inner(inner)
    optimize(inner, fgraph.query, phases)
    building.line = node.line
    return loop_outputs(node.op.but(body=body.with_graph(inner.inputs, inner.outputs)), node.inputs)


@loop_rule("stabilize", "scan_remove_unused", "fast_compile")
def _drop_unused(fgraph: FunctionGraph, node: Loop) -> NewOutputs:
    """Drop unused outputs and inputs, pass each input once, and let the body see the numbers among its constants."""
    draft = Draft(node)
    body = draft.body
    same: dict[Variable, Variable] = {}
    for inputs in (body.elements, body.constants):
        first: dict[Variable, Variable] = {}  # for an input of the node, the body's first that stands for it
        for x in inputs:
            if first.setdefault(draft.outer[x], x) is not x:
                same[x] = first[draft.outer[x]]
    same.update({x: draft.outer[x] for x in body.constants if is_number(draft.outer[x])})
    used = _used(fgraph, node)
    return draft.build(used.carries, used.stacked, same).in_order(body)


@loop_rule("stabilize", "scan_simplify_body", "fast_compile")
def _simplify_body(fgraph: FunctionGraph, node: Loop) -> NewOutputs:
    return _with_optimized_body(fgraph, node, ["shape", "canonicalize", "stabilize"])


@loop_rule("stabilize", "scan_pushout_invariants", "scan_pushout")
def _hoist_invariants(fgraph: FunctionGraph, node: Loop) -> NewOutputs:
    """What is the same at every step is computed once, before the loop."""
    old = node.op.body
    body, invariants = cut_invariants(old)
    first_constant = len(node.inputs) - len(old.constants)
    outer = dict(zip(old.constants, node.inputs[first_constant:], strict=True))
    constants = rebuilt(invariants, outer, copy_all=True)
    return loop_outputs(node.op.but(body=body), [*node.inputs[:first_constant], *constants])


def _reads_only_last(reader: Apply) -> bool:
    op = reader.op
    if isinstance(op, Shape_i):
        return op.i != 0
    return isinstance(op, Subtensor) and op.idx_list[:1] == (-1,)


def _only_last_is_read(fgraph: FunctionGraph, stack: Variable, count: Variable | None = None) -> bool:
    """`count` is the number of steps taken by a loop that can stop, if its stacks are read through `[:count]`."""
    for reader, _ in fgraph.clients[stack]:
        if reader == OUTPUT:
            return False
        if count is not None and isinstance(reader.op, Subtensor):
            is_taken_part = reader.op.idx_list == (Cut(None, SCALAR),) and reader.inputs[1] is count
            if not (is_taken_part and _only_last_is_read(fgraph, reader.out)):
                return False
        elif not _reads_only_last(reader):
            return False
    return True


@loop_rule("stabilize", "scan_save_mem", "scanOp_save_mem")
def _keep_last(fgraph: FunctionGraph, node: Loop) -> NewOutputs | None:
    """Where only the last step's value is read, keep no others."""
    if node.op.reverse:
        return None
    body = node.op.body
    count = None if body.stop is None or node.op.trimmed else node.outputs[0]
    _, stacks, _ = body.split_outputs(node.outputs)
    whole = {x for x, stack in zip(body.stacked, stacks, strict=True) if not _only_last_is_read(fgraph, stack, count)}
    last = [k for k, x in enumerate(body.stacked) if x not in whole]
    if not last:
        return None
    for k in last:
        stack = stacks[k]
        if is_tensor(stack) and stack.type.has_sizes:  # its replacement has another number of rows
            stack.type = stack.type.clone(shape=(None, *stack.type.shape[1:]))
    return loop_outputs(node.op.but(last=last), node.inputs)


@loop_rule("stabilize", "scan_pushout_dot", "scan_pushout")
def _sink_products(fgraph: FunctionGraph, node: Loop) -> NewOutputs | None:
    results = sink_products(Draft(node))
    return None if results is None else results.in_order(node.op.body)


@loop_rule("stabilize", "scan_pushout_sequences", "scan_pushout")
def _batch_sequences(fgraph: FunctionGraph, node: Loop) -> NewOutputs | None:
    used = _used(fgraph, node)
    results = batch_sequences(Draft(node), used.carries, used.stacked)
    return None if results is None else results.in_order(node.op.body)


loop_rule("stabilize", "scan_remove_leftovers", "scan_remove_unused")(_drop_unused)


@loop_rule("fusion", "scan_specialize_body")
def _specialize_body(fgraph: FunctionGraph, node: Loop) -> NewOutputs:
    return _with_optimized_body(fgraph, node, ["specialize", "blas", "fusion"])
