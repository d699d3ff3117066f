"""A CUDA context with its libraries, which runs plans as graphs."""

from __future__ import annotations

from symgraph.device.binders import Binders
from symgraph.device.cuda import attention, cublas, cublaslt, cufft, cusolver, cusparse
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.prefetch import CudaPrefetcher
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.stopwatch import CudaStopwatch
from symgraph.dtype import BFLOAT16, FLOAT16
from symgraph.kernel.plan import Plan
from symgraph.kernel.target import Target

BINDERS = Binders(
    attention.BINDERS, cublas.BINDERS, cublaslt.BINDERS, cufft.BINDERS, cusolver.BINDERS, cusparse.BINDERS
)


def traits_of(newest: Target, capability: tuple[int, int]) -> Target:
    """A card's own. Before Ampere, tensor cores take only float16, and not by the instruction that attention uses."""
    if capability >= cublas.AMPERE:
        return newest
    return newest._replace(tensor_cores=frozenset([FLOAT16]), routines=newest.routines - attention.BINDERS.supported())


class CudaDevice(CudaContext):
    """An NVIDIA GPU."""

    traits = CudaContext.traits._replace(
        routines=CudaContext.traits.routines | BINDERS.supported(),
        borrowed=CudaContext.traits.borrowed - BINDERS.supported(),
        lu_hides_nan=True,
        tensor_cores=frozenset([FLOAT16, BFLOAT16]),
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.traits = traits_of(self.traits, self.capability)

    def prepare(self, plan: Plan) -> Replay:
        return Replay(plan, self, BINDERS)

    def stopwatch(self, marks: int) -> CudaStopwatch:
        return CudaStopwatch(self, marks)

    def _new_prefetcher(self) -> CudaPrefetcher:
        return CudaPrefetcher(self)
