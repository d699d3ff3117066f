"""A CUDA context with its libraries, which runs plans as graphs."""

from __future__ import annotations

from symgraph.device.binders import Binders
from symgraph.device.cuda import cublas, cufft, cusolver, cusparse
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.prefetch import CudaPrefetcher
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.stopwatch import CudaStopwatch
from symgraph.kernel.plan import Plan

BINDERS = Binders(cublas.BINDERS, cufft.BINDERS, cusolver.BINDERS, cusparse.BINDERS)


class CudaDevice(CudaContext):
    """An NVIDIA GPU."""

    traits = CudaContext.traits._replace(
        routines=CudaContext.traits.routines | BINDERS.supported(),
        borrowed=CudaContext.traits.borrowed - BINDERS.supported(),
        lu_hides_nan=True,
    )

    def prepare(self, plan: Plan) -> Replay:
        return Replay(plan, self, BINDERS)

    def stopwatch(self, marks: int) -> CudaStopwatch:
        return CudaStopwatch(self, marks)

    def _new_prefetcher(self) -> CudaPrefetcher:
        return CudaPrefetcher(self)
