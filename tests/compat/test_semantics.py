"""Every row of semantics.tsv, an expression and what Theano 1.0.5 printed for it, through the theano alias."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest

PRELUDE = """
import theano, theano.tensor as T
from theano import function as F, shared, scan, grad, config
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams as MRG
from theano.tensor import nnet
from theano.tensor.nnet import conv2d
from theano.tensor.shared_randomstreams import RandomStreams as RS
from theano.tensor.signal.pool import pool_2d

f, d, b, u8 = T.fvector("f"), T.dvector("d"), T.vector("b", "bool"), T.vector("u8", "uint8")
i8, i16, i32, i64 = T.bvector("i8"), T.wvector("i16"), T.ivector("i32"), T.lvector("i64")
m, n, x, y, k = T.dmatrix("m"), T.dmatrix("n"), T.dscalar("x"), T.dscalar("y"), T.iscalar("k")

def A(value, dtype="float64"):
    return np.array(value, dtype)

def S(value, dtype="float64"):
    return shared(A(value, dtype))

def I(*shape):
    return S(np.arange(np.prod(shape)).reshape((1, 1) + shape))

def G(fn, value):
    z = S(value)
    return grad(fn(z).sum(), z).eval()

def fx(fn):
    with theano.change_flags(floatX="float32"):
        return fn()
"""

with Path(__file__).with_name("semantics.tsv").open() as table:
    ROWS = [row[1:3] for row in csv.reader(table, delimiter="\t", quoting=csv.QUOTE_NONE)][1:]


def show(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return str((np.round(value.astype("d"), 6) + 0.0 if value.dtype.kind == "f" else value).tolist())
    if isinstance(value, (tuple, list)):
        return ("({})" if isinstance(value, tuple) else "[{}]").format(", ".join(map(show, value)))
    return str(value)


def evaluate(code):
    names = {"np": np, "pickle": pickle}
    *statements, last = code.split("; ")
    for statement in [PRELUDE, *statements]:
        exec(statement, names)
    return eval(last, names)


@pytest.mark.parametrize("code, want", ROWS)
def test_matches_theano(theano, code, want):
    if want.startswith("raises "):
        with pytest.raises(Exception) as caught:
            evaluate(code)
        assert want.split()[1] in [kind.__name__ for kind in caught.type.__mro__]
    else:
        assert show(evaluate(code)) == want
