"""The contract's rows in float32, for a device that has no float64 and would leave most of them to the host."""

from dataclasses import replace

import numpy as np
import pytest

import symgraph as sg
from symgraph.device.opencl.context import OpenClContext
from symgraph.graph.basic import toposort
from symgraph.testing import check_compiled
from tests.contract.table import case
from tests.contract.test_contract import BATCHES

NARROW = {"float64": "float32", "complex128": "complex64"}
ONLY_FLOAT64 = ("OpFromGraph", "as_op")  # their ops declare it


def narrowed(arrays):
    with np.errstate(over="ignore"):
        return [x.astype(NARROW.get(x.dtype.name, x.dtype)) for x in map(np.asarray, arrays)]


def in_float32(row):
    empty = None if row.empty is None else narrowed(row.empty)
    return replace(row, inputs=narrowed(row.inputs), empty=empty, rtol=max(row.rtol or 0, 1e-3))


def has_float64(node):
    return any(getattr(x.type, "dtype", None) in NARROW for x in (*node.inputs, *node.outputs))


@pytest.mark.parametrize("batch", BATCHES)
def test_kernels(batch, context):
    if "float64" in context.dtypes:
        pytest.skip("the contract itself runs on this device")
    rows = [row for row in BATCHES[batch] if row.name not in ONLY_FLOAT64]
    if not rows:
        pytest.skip("needs float64")
    with sg.change_flags(floatX="float32"):
        cases = [case(in_float32(row), row.quick_gradients) for row in rows]
        check_compiled(cases)
    for node in toposort([result for each in cases for result in each.results]):
        if node.op.lowers(node, OpenClContext.traits) and not has_float64(node):
            assert node.op.lowers(node, context.target()), f"{node.op} is left to the host"
