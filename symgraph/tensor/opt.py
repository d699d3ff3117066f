"""The ops that rewrites put into graphs, and the means to add a rewrite."""

from symgraph.ops.shape import Assert, MakeVector, Shape_i, make_vector
from symgraph.opt.optimizers import (
    in2out,
    local_optimizer,
    register_canonicalize,
    register_specialize,
    register_stabilize,
)
from symgraph.opt.registry import rewrite

__all__ = [
    "Assert", "MakeVector", "Shape_i", "in2out", "local_optimizer", "make_vector", "register_canonicalize",
    "register_specialize", "register_stabilize", "rewrite",
]  # fmt: skip
