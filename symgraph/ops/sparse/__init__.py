"""Sparse matrices: their types, and ops that the CPU's kernels or SciPy compute on the host."""

# The methods of sparse variables call into these, which in turn need those variables. So methods.py looks them up here.
from symgraph.ops.sparse import functions, math, structure  # noqa: F401
