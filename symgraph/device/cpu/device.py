"""The CPU as a device."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.device.base import Compiled, Device, KernelStore
from symgraph.device.binders import Binders
from symgraph.device.cpu import decompositions, fourier, jit, lapack, platform, products, schedule, sorting, template
from symgraph.device.cpu.entry import LoadedTable
from symgraph.device.cpu.runtime import release_arena, wanted_threads
from symgraph.device.cpu.stopwatch import HostStopwatch
from symgraph.device.cpu.table import Table
from symgraph.dtype import IN_KERNELS
from symgraph.kernel.body import Body
from symgraph.kernel.plan import Launch, Plan, Tiling
from symgraph.kernel.target import Target

MOST_COMPILERS = 8  # threads


def _build(kernels: list[tuple[str, Body, template.Variant]]) -> list[Compiled]:
    names = [name for name, _, _ in kernels]
    sources = template.modules(kernels, jit.host().register_bits, min(wanted_threads(), MOST_COMPILERS))
    library = jit.load(sources, names)
    return [Compiled(library[name], library) for name in names]


class Cpu(Device):
    """The host's processor. It turns each plan into a `Table`. There is one instance, `CPU`."""

    name = "cpu"
    binders = Binders(decompositions.BINDERS, fourier.BINDERS, lapack.BINDERS, products.BINDERS, sorting.BINDERS)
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
        potrf_keeps_zeros=True,
        threads=1,
        fine_grained=False,
        vectorises=True,
        private_cache=True,
        atomic_scatters=False,
        launch_cost=180,
    )
    memory = platform.memory_limit()

    def __init__(self) -> None:
        self.kernels = KernelStore(_build, jit.lock)

    def threads(self) -> int:
        return wanted_threads()

    def vector_bytes(self) -> int:
        return jit.host().register_bits // 8

    def prepare(self, plan: Plan) -> LoadedTable:
        return LoadedTable(Table(plan, self.target(), self.kernels, self.binders))

    def stopwatch(self, marks: int) -> HostStopwatch:
        return HostStopwatch(marks)

    def release_scratch(self) -> None:
        release_arena()

    def tiling(self, rows: int, launches: Sequence[Launch]) -> Tiling | None:
        return schedule.tiling(rows, launches)

    def __reduce__(self) -> str:
        return "CPU"


CPU = Cpu()
