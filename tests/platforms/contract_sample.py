"""The contract's kernels without their gradients, which take most of the time. Only samples.py has this collected."""

import pytest

from symgraph.testing import check_compiled
from tests.contract.table import FAMILIES, ROWS, case


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    check_compiled([case(ROWS[name], 0)])


@pytest.mark.parametrize("family", FAMILIES)
def test_some_of_a_family(family):
    check_compiled([case(row, 0) for row in FAMILIES[family][::6]])
