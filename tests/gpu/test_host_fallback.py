"""The flag gpuarray.on_host_fallback."""

import warnings

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu import DeviceError
from symgraph.ifelse import ifelse
from tests.helpers import same


@sg.as_op(itypes=[T.dmatrix], otypes=[T.dscalar])
def median(x):
    return np.median(x)


def messages(build, policy="weights"):
    w, x = sg.shared(np.arange(4.0).reshape(2, 2), "w"), T.dmatrix()
    with warnings.catch_warnings(record=True) as caught, sg.change_flags({"gpuarray.on_host_fallback": policy}):
        warnings.simplefilter("always")
        f = sg.function([x], build(w, x), on_unused_input="ignore")
        for _ in range(2):
            same(f(np.eye(2)), 1.5)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.T, lambda w: abs(w).reshape((4, -1))[:, :]])
def test_moving_weights_warns_once(gpu, view):
    [message] = messages(lambda w, x: median(view(w)))
    assert all(part in message for part in ("median", "runs on the host", "the shared w", "test_host_fallback.py"))
    assert not messages(lambda w, x: median(view(w)), "ignore")


def test_other_work_is_reported_only_on_request(gpu):
    assert not messages(lambda w, x: median(x @ w))
    assert len(messages(lambda w, x: median(x @ w), "warn")) == 1
    with pytest.raises(DeviceError, match="median"):
        messages(lambda w, x: median(x @ w), "raise")
    assert not messages(lambda w, x: (x @ w).sum() / w.size, "raise")


def test_a_routine_that_the_device_borrows_is_reported_for_the_sizes_that_need_it(gpu):
    x = T.dmatrix()
    with sg.change_flags({"gpuarray.on_host_fallback": "raise"}):
        f = sg.function([x], T.nlinalg.eigh(x)[0])
    values = np.arange(200.0)
    if gpu.startswith("cuda"):
        same(f(np.diag(values)), values)
    else:
        with pytest.raises(DeviceError, match=r"Eig.* runs on the host"):
            f(np.diag(values))


def test_a_loop_whose_sizes_suit_only_one_branch_is_reported_when_that_shows(gpu):
    w, x, flags = sg.shared(np.eye(3), "w"), T.dvector(), T.bvector()
    f = sg.function([x, flags], sg.scan(lambda flag, h: ifelse(flag, h @ w, 2 * h), flags, x)[0][-1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        same(f(np.ones(3), [1, 0]), [2, 2, 2])
        assert not caught
        for _ in range(2):
            same(f(np.ones(2), [0, 0]), [4, 4])
    [warning] = caught
    assert "the shared w" in str(warning.message)
