"""Attaches operators and methods to sparse variables."""

from __future__ import annotations

from typing import Any

from symgraph.ops.sparse import math, structure
from symgraph.ops.sparse.type import SparseOperators


def _not_iterable(x: Any) -> None:
    raise TypeError(f"Cannot iterate over the sparse matrix {x}: use slices.")


MEMBERS: dict[str, Any] = {
    "T": property(structure.transpose),
    "shape": property(structure.shape),
    "size": property(lambda x: structure.csm_data(x).size),  # the stored values, as in SciPy
    "__getitem__": structure.getitem,
    "__iter__": _not_iterable,
    "__neg__": math.neg,
    "astype": structure.cast,
    "dot": math.structured_dot,
    "sum": math.sp_sum,
    "toarray": lambda x: structure.dense_from_sparse(x),
    "zeros_like": structure.sp_zeros_like,
}
BINARY = {"add": math.add, "sub": math.sub, "mul": math.mul, "matmul": math.dot, "dot": math.structured_dot}


def attach() -> None:
    for name, member in MEMBERS.items():
        setattr(SparseOperators, name, member)
    for name, function in BINARY.items():
        setattr(SparseOperators, f"__{name}__", function)
        setattr(SparseOperators, f"__r{name}__", lambda x, other, function=function: function(other, x))


attach()
