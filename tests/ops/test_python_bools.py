"""`ids != 0` is a Python bool. Wherever one becomes a tensor, a warning says what was meant."""

import warnings

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse

x, ids, flags = T.dvector("x"), T.lvector("ids"), T.vector("flags", "bool")

MISTAKES = {
    "switch": lambda: T.switch(ids != 0, x, 0),
    "where": lambda: np.where(ids == 0, 0, x),
    "ifelse": lambda: ifelse(x.shape[0] == 3, x, -x),
    "index": lambda: x[ids != 0],
    "set_subtensor": lambda: T.set_subtensor(x[ids == 0], 0),
    "written": lambda: T.set_subtensor(x[:2], ids != 0),
    "until": lambda: sg.scan(lambda v: (v, sg.until(v == 0)), x),
    "product": lambda: x * (ids != 0),
    "reflected": lambda: (ids != 0) * x,
    "and": lambda: (x > 0) & (ids != 0),
    "cast": lambda: T.cast(ids != 0, "float32"),
    "accuracy": lambda: T.mean(x.argmax() == ids),
    "Assert": lambda: T.opt.Assert()(x, x.shape[0] == 3),
    "NumPy on the right": lambda: x * (ids != np.int64(0)),
    "NumPy on the left": lambda: x * (np.zeros(3) != ids),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_the_warning_names_the_cure_and_the_line(name):
    with pytest.warns(UserWarning, match=r"T\.eq.*T\.neq") as caught:
        MISTAKES[name]()
    assert {(warning.filename, warning.lineno) for warning in caught} == {
        (__file__, MISTAKES[name].__code__.co_firstlineno)
    }


MEANT = {
    "constant": lambda: T.switch(T.constant(True), x, 0),
    "int": lambda: ifelse(1, x, -x),
    "NumPy's bool": lambda: x * np.True_,
    "sides": lambda: T.switch(x > 0, True, False),
    "compared": lambda: T.eq(flags, True),
    "fill": lambda: T.fill(x, True),
    "stored": lambda: T.set_subtensor(flags[0], True),
    "filled": lambda: [T.alloc(False, 3), np.full_like(flags, True)],
    "padded": lambda: T.pad(flags, 1, constant_values=True),
    "state": lambda: sg.scan(lambda seen: ~seen, outputs_info=False, n_steps=2),
    "topk": lambda: T.topk(x, 2),
    "choice": lambda: T.shared_randomstreams.RandomStreams(0).choice((2,), 5, replace=False),
    "list": lambda: x[[True, False]],
    "keyword": lambda: T.isclose(x.sum(keepdims=True), x, equal_nan=True),
    "update": lambda: sg.function([], [], updates=[(sg.shared(False), True)]),
    "gradient": lambda: sg.grad(T.switch(T.neq(ids, 0), x, 0).max(), x),
}


@pytest.mark.parametrize("name", MEANT)
def test_what_is_meant_draws_no_warning(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        MEANT[name]()
