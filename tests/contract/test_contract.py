"""Every row passes `symgraph.testing.check_op`, whose two halves run here apart. `-k FAMILY` picks one file's rows."""

import importlib
import pkgutil

import pytest

import symgraph as sg
from symgraph.graph.basic import toposort
from symgraph.ops.scalar import ScalarOp
from symgraph.testing import check_compiled, check_reference
from tests.contract.table import FAMILIES, ROWS, case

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
def test_kernels(batch, device):
    # A second gradient is made of ops that have rows of their own, and would double the GPU compilers' work.
    check_compiled([case(row, None if device == "cpu" else 1) for row in BATCHES[batch]])


def library_ops():
    """The Op classes of the package. Those of `symgraph.gpu` are placed forms of the others, run by `test_kernels`."""
    for module in pkgutil.walk_packages(sg.__path__, "symgraph."):
        if module.name.startswith(("symgraph.ops.", "symgraph.tensor.")):
            importlib.import_module(module.name)
    found, stack = set(), [sg.Op]
    while stack:
        found.add(kind := stack.pop())
        stack += kind.__subclasses__()
    return {k for k in found if k.__module__.startswith("symgraph.") and not issubclass(k, sg.gpu.twins.Twin)
            and not k.__module__.startswith("symgraph.gpu.")}  # fmt: skip


def test_every_op_has_a_row():
    ops = []
    for row in ROWS.values():
        built = case(row)
        rewritten = built.compile(sg.Mode("py", "fast_run")).maker.fgraph.outputs
        ops += [node.op for node in toposort([*built.results, *rewritten])]
    classes = {kind for op in ops for kind in type(op).__mro__}
    assert sorted(kind.__name__ for kind in library_ops() - classes) == []
    scalars = {op.scalar_op for op in ops if hasattr(op, "scalar_op")}
    own = {op for op in ScalarOp.registry.values() if type(op) is ScalarOp}
    assert sorted(op.name for op in own - scalars) == []


def test_row_names_are_unique():
    assert len(ROWS) == sum(map(len, FAMILIES.values()))
