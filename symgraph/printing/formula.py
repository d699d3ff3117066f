"""Graphs as formulas."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.ops.dot import Dot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.shape import Shape
from symgraph.printing.describe import output_suffix

INFIX = {"add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "pow": "**"}
LONGEST = 2000  # a shared part is written out at each use, so the text could double with each step


def formula(node: Apply, parts: Sequence[str]) -> str:
    """A node's formula, given those of its inputs."""
    op = node.op
    name = str(op)
    if isinstance(op, Elemwise):
        name = {"second": "fill"}.get(str(op.scalar_op), str(op.scalar_op))
        if name in INFIX:
            return f"({parts[0]} {INFIX[name]} {parts[1]})"
        if name in ("neg", "abs"):
            return f"(-{parts[0]})" if name == "neg" else f"|{parts[0]}|"
    elif isinstance(op, Dot):
        return f"({parts[0]} \\dot {parts[1]})"
    elif isinstance(op, Shape):
        return f"{parts[0]}.shape"
    elif isinstance(op, DimShuffle):
        rank = len(op.input_broadcastable)
        if op.new_order == ("x",) * (len(op.new_order) - rank) + tuple(range(rank)):
            return parts[0]
        if op.new_order == (1, 0):
            return f"{parts[0]}.T"
    return f"{name}({', '.join(parts)})"


def pp(variable: Variable) -> str:
    """A variable as a formula, such as `(x ** TensorConstant{2})`. Long shared parts are named, on lines above."""
    if not isinstance(variable, Variable):
        raise TypeError(f"pp: expected a variable, not {variable!r}.")
    texts: dict[Variable, str] = {}
    lines: list[str] = []
    for node in toposort([variable]):
        for x in node.inputs:
            if len(texts.get(x, "")) > LONGEST:
                lines.append(f"t{len(lines)} = {texts[x]}")
                texts[x] = f"t{len(lines) - 1}"
        text = formula(node, [texts.get(x) or str(x) for x in node.inputs])
        texts.update((out, text + output_suffix(out)) for out in node.outputs)
    return "\n".join([*lines, texts.get(variable) or str(variable)])
