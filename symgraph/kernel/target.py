"""What the compiler may know of a device."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from symgraph.dtype import DType
from symgraph.kernel.routines import Routine

__all__ = ["Target"]

A = TypeVar("A")


class Target(NamedTuple):
    """All that lowering and scheduling may know of a device. It is fixed when `function` is called.

    An op gets it as `ctx.target`, and as the second argument of `lowers`. Ask for the property that a choice depends
    on, never for the kind of device. A target holds no handles, so code can be made for a device that is absent.

    What it can run:

    - `name`, such as "cpu" or "cuda0", is for messages.
    - `dtypes` are those that its kernels and arrays may have.
    - `routines` pairs the name of each library routine that it has with each dtype that this takes. Ask `supports`.
    - `mixes_reductions`: one kernel can reduce along different axes.

    How it behaves:

    - `queued`: commands run after the host has moved on. One that fails does not stop those after it, and to read a
      value, such as a loop's stop flag, the host must wait.
    - `shares_host_memory`: it reads NumPy arrays where they lie. Otherwise they are uploaded, in C order.
    - `deterministic`: scatters must add in index order, as the flag `deterministic=more` asks.
    - `winograd`: convolutions may give up some digits for speed, as the flag of that name allows.
    - `tf32`: products in float32 may round their factors, as the flag of that name allows.
    - `checks_gemm_scale`: its GEMM is right for an alpha that is zero or not finite.
    - `lu_hides_nan`: its LU factorisation may give finite factors for a matrix that holds a NaN.
    - `potrf_keeps_zeros`: if the triangle that its Cholesky factorisation does not read holds zeros, they stay.

    What is fast:

    - `threads` is how many runs of a parallel loop can take place at once.
    - `fine_grained`: it takes thousands of points to keep it busy, so each should do little.
    - `vectorises`: neighbouring points of a kernel share vector registers, a lane each.
    - `vector_bytes` is the size of such a register.
    - `private_cache`: each thread has a cache, in which small scratch arrays stay between kernels.
    - `atomic_scatters`: each add of a scatter is atomic, so it is cheaper to skip a zero than to add it.
    - `launch_cost` is the time that it takes to start a kernel, in additions.
    - `tensor_cores` are the dtypes whose matrices it multiplies in units of their own, with sums in float32.
    - `borrowed` are those of `routines` whose operands must make a trip to the host. Ask `borrows`.
    """

    name: str
    dtypes: frozenset[DType]
    routines: frozenset[tuple[str, DType]]
    mixes_reductions: bool

    queued: bool
    shares_host_memory: bool
    deterministic: bool
    checks_gemm_scale: bool
    lu_hides_nan: bool

    threads: int
    fine_grained: bool
    vectorises: bool
    private_cache: bool
    atomic_scatters: bool
    launch_cost: int
    borrowed: frozenset[tuple[str, DType]] = frozenset()
    potrf_keeps_zeros: bool = False
    vector_bytes: int = 32
    winograd: bool = False
    tf32: bool = False
    tensor_cores: frozenset[DType] = frozenset()

    def supports(self, routine: type[Routine[A]], dtype: str) -> bool:
        """Whether `Lowering.invoke` may be given this routine for `dtype`, with no fallback."""
        return (routine.name, dtype) in self.routines

    def borrows(self, routine: type[Routine[A]], dtype: str) -> bool:
        """Whether it `supports` the routine only by having the host run it."""
        return (routine.name, dtype) in self.borrowed

    @property
    def library(self) -> frozenset[str]:
        """The names of the routines that it has for some dtype."""
        return frozenset(name for name, _ in self.routines)

    def __str__(self) -> str:
        return self.name
