"""Products that use only chosen blocks of a weight matrix."""

from symgraph.ops.nnet.blocksparse import sparse_block_dot

__all__ = ["sparse_block_dot"]
