"""More of NumPy's functions."""

from symgraph.ops.arrange import bartlett, fill_diagonal, fill_diagonal_offset, repeat
from symgraph.ops.cumulative import CumOp, cumprod, cumsum, diff
from symgraph.ops.positions import bincount, compress, ravel_multi_index, to_one_hot, unravel_index
from symgraph.ops.shape import squeeze
from symgraph.ops.sort import SearchsortedOp, Unique, searchsorted

__all__ = [
    "CumOp", "SearchsortedOp", "Unique", "bartlett", "bincount", "compress", "cumprod", "cumsum", "diff",
    "fill_diagonal", "fill_diagonal_offset", "ravel_multi_index", "repeat", "searchsorted", "squeeze", "to_one_hot",
    "unravel_index",
]  # fmt: skip
