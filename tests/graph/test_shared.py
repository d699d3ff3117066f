"""Shared variables."""

import numpy as np
import pytest

import symgraph as sg
from symgraph.graph.shared import default_update_of


def test_values_are_copied_unless_borrowed():
    start = np.zeros(2)
    copied, borrowed = sg.shared(start), sg.shared(start, borrow=True)
    start[0] = 1
    copied.get_value()[1] = 5
    assert (copied.get_value().tolist(), borrowed.get_value().tolist()) == ([0, 0], [1, 0])


def test_a_clone_shares_the_value():
    w = sg.shared(1.0)
    w.clone().set_value(2.0)
    assert w.get_value() == 2


def test_there_is_no_default_update_until_one_is_set():
    w = sg.shared(1.0)
    assert not hasattr(w, "default_update") and default_update_of(w) is None
    w.default_update = new = w + 1
    assert default_update_of(w) is new


def test_any_object_can_be_shared_but_not_a_variable():
    assert sg.shared({"a": 1}).get_value() == {"a": 1}
    with pytest.raises(TypeError, match="needs a value"):
        sg.shared(sg.tensor.dscalar())
