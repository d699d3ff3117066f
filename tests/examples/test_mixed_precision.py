import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mixed_precision.py"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_network_of_halves_learns_the_digits(example, dtype):
    assert example["main"](dtype) > 0.96


def test_a_step_that_overflows_is_skipped_and_halves_the_scale(example):
    train, _, parameters, scale = example["build"]("float16")
    batch = np.random.default_rng(0).random((8, 64)).astype("float16"), np.arange(8)
    before = parameters[0].get_value()
    train(*batch)
    assert scale.get_value() == example["FIRST_SCALE"] / 2
    np.testing.assert_array_equal(parameters[0].get_value(), before)

    scale.set_value(1024)
    train(*batch)
    after = parameters[0].get_value()
    assert after.dtype == "float32" and np.isfinite(after).all() and (after != before).any()
