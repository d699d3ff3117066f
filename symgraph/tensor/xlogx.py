"""x log x and x log y, taken to be 0 where x is."""

from symgraph.ops.special import xlogx, xlogy0

__all__ = ["xlogx", "xlogy0"]
