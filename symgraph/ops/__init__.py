"""What each op means, a file for each family. `graph/op.py` declares the hooks, and `tensor_op.py` the shape rule."""

# The methods of tensors call into these, which in turn need tensors. So methods.py looks them up here, when called.
from symgraph.ops import (  # noqa: F401
    alloc,
    arrange,
    arrays,
    cumulative,
    diagonal,
    dot,
    elemwise,
    indexing,
    inferred_sizes,
    join,
    math,
    positions,
    reduce,
    shape,
    sort,
    static,
    type,
)

# Stable forms see through loops, whose gradients need `grad`. So grad.py looks them up here, when called.
from symgraph.ops.stable import route  # noqa: F401

# The batching rules of loops and the like need the whole of `vmap`. So those ops look them up here, when called.
from symgraph.ops.vmap import indexing as _indexing_rule  # noqa: F401
from symgraph.ops.vmap import inner_graphs, scans  # noqa: F401
