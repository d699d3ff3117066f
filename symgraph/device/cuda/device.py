"""A CUDA context with its libraries, which runs plans as graphs."""

from __future__ import annotations

from symgraph.device.cuda import cublas, cusolver
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.replay import Replay
from symgraph.kernel.plan import Plan


class CudaDevice(CudaContext):
    library = cublas.ROUTINES | cusolver.ROUTINES
    traits = CudaContext.traits._replace(library=frozenset(library), lu_hides_nan=True)

    def prepare(self, plan: Plan) -> Replay:
        return Replay(plan, self)
