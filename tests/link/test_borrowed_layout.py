"""A borrowed array's shape and dtype can be assigned behind its shared variable's back."""

import numpy as np
import pytest

import symgraph as sg
from tests.helpers import same


@pytest.mark.parametrize("name, value", [("shape", (1, 2, 3)), ("dtype", "float32")])
def test_another_rank_or_dtype_is_refused(device, name, value):
    w = sg.shared(np.arange(6.0).reshape(2, 3), "w")
    f = sg.function([], w.sum(axis=0))
    same(f(), [3, 5, 7])
    array = w.get_value(borrow=True, return_internal_type=True)
    array.shape = (3, 2)
    same(f(), [6, 9])
    setattr(array, name, value)
    with pytest.raises(TypeError, match="Shared variable w"):
        f()
