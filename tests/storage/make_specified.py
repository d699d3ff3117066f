"""Wrote specified.*.xz, run with release 0.1.0, in which `specify_shape` leaves its argument's type as it is."""

import lzma
import pickle
import tempfile
from pathlib import Path

import numpy as np

import symgraph as sg
import symgraph.tensor as T

assert not hasattr(T.dmatrix, "shape"), "This needs release 0.1.0."
x, w = T.dmatrix("x"), sg.shared(np.zeros(3), "w")
specified = T.specify_shape(x, (2, 3))
y = T.tanh(specified).sum(0)
program = x, specified, y, sg.function([x], [], updates=[(w, w + y)]), w

here = Path(__file__).parent
(here / "specified.pickle.xz").write_bytes(lzma.compress(pickle.dumps(program)))
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.sg")
    sg.save(program, path)
    (here / "specified.sg.xz").write_bytes(lzma.compress(path.read_bytes()))
