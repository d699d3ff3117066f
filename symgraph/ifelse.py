"""A lazy choice between two values."""

from symgraph.ops.ifelse import IfElse, ifelse

__all__ = ["IfElse", "ifelse"]
