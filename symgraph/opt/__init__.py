"""Rewriting: host graphs in, host graphs out. Importing a file of rules registers them."""

from symgraph.opt import algebra, blas, folding, fusion, known_sizes, linalg, shapes, stabilize, unwrap  # noqa: F401
from symgraph.opt.loops import rules  # noqa: F401
