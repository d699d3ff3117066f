"""Which library routines a device has, and the functions that turn each into its commands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Generic, TypeVar, cast

from symgraph.dtype import FLOAT32, FLOAT64, DType
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Routine

Encoder = TypeVar("Encoder")  # what turns a plan into the device's commands, such as the CPU's Table
Encoded = TypeVar("Encoded")  # one of those commands
R = TypeVar("R", bound=Routine[Region])

# It returns None to decline, and the invocation's fallback is encoded instead.
RoutineBinder = Callable[[Encoder, Invocation[R]], list[Encoded] | None]

REAL = (FLOAT32, FLOAT64)


def blas_name(dtype: DType, stem: str) -> str:
    """The name that BLAS and LAPACK give a function, such as "sgemm" for float32 and "gemm"."""
    if dtype.blas is None:
        raise TypeError(f"There is no {stem} for {dtype}.")
    return dtype.blas + stem


def one_by_one(call: Invocation[R]) -> Iterator[Invocation[R]]:
    """A call for each item of a routine's one batch axis, with operands that lack it."""
    operands = call.routine.operands()
    for item in range(call.routine.written()[0].shape[0]):
        picked = {
            name: Region(x.at._replace(strides=x.at.strides[1:]), x.shape[1:], x.dtype).moved(item * x.at.strides[0])
            for name, x in operands.items()
        }
        yield call._replace(routine=cast("R", call.routine.with_operands(picked)))


class Binders(Generic[Encoder, Encoded]):
    """A binder for each routine and dtype that a device supports. It starts with all those of `others`."""

    def __init__(self, *others: Binders[Encoder, Encoded]) -> None:
        self._binders: dict[tuple[str, DType], RoutineBinder[Encoder, Routine[Region], Encoded]] = {}
        for other in others:
            self._binders.update(other._binders)

    def add(self, routine: type[R], dtypes: Collection[DType], binder: RoutineBinder[Encoder, R, Encoded]) -> None:
        for dtype in dtypes:
            # `bind` gives a binder only the routine that it is filed under.
            self._binders[routine.name, dtype] = cast("RoutineBinder[Encoder, Routine[Region], Encoded]", binder)

    def supported(self) -> frozenset[tuple[str, DType]]:
        """For `Target.routines`."""
        return frozenset(self._binders)

    def has(self, routine: Routine[Region]) -> bool:
        return (routine.name, routine.written()[0].dtype) in self._binders

    def bind(self, encoder: Encoder, call: Invocation[Routine[Region]]) -> list[Encoded] | None:
        return self._binders[call.routine.name, call.routine.written()[0].dtype](encoder, call)
