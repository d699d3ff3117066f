"""The ops that rewrites put into graphs, and the means to add a rewrite."""

from symgraph.ops.shape import Assert, MakeVector, Shape_i, make_vector
from symgraph.opt.registry import rewrite

__all__ = ["Assert", "MakeVector", "Shape_i", "make_vector", "rewrite"]
