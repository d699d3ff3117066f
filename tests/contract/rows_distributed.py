"""Collectives, with one rank. tests/distributed runs them with more."""

from symgraph import distributed
from tests.contract.row import Row
from tests.helpers import rand

ROWS = [
    Row("all_reduce", distributed.all_reduce, lambda x: x, [rand(2, 3)], empty=[rand(0, 3)]),
    Row("collective broadcast", distributed.broadcast, lambda x: x, [rand(2, 3)], empty=[rand(0, 3)]),
    Row("all_gather", distributed.all_gather, lambda x: x[None], [rand(2, 3)], empty=[rand(0, 3)]),
]
