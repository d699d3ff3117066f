"""Every row of the contract, gathered from the `rows_*.py` files."""

import dataclasses
import importlib
from functools import cache
from pathlib import Path

import symgraph as sg
from symgraph.graph.basic import toposort
from symgraph.testing import Case

FAMILIES = {
    path.stem.removeprefix("rows_"): importlib.import_module(f"tests.contract.{path.stem}").ROWS
    for path in sorted(Path(__file__).parent.glob("rows_*.py"))
}
ROWS = {f"{family}-{row.name}": row for family, rows in FAMILIES.items() for row in rows}


def case(row, highest_order=None):
    fields = {
        field.name: getattr(row, field.name) for field in dataclasses.fields(row) if field.name != "quick_gradients"
    }
    if highest_order is not None:
        fields["gradients"] = min(row.gradients, highest_order)
    return Case(**fields)


@cache
def all_nodes():
    """The nodes of every row and of its gradients, as built and as rewritten."""
    nodes = []
    for row in ROWS.values():
        built = case(row)
        nodes += toposort([*built.results, *built.compile(sg.Mode("py", "fast_run")).maker.fgraph.outputs])
    return nodes
