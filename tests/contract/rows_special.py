"""The kernels of T.special."""

import numpy as np
import scipy.special

import symgraph.tensor as T
from tests.contract.row import Row
from tests.helpers import rand

X = rand(2, 3)
A, B = rand(2, 3, seed=1) * 2 + 2.3, rand(2, 3, seed=2) * 2 + 2.3


def functions(name, names, *inputs, **options):
    def each_of(module):
        return lambda *xs: [getattr(module, name)(*xs) for name in names.split()]

    return Row(name, each_of(T.special), each_of(scipy.special), inputs, **options)


ROWS = [
    functions("normal and scaled bessel", "ndtr log_ndtr i0e i1e", X * 9, empty=[np.zeros((0, 3))]),
    functions("ndtri", "ndtri", X * 0.45 + 0.5),
    functions("betaln", "betaln", A, B, special_values=False),
    functions("incomplete gamma", "gammainc gammaincc", A, B),
    functions("incomplete beta", "betainc betaincc", A, B, X * 0.45 + 0.5, gradients=1),  # slow to compile twice
]
