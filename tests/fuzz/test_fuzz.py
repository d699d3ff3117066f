"""A few random programs on each device, and proof that they notice a wrong compiler. `make fuzz` runs many more."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from symgraph.link import buffers
from symgraph.ops import math
from symgraph.opt import registry
from tests.fuzz.check import check
from tests.fuzz.mapped import check_mapped


def test_random_programs_agree_with_numpy(device):
    @settings(
        max_examples=250 if device == "cpu" else 15,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def agrees(rng):
        check(rng)

    agrees()


def test_random_programs_under_vmap_agree_with_a_loop():
    assert sum(check_mapped(random.Random(seed)) for seed in range(200)) > 20


def check_many():
    for seed in range(2000):
        check(random.Random(seed))


def test_a_wrong_rewrite_is_caught(monkeypatch):
    def swap_operands(fgraph, node):
        a, b = node.inputs
        return math.plus(b, -math.cast(a, node.outputs[0].dtype))

    monkeypatch.setitem(registry.REWRITES, "swap_operands", None)  # so that it is removed afterwards
    registry.rewrite([math.sub], "canonicalize")(swap_operands)
    with pytest.raises(AssertionError, match=r"Not equal|not equal"):
        check_many()


def test_a_wrong_donation_is_caught(monkeypatch):
    monkeypatch.setattr(buffers, "_can_overwrite", lambda *arguments: True)
    with pytest.raises(AssertionError, match=r"Not equal|not equal"):
        check_many()
