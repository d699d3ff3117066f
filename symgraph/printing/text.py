"""Graphs as text."""

from __future__ import annotations

import io
import sys
from typing import Any

from symgraph.graph.basic import Apply, Variable


def _label(number: int) -> str:
    """A, B ... Z, BA, BB ..."""
    text = ""
    while number or not text:
        number, letter = divmod(number, 26)
        text = chr(65 + letter) + text
    return text


def roots_of(thing: Any) -> list[Variable]:
    """The outputs of a variable, a node, a FunctionGraph, a compiled function or a list of those."""
    if isinstance(thing, list | tuple):
        return [root for item in thing for root in roots_of(item)]
    if isinstance(thing, Variable):
        return [thing]
    graph = thing.maker.fgraph if hasattr(thing, "maker") else thing
    if not isinstance(graph, Apply) and not hasattr(graph, "toposort"):
        raise TypeError(f"Expected a variable, node, graph or function, not {thing!r}.")
    return list(graph.outputs)


def debugprint(obj: Any, depth: int = -1, print_type: bool = False, file: Any = None) -> str | None:
    """Print a graph as a tree, down to `depth`. A node that is met again shows only its id.

    `file` is a stream, None for standard output, or "str" to get the text back.
    """
    stream: Any = io.StringIO() if file == "str" else file or sys.stdout
    labels: dict[Any, str] = {}
    stack = [(root, 0) for root in reversed(roots_of(obj))]
    while stack:
        variable, level = stack.pop()
        node = variable.owner
        is_new = (node or variable) not in labels
        label = labels.setdefault(node or variable, _label(len(labels)))
        text = str(variable) if node is None else f"{node.op}{f'.{variable.index}' * (len(node.outputs) > 1)}"
        text += (
            f" [id {label}]" + f" <{variable.type}>" * print_type + f" {variable.name!r}" * bool(node and variable.name)
        )
        print(" |" * level + text, file=stream)
        if node is not None and is_new and level + 1 != depth:
            stack += [(source, level + 1) for source in reversed(node.inputs)]
    return stream.getvalue() if file == "str" else None
