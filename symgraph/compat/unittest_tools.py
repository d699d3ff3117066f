"""The helpers that the tests of Theano programs use."""

from __future__ import annotations

import unittest
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from symgraph.compile import In, Mode, function
from symgraph.compile.verify import verify_grad
from symgraph.config import get_flag
from symgraph.dtype import FLOAT16, FLOAT32
from symgraph.graph.basic import Variable
from symgraph.ops.methods import Tensors

__all__ = ["InferShapeTester", "WrongValue", "assert_allclose", "fetch_seed", "seed_rng", "verify_grad"]

WrongValue = AssertionError


def fetch_seed(pseed: int | str | None = None) -> int | None:
    """`pseed`, or else the flag `unittests.rseed`; None if that is "random"."""
    seed = get_flag("unittests.rseed") if pseed is None else pseed
    return None if seed == "random" else int(seed)


def seed_rng(pseed: int | str | None = None) -> int | None:
    """Seed NumPy's global generator with `fetch_seed(pseed)`, and return the seed."""
    seed = fetch_seed(pseed)
    np.random.seed(seed)
    return seed


def assert_allclose(
    expected: ArrayLike, value: ArrayLike, rtol: float | None = None, atol: float | None = None
) -> None:
    """Fail unless the values are close. The tolerances default by dtype."""
    expected, value = np.broadcast_arrays(expected, value)
    dtypes = (expected.dtype.name, value.dtype.name)
    absolute = 1e-8
    relative = 1e-5
    if FLOAT16 in dtypes:
        absolute = relative = 1e-3
    elif FLOAT32 in dtypes:
        absolute = 1e-5
    if rtol is not None:
        relative = rtol
    if atol is not None:
        absolute = atol
    np.testing.assert_allclose(expected, value, rtol=relative, atol=absolute, equal_nan=False)


class InferShapeTester(unittest.TestCase):
    """A base for tests of an op's `infer_shape`."""

    mode: Mode | str | None = None

    def setUp(self) -> None:
        seed_rng()

    def _compile_and_check(
        self,
        inputs: Sequence[Variable | In],
        outputs: Tensors,
        values: Sequence[ArrayLike],
        cls: type | tuple[type, ...],
        **options: object,
    ) -> None:
        """The inferred shapes must be the real ones, and be found without running an op of class `cls`."""
        results = function(inputs, outputs, self.mode)(*values)
        shapes = function(inputs, [output.shape for output in outputs], self.mode)
        if options.get("check_topo", True):
            self.assertFalse([node for node in shapes.maker.fgraph.toposort() if isinstance(node.op, cls)])
        self.assertEqual([tuple(shape) for shape in shapes(*values)], [result.shape for result in results])
