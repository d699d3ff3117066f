"""The older interface to pooling."""

from symgraph.ops.nnet.pool import max_pool_2d, max_pool_2d_same_size

__all__ = ["max_pool_2d", "max_pool_2d_same_size"]
