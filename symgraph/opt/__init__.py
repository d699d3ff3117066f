"""Rewriting: host graphs in, host graphs out. Importing a file of rules registers them."""

from symgraph.opt import (  # noqa: F401
    algebra,
    attention,
    blas,
    decompositions,
    folding,
    fusion,
    known_sizes,
    linalg,
    scan_heads,
    scan_ranges,
    shapes,
    stabilize,
    unwrap,
)
from symgraph.opt.loops import rules  # noqa: F401
