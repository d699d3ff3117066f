"""Give loops plain stacks, in place of buffers that start with the initial states, before shapes are inferred."""

from __future__ import annotations

from symgraph.graph.basic import building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.scan.heads import drops_head, with_head
from symgraph.ops.scan.op import Scan
from symgraph.opt.loops.draft import loop_outputs
from symgraph.opt.registry import rewrite


@rewrite(None, "shape", tags=["always"])
def scan_remove_heads(fgraph: FunctionGraph) -> None:
    """Only a program that reads a buffer itself pays for the initial states to be joined to the stack."""
    for node in list(fgraph.apply_nodes):
        op = node.op
        if not (isinstance(op, Scan) and op.heads):
            continue
        building.line = node.line
        heads = [()] * len(op.body.carries) + list(op.heads)
        replacements = []
        for old, new, head in zip(node.outputs, loop_outputs(op.but(), node.inputs), heads, strict=True):
            if head:
                replacements += [(reader.out, new) for reader in fgraph.readers(old) if drops_head(reader, head)]
            replacements.append((old, with_head(new, head, node) if head else new))
        for old, new in replacements:
            fgraph.replace(old, new, "scan_remove_heads")
