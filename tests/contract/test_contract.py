"""Every row passes `symgraph.testing.check_op`, whose two halves run here apart. `-k FAMILY` picks one file's rows."""

import importlib
import pkgutil
import sys

import pytest

import symgraph as sg
from symgraph.ops.arrays.elementwise import Clip
from symgraph.ops.builders import _TransposedRop
from symgraph.ops.math import CASTS, Chained
from symgraph.testing import check_compiled, check_reference
from tests.contract import support
from tests.contract.table import FAMILIES, ROWS, all_nodes, case

ONE_IN = {"cpu": 1, "cuda": 1, "opencl": 12}  # of the batches, how few get their highest order without --thorough
TOGETHER = 8  # rows in one function
BATCHES = {
    f"{family}-{start}": rows[start : start + TOGETHER]
    for family, rows in FAMILIES.items()
    for start in range(0, len(rows), TOGETHER)
}


@pytest.mark.parametrize("name", ROWS)
def test_reference_linker(name):
    check_reference(case(ROWS[name]))


@pytest.mark.parametrize("batch", BATCHES)
def test_kernels(batch, device, pytestconfig):
    one_in = 1 if pytestconfig.getoption("thorough") else ONE_IN[device.rstrip("0123456789:")]
    is_whole = (list(BATCHES).index(batch) + 1) % one_in == 0
    check_compiled([case(row, None if is_whole else row.quick_gradients) for row in BATCHES[batch]])


def library_ops():
    """The Op classes of the package. Those of `symgraph.gpu` are placed forms of the others, run by `test_kernels`."""
    for module in pkgutil.walk_packages(sg.__path__, "symgraph."):
        if module.name.startswith(("symgraph.ops.", "symgraph.tensor.")):
            importlib.import_module(module.name)
    found, stack = set(), [sg.Op]
    while stack:
        found.add(kind := stack.pop())
        stack += kind.__subclasses__()
    # Those of `opt`, `link` and `onnx` compute nothing of their own: they mark a role, or stand for another op.
    # Those of `compat` are there only once a program has imported them, and have their tests in tests/compat.
    others = ("symgraph.compat.", "symgraph.gpu.", "symgraph.link.", "symgraph.onnx.", "symgraph.opt.")
    return {k for k in found if k.__module__.startswith("symgraph.") and not k.__module__.startswith(others)}


def library_scalars():
    """Those that the package's modules define. The registry also holds the ones that other tests make."""
    modules = [module for name, module in sys.modules.items() if name.startswith("symgraph.ops.")]
    ops = [*(value for module in modules for value in vars(module).values()), *CASTS.values()]
    return {op.scalar_op for op in ops if isinstance(op, sg.tensor.Elemwise)}


def test_every_op_has_a_row():
    ops = [node.op for node in all_nodes()]
    classes = {kind for op in ops for kind in type(op).__mro__}
    stand_ins = {Chained, Clip, _TransposedRop}  # they compute nothing, and only build nodes of other ops
    missing = [kind.__name__ for kind in library_ops() - classes - stand_ins]
    scalars = {op.scalar_op for op in ops if hasattr(op, "scalar_op")}
    missing += [op.name for op in library_scalars() - scalars]
    assert not missing, f"No row uses {', '.join(sorted(missing))}."


def test_row_names_are_unique():
    assert len(ROWS) == sum(map(len, FAMILIES.values()))


def test_the_table_in_the_docs_is_current():
    assert support.PAGE.read_text() == support.updated_page(), "Run `python -m tests.contract.support`."
