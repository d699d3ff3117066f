import io

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.printing import debugprint


def text(thing, **options):
    return debugprint(thing, file="str", **options)


def test_a_shared_subgraph_is_written_once():
    hidden = T.exp(T.dvector("x"))
    hidden.name = "h"
    assert text(T.dot(hidden, hidden)).splitlines() == [
        "Dot [id A]",
        f" |{hidden.owner.op} [id B] 'h'",
        " | |x [id C]",
        f" |{hidden.owner.op} [id B] 'h' ...",
    ]


def test_keywords():
    w = sg.shared(np.ones((2, 3)), "w")
    hidden = T.exp(w)
    hidden.name = "h"
    y = T.dot(hidden, T.dvector("v"))
    assert text(y, depth=1, ids="int") == "Dot [id 0] ...\n"
    assert text(w, ids="", print_type=True, print_storage=True) == f"w <{w.type}> (holds (2, 3))\n"
    assert "|w" not in text(y, stop_on_name=True) and "|w" in text(hidden, stop_on_name=True)
    assert "(input 1 of [id A])" in text(y, print_clients=True).splitlines()[-1]
    memory, stream = {"done": {}, "used_ids": {}}, io.StringIO()
    debugprint(y, file=stream, **memory)
    assert stream.getvalue() == text(y) and text(hidden, **memory).endswith("[id B] 'h' ...\n")
    with pytest.raises(ValueError, match="ids must be"):
        text(y, ids="roman")
    with pytest.raises(TypeError, match="Expected a variable"):
        text(np.ones(2))


def test_bodies_follow_however_they_nest():
    a, rows = T.dvector("a"), T.dmatrix("rows")
    squash = sg.OpFromGraph([a], [T.arctan(a)], name="squash")
    totals, _ = sg.scan(lambda row, total: total + squash(row), rows, rows[0], name="walk")
    outer, loop, inner = text(totals).split("\nInside ")
    assert loop.startswith("Scan{walk}") and "(carry 0)" in loop and "(element 0)" in loop
    assert inner.startswith("squash") and "(argument 0)" in inner and "arctan" in inner and "arctan" not in outer + loop


def test_functions_show_devices_and_overwrites(device):
    x, w = T.fvector("x"), sg.shared(np.ones(3, "float32"), "w")
    f = sg.function([x], updates=[(w, w + x)])
    top = text(f).splitlines()[0]
    assert "in place of w" in top and (f"on {device}" in top) == (device != "cpu")
    mode = sg.compile.get_default_mode().excluding("inplace")
    assert "in place" not in text(sg.function([x], updates=[(w, w + x)], mode=mode))
