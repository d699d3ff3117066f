"""The kernel IR, and what an op needs to describe itself in it. Nothing here knows about graphs."""

from symgraph.kernel.builder import Builder, Local
from symgraph.kernel.expr import Expr, along, argument, call, const, fma, index, lift, maximum, minimum, pair, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

__all__ = [
    "Builder", "Expr", "Local", "Lowering", "View", "along", "argument", "call", "const", "fma", "index", "lift",
    "maximum", "minimum", "pair", "where",
]  # fmt: skip
