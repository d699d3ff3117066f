"""Sparse matrices: their types, and ops that kernels or SciPy compute."""

# The methods of sparse variables call into these, which in turn need those variables. So methods.py looks them up here.
from symgraph.ops.sparse import functions, math, structure  # noqa: F401
