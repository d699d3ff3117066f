"""The CPU as a device."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from symgraph.device.base import Compiled, Device, KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cpu import blas, jit, lapack, schedule
from symgraph.device.cpu import template as cpu_template
from symgraph.device.cpu.blueprint import blueprint
from symgraph.device.cpu.entry import Loaded
from symgraph.device.cpu.runtime import release_arena, wanted_threads
from symgraph.device.cpu.stopwatch import HostStopwatch
from symgraph.device.cpu.table import Table
from symgraph.dtype import IN_KERNELS
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Plan, Tiling
from symgraph.kernel.target import Target


def _build(kernels: list[tuple[str, Body, Any]]) -> list[Compiled]:
    names = [name for name, _, _ in kernels]
    library = jit.load(cpu_template.module(kernels, jit.host().register_bits), names)
    return [Compiled(library[name], library) for name in names]


class Cpu(Device):
    name = "cpu"
    binders = Binders(blas.BINDERS, lapack.BINDERS)
    traits = Target(
        name=name,
        dtypes=IN_KERNELS,
        routines=binders.supported(),
        mixes_reductions=True,
        queued=False,
        shares_host_memory=True,
        deterministic=False,
        checks_gemm_scale=True,
        lu_hides_nan=False,
        threads=1,
        fine_grained=False,
        vectorises=True,
        private_cache=True,
        atomic_scatters=False,
        launch_cost=180,
    )
    # Swap and overcommitment make the true limit unknowable, so this is generous.
    memory = 4 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**46

    def __init__(self) -> None:
        self.kernels = KernelStore(_build, jit.lock)

    def threads(self) -> int:
        return wanted_threads()

    def prepare(self, plan: Plan) -> Loaded:
        return Table(plan, self.kernels, self.binders).load()

    def stopwatch(self, marks: int) -> HostStopwatch:
        return HostStopwatch(marks)

    def generalise(self, bind: Callable[..., Plan], sizes: Sequence[int], varies: Sequence[bool]) -> Callable[..., Any]:
        return blueprint(bind, sizes, varies, self.kernels, self.binders)

    def release_scratch(self) -> None:
        release_arena()

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling | None:
        return schedule.tiling(rows, launches)

    def __reduce__(self) -> str:
        return "CPU"


CPU = Cpu()
