"""The elementwise functions that only NumPy's names reach."""

import numpy as np

import symgraph.tensor as T
from tests.contract.row import Row
from tests.helpers import rand

X, Y = rand(3, 5), rand(3, 5, seed=1)
WHOLE = np.array([-7, -1, 0, 2, 5, 100, 9], "int8")
COUNTS = np.array([1, 8, 3, -1, 0, 2, 70], "int8")

ROWS = [
    Row("cbrt", T.cbrt, np.cbrt, [X]),
    Row("copysign", T.copysign, np.copysign, [X, Y], special_values=False),
    Row("fmod", T.fmod, np.fmod, [X * 5, Y]),
    Row("nextafter", T.nextafter, np.nextafter, [X, Y]),
    Row("shifts", lambda x, n: [x << n, x >> n], lambda x, n: [x << n, x >> n], [WHOLE, COUNTS]),
    Row(
        "unsigned shifts",
        lambda x, n: [x << n, x >> n],
        lambda x, n: [x << n, x >> n],
        [WHOLE.astype("uint64"), COUNTS.astype("uint64")],
    ),
]
