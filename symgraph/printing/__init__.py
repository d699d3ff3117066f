"""Looking at graphs."""

from symgraph.printing.text import debugprint

__all__ = ["debugprint"]
