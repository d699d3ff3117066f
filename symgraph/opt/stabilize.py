"""Compute stable forms (`ops/stable/`) in place of expressions that would overflow or lose their digits."""

from __future__ import annotations

from symgraph.graph.basic import building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scan.op import is_loop
from symgraph.ops.stable.forms import LOGARITHM, RULES, Rule, StableForms
from symgraph.opt.registry import rewrite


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


def _register(rule: Rule) -> None:
    scalar_ops = {op.scalar_op for op in rule.tracks}

    @rewrite(None, "stabilize", tags=rule.tags, name=rule.name)
    def sweep(fgraph: FunctionGraph) -> None:
        """Readers come first, so that a form takes in the whole expression and sees its parts as they were written."""
        tracked = {node for node in fgraph.apply_nodes if type(node.op) is Elemwise and node.op.scalar_op in scalar_ops}
        if not tracked:
            return
        forms = StableForms()
        for node in reversed(fgraph.toposort()):
            if node in tracked and node in fgraph.apply_nodes:
                building.line = node.line
                if (new := forms.by(rule, node)) is not None:
                    fgraph.replace(node.outputs[0], new, rule.name)


for _rule in RULES:
    _register(_rule)
