"""Theano's ways to print that symgraph has no use for itself."""

from __future__ import annotations

import string

import numpy as np


def _letters(number: int) -> str:
    """The number in base 26, with A for zero."""
    text = ""
    while number or not text:
        number, digit = divmod(number, 26)
        text = string.ascii_uppercase[digit] + text
    return text


def min_informative_str(obj: object, indent_level: int = 0) -> str:
    """An outline of how a variable is computed, down to those with names. A repeat shows only its label."""
    labels: dict[int, str] = {}
    lines = []
    waiting = [(obj, indent_level)]
    while waiting:
        item, depth = waiting.pop()
        indent = " " * depth
        if id(item) in labels:
            lines.append(f"{indent}<{labels[id(item)]}>")
            continue
        label = labels[id(item)] = _letters(len(labels))
        name = getattr(item, "name", None)
        node = getattr(item, "owner", None)
        if isinstance(item, np.ndarray | np.generic):
            name = "<ndarray>"
        elif name is None and node is not None:
            name = node.op
            waiting += [(x, depth + 1) for x in reversed(node.inputs)]
        lines.append(f"{indent}{label}. {item if name is None else name}")
    return "\n".join(lines)
