"""Looking at graphs, and at what the compiler made of them."""

from symgraph.ops.printing import Print
from symgraph.printing.diagram import to_networkx
from symgraph.printing.explanation import explain
from symgraph.printing.formula import pp
from symgraph.printing.graphviz import pydotprint
from symgraph.printing.page import report
from symgraph.printing.sources import kernel_sources
from symgraph.printing.text import debugprint

__all__ = ["Print", "debugprint", "explain", "kernel_sources", "pp", "pydotprint", "report", "to_networkx"]
