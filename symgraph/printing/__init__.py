"""Looking at graphs."""

from symgraph.ops.printing import Print
from symgraph.printing.formula import pp
from symgraph.printing.text import debugprint

__all__ = ["Print", "debugprint", "pp"]
