"""Small tools that many tests share."""

import shutil

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests import tools


def missing_tool(reason):
    """Skip a test that lacks a system tool. CI installs them all, so there it fails instead."""
    (pytest.fail if tools.required() else pytest.skip)(reason)


def need_program(name):
    return shutil.which(name) or missing_tool(tools.lacks_program(name))


def need_opencl(name="opencl0:0"):
    if reason := tools.lacks_opencl(name):
        missing_tool(reason)


def rand(*shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def variables(*values):
    """A variable, with no broadcastable axes, for each array."""
    return [T.TensorType(np.asarray(value).dtype, [False] * np.ndim(value))() for value in values]


def run(build, *values, mode=None):
    """Compile `build` on variables like `values`, and call it on them."""
    inputs = variables(*values)
    return sg.function(inputs, build(*inputs), mode=mode, on_unused_input="ignore")(*values)


def same(got, want, rtol=None):
    """Equal shapes and close values, with NaN and infinity in the same places. Lists are compared item by item."""
    if isinstance(got, list):
        for one, other in zip(got, want, strict=True):
            same(one, other, rtol)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    rtol = rtol or (2e-5 if got.dtype == "float32" else 1e-11)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol)


def op_names(function):
    return [type(node.op).__name__ for node in function.maker.fgraph.toposort()]
