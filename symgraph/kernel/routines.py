"""Library routines: work that a device may hand to BLAS, LAPACK or their like.

Each routine is a class, whose docstring says what it computes. Its fields are its operands, those that it only reads
and then those that it writes, followed by its options. An op makes one from views and gives it to `Lowering.invoke`,
which emits a `Call`. Binding swaps each view for a `plan.Region`, and the device's binder for that class turns the
result into its own commands. A binder may decline only where the docstring says so. The call's fallback then runs.

Our arrays lie row by row and LAPACK's column by column, so it sees every matrix transposed. Rather than transpose, we
let it factor the transpose.

To add a routine:

1. Write its class here, and list it in `_ALL`.
2. Write a binder for each device that has it, and add that to the `Binders` of its module, as device/cpu/blas.py does.
3. In the op, give `invoke` a fallback, or have `lowers` ask `target.supports(TheRoutine, dtype)`.
   kernel/algorithms/factor.py shows how to check `info`, and to skip an empty matrix.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Generic, TypeVar, cast

from symgraph.errors import Blamed
from symgraph.kernel.steps import Step
from symgraph.kernel.view import View

A = TypeVar("A")  # what an operand is: a View while lowering, and a Region in a plan
B = TypeVar("B")


class Routine(Generic[A]):
    """A routine with its operands and options. Its dtype is that of the first operand that it writes.

    `reads` and `writes` name the operands, in order, and give the rank of each. Rank 0 is any single element.
    A routine that takes operands of any rank says 0 too.
    A written operand may also be read. Every operand of a higher rank has `batch_axes` more axes in front, along which
    the routine is repeated. An operand of rank 0 has them too if there is one for each item, as `info` is.
    """

    name: ClassVar[str]
    reads: ClassVar[Mapping[str, int]]
    writes: ClassVar[Mapping[str, int]]
    batch_axes: ClassVar[int] = 0
    takes_one: ClassVar[bool] = False  # the operands may all be given without the batch axis, for a batch of one
    rounds_result: ClassVar[bool] = False  # if it reads halves, its float32 result may be an array of those instead

    def needs_workspace(self) -> bool:
        """Whether a binder may take scratch memory for it, so that two such calls cannot run at once."""
        return False

    def operands(self) -> dict[str, A]:
        """By name, without those that are absent."""
        fields = vars(self)
        return {name: fields[name] for name in (*self.reads, *self.writes) if fields[name] is not None}

    def written(self) -> list[A]:
        return [vars(self)[name] for name in self.writes]

    def with_operands(self, operands: Mapping[str, B]) -> Routine[B]:
        """The same routine and options, with a replacement for each of `operands()`."""
        return cast("Routine[B]", type(self)(**{**vars(self), **operands}))


@dataclass(eq=False, repr=False)
class Gemm(Routine[A]):
    """out = alpha * x @ y, plus out itself with `add`. An absent alpha is 1. A binder may decline any call.

    BLAS skips the product if alpha is zero, and scales partial sums, which an infinite alpha turns to NaN. So alpha
    must be finite and not zero, unless `any_alpha` is set. A target without `checks_gemm_scale` declines that.
    A call needs no fallback: the linker supplies a tiled kernel. It also sets `y_is_steady`, if y is the
    same on each of several runs of the innermost loop around the call. With `tf32`, float32 factors may be rounded
    to 10 bits.
    """

    name = "gemm"
    reads: ClassVar = {"x": 2, "y": 2, "alpha": 0}
    writes: ClassVar = {"out": 2}
    batch_axes = 1

    x: A
    y: A
    alpha: A | None
    out: A
    _: KW_ONLY
    add: bool = False
    any_alpha: bool = False
    y_is_steady: bool = False
    tf32: bool = False

    def needs_workspace(self) -> bool:
        return self.any_alpha


@dataclass(eq=False, repr=False)
class Getrf(Routine[A]):
    """Replace the dense, square `a` with the L and U of a.T = P L U.

    `pivots` count from 1, and `info` is not 0 if `a` is singular. Both are int32. If `needed` is given and holds 0,
    then `a` and `pivots` are factors that need no pivoting, and the binder may leave everything as it is.
    """

    name = "getrf"
    reads: ClassVar = {"needed": 0}
    writes: ClassVar = {"a": 2, "pivots": 1, "info": 0}
    batch_axes = 1
    takes_one = True

    needed: A | None
    a: A
    pivots: A
    info: A

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Getrs(Routine[A]):
    """Replace each row of the dense `b` with the x of a x = b, or of a.T x = b if `transposed`.

    `lu` and `pivots` are what `Getrf` made of a.
    """

    name = "getrs"
    reads: ClassVar = {"lu": 2, "pivots": 1}
    writes: ClassVar = {"b": 2}
    batch_axes = 1
    takes_one = True

    lu: A
    pivots: A
    b: A
    _: KW_ONLY
    transposed: bool = False

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Potrf(Routine[A]):
    """Replace the lower triangle of the dense, square `a` with the L of a = L L.T.

    The rest becomes undefined, but see the target's `potrf_keeps_zeros`. The int32 `info` is not 0 if `a` is not
    positive definite.
    """

    name = "potrf"
    reads: ClassVar = {}
    writes: ClassVar = {"a": 2, "info": 0}
    batch_axes = 1
    takes_one = True

    a: A
    info: A

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Trsm(Routine[A]):
    """Replace the dense `b` with the x of a x = b, for the `lower` or the upper triangle of `a`.

    A binder may decline an `a` whose strides BLAS cannot describe.
    """

    name = "trsm"
    reads: ClassVar = {"a": 2}
    writes: ClassVar = {"b": 2}
    batch_axes = 1
    takes_one = True

    a: A
    b: A
    _: KW_ONLY
    lower: bool


_ALL: list[type[Routine[View]]] = [Gemm, Getrf, Getrs, Potrf, Trsm]
ROUTINES = {kind.name: kind for kind in _ALL}


class Call(Step):
    """A routine on views. `fallback` does the same work, should the device decline."""

    def __init__(self, routine: Routine[View], node: Blamed | None, fallback: Sequence[Step] = ()) -> None:
        if routine.takes_one and routine.written()[0].ndim == 2:
            routine = routine.with_operands(
                {k: x.shuffle(["x", *range(x.ndim)]) for k, x in routine.operands().items()}
            )
        self.routine = routine
        self.name = routine.name
        self.nodes = [node]
        self.fallback = list(fallback)
        self.views = routine.operands()
        self.reads = [view.buffer for view in self.views.values()]
        self.writes = [view.buffer for view in routine.written()]
        for name, rank in (*routine.reads.items(), *routine.writes.items()):
            wanted = routine.batch_axes + rank
            if rank and self.views[name].ndim != wanted:
                raise TypeError(f"{routine.name}: {name} must have rank {wanted}, not {self.views[name].ndim}.")
