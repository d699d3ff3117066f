"""Run a plan on an OpenCL device, with our own kernels where CUDA would call a library."""

from __future__ import annotations

from symgraph.device.binders import REAL, Binders
from symgraph.device.gpu.queue import Action, Queue
from symgraph.device.gpu.schedule import Limits
from symgraph.device.opencl import products, solves
from symgraph.device.opencl.loops import ScriptedQueue
from symgraph.kernel.contraction import Contraction
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Gemm, Getrf, Getrs, Potrf, Routine, Trsm

BINDERS: Binders[Queue, Action] = Binders()
BINDERS.add(Gemm, REAL, products.gemm)
BINDERS.add(Contraction, REAL, products.contraction)
BINDERS.add(Getrf, REAL, solves.getrf)
BINDERS.add(Getrs, REAL, solves.getrs)
BINDERS.add(Potrf, REAL, solves.potrf)
BINDERS.add(Trsm, REAL, solves.trsm)


class OpenClQueue(ScriptedQueue):
    """A Queue that has those binders, and keeps to the limits that the driver sets for each kernel."""

    def _binds(self, routine: Routine[Region]) -> bool:
        return BINDERS.has(routine) and routine.written()[0].dtype in self.context.dtypes

    def invoke(self, call: Invocation[Routine[Region]]) -> list[Action] | None:
        return BINDERS.bind(self, call) if self._binds(call.routine) else super().invoke(call)

    def needs_kernels(self, call: Invocation[Routine[Region]]) -> bool:
        """Our kernels read their sizes on the device."""
        return not self._binds(call.routine) and super().needs_kernels(call)

    def narrowed(self) -> Limits | None:
        """A kernel's limits are known only once it is compiled. If groups of one thread fail, its launch says why."""
        context = self.context
        blocks = {grid.key: grid.block for grid in self.grids if grid.block > 1}
        allowed = []
        for key, kernel in self.kernel_store().get([grid.key for grid in self.grids]).items():
            if key not in blocks:
                continue
            if context.block_for(kernel) < blocks[key]:
                allowed.append(context.block_for(kernel))
            elif context.local_memory_of(kernel) > context.lmemsize:
                allowed.append(blocks[key] // 2)
        return self.limits._replace(block=min(allowed)) if allowed else None
