"""Products for a device's tensor cores, and products that its library finishes with a bias and an activation."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import ClassVar, TypeVar

import numpy as np

from symgraph.kernel.algorithms.matmul import tiled_launch
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Command, Invocation, Region
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Gemm

A = TypeVar("A")

SMALL = 4096  # multiplications for each matrix; below this, a kernel of our own is as quick


@dataclass(eq=False, repr=False)
class TensorGemm(Planned[A]):
    """`Gemm` of halves of one dtype, with all its sums in float32. `out` has that dtype, or float32.

    It is for targets that have the dtype among their `tensor_cores`. A binder may decline any call.
    """

    name = "tensor_gemm"
    reads: ClassVar = {"x": 2, "y": 2, "alpha": 0}
    writes: ClassVar = {"out": 2}
    batch_axes = 1
    rounds_result = True

    x: A
    y: A
    alpha: A | None
    out: A
    _: KW_ONLY
    add: bool = False

    def commands(self: TensorGemm[Region], planning: Planning) -> list[Command]:
        def by_kernel() -> list[Command]:
            return [tiled_launch(planning, Gemm(self.x, self.y, self.alpha, self.out, add=self.add))]

        _, m, k = self.x.shape
        if typical(m * k * self.y.shape[-1]) < SMALL:
            return by_kernel()
        return [Invocation(self, by_kernel, planning.nodes)]


class Activation(Enum):
    """A function that libraries apply to a product."""

    NONE = "none"
    RELU = "relu"
    RELU_WITHOUT_NAN = "relu without NaN"  # which becomes 0
    GELU = "gelu"  # the form with tanh

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self is Activation.GELU:
            return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
        if self is Activation.RELU:
            return np.asarray(np.maximum(x, 0))
        return np.where(x > 0, x, 0) if self is Activation.RELU_WITHOUT_NAN else x

    def fits(self, x: np.ndarray, results: np.ndarray, error: float) -> bool:
        """Whether `results` are its values at the float64 `x`, to within `error` times each x."""
        with np.errstate(all="ignore"):
            wanted = self(x)
            is_near = np.isfinite(x) & (abs(results - wanted) <= error * abs(x))
        return bool(np.all(is_near | (results == wanted) | (np.isnan(results) & np.isnan(wanted))))


@dataclass(eq=False, repr=False)
class FinishedGemm(Planned[A]):
    """out = activation(x @ y + bias), for single matrices, rounded once. The dense `bias` is added to each row.

    x and y are float32, or halves as for `TensorGemm`. `bias` has the dtype of `out`, and may be absent.
    Only the linker makes a call, which has a fallback. A binder may decline any.
    """

    name = "finished_gemm"
    reads: ClassVar = {"x": 2, "y": 2, "bias": 0}
    writes: ClassVar = {"out": 2}

    x: A
    y: A
    bias: A | None
    out: A
    _: KW_ONLY
    activation: Activation
    tf32: bool = False

    FEWEST_RESULTS: ClassVar = 2048  # with fewer, the two steps may join a stretch of tiny launches

    def commands(self: FinishedGemm[Region], planning: Planning) -> list[Command]:
        apart = planning.fallback()
        m, n = map(typical, self.out.shape)
        if m * n < self.FEWEST_RESULTS or min(m, n) == 1:
            return apart
        return [Invocation(self, lambda: apart, planning.nodes)]
