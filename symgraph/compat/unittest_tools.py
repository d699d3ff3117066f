"""The helpers that the tests of Theano programs use."""

from __future__ import annotations

import unittest
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.compile import function
from symgraph.compile.verify import verify_grad
from symgraph.config import config

__all__ = ["InferShapeTester", "WrongValue", "assert_allclose", "fetch_seed", "seed_rng", "verify_grad"]

WrongValue = AssertionError


def fetch_seed(pseed: Any = None) -> int | None:
    """`pseed`, or else the flag `unittests.rseed`; None if that is "random"."""
    seed = config.unittests.rseed if pseed is None else pseed
    return None if seed == "random" else int(seed)


def seed_rng(pseed: Any = None) -> int | None:
    """Seed NumPy's global generator with `fetch_seed(pseed)`, and return the seed."""
    np.random.seed(seed := fetch_seed(pseed))
    return seed


def assert_allclose(expected: Any, value: Any, rtol: float | None = None, atol: float | None = None) -> None:
    """Fail unless the values are close. The tolerances default by dtype."""
    expected, value = np.broadcast_arrays(expected, value)
    narrowest = min({expected.dtype.name, value.dtype.name} & {"float16", "float32"}, default="float64")
    absolute, relative = {"float16": (1e-3, 1e-3), "float32": (1e-5, 1e-5), "float64": (1e-8, 1e-5)}[narrowest]
    tolerances = relative if rtol is None else rtol, absolute if atol is None else atol
    np.testing.assert_allclose(expected, value, *tolerances, equal_nan=False)


class InferShapeTester(unittest.TestCase):
    """A base for tests of an op's `infer_shape`."""

    mode = None

    def setUp(self) -> None:
        seed_rng()

    def _compile_and_check(
        self, inputs: Sequence[Any], outputs: Sequence[Any], values: Sequence[Any], cls: Any, **options: Any
    ) -> None:
        """The inferred shapes must be the real ones, and be found without running an op of class `cls`."""
        results = function(inputs, outputs, self.mode)(*values)
        shapes = function(inputs, [output.shape for output in outputs], self.mode)
        if options.get("check_topo", True):
            self.assertFalse([node for node in shapes.maker.fgraph.toposort() if isinstance(node.op, cls)])
        self.assertEqual([tuple(shape) for shape in shapes(*values)], [result.shape for result in results])
