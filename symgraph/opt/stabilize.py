"""Compute stable forms (`ops/stable/`) in place of expressions that would overflow or lose their digits."""

from __future__ import annotations

from symgraph.graph.basic import building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scan.op import is_loop
from symgraph.ops.shape import Shape_i
from symgraph.ops.stable.forms import LOGARITHM, RULES, Rule, StableForms
from symgraph.opt.registry import rewrite
from symgraph.opt.shapes import local_shape_to_shape_i


@rewrite(None, "stabilize", tags=["scan", *LOGARITHM.tags])
def scan_log_of_exponentials(fgraph: FunctionGraph) -> None:
    """The loop's body is stabilised later, with its other rewrites."""
    if not any(map(is_loop, fgraph.apply_nodes)):
        return
    forms = StableForms()
    for node in reversed(fgraph.toposort()):
        if is_loop(node) and node in fgraph.apply_nodes:
            building.line = node.line
            for old, new in zip(node.outputs, forms.of_loop(node) or node.outputs, strict=True):
                fgraph.replace(old, new, "scan_log_of_exponentials")


def _reread_sizes(fgraph: FunctionGraph, forms: StableForms, name: str) -> None:
    """What a form has replaced must not still be computed only so that it can be asked for a size."""
    if fgraph.query is not None and fgraph.query.selects(local_shape_to_shape_i.__name__):
        local_shape_to_shape_i(fgraph)
    for old, new in forms.scope.stacked_alike:
        if old in fgraph.clients and fgraph.clients.get(new):
            for reader in fgraph.readers(old):
                if isinstance(reader.op, Shape_i):
                    fgraph.replace(reader.out, reader.op(new), name)


def _register(rule: Rule) -> None:
    scalar_ops = {op.scalar_op for op in rule.tracks}

    @rewrite(None, "stabilize", tags=rule.tags, name=rule.name)
    def sweep(fgraph: FunctionGraph) -> None:
        """Readers come first, so that a form takes in the whole expression and sees its parts as they were written."""
        tracked = {node for node in fgraph.apply_nodes if type(node.op) is Elemwise and node.op.scalar_op in scalar_ops}
        forms = StableForms()
        changed = False
        for node in reversed(fgraph.toposort() if tracked else ()):
            if node in tracked and node in fgraph.apply_nodes:
                building.line = node.line
                if (new := forms.by(rule, node)) is not None:
                    fgraph.replace(node.outputs[0], new, rule.name)
                    changed = True
        if changed:
            _reread_sizes(fgraph, forms, rule.name)


for _rule in RULES:
    _register(_rule)
