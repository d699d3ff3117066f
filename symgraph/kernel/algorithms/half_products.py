"""Matrix products with an operand that was widened from float16 or bfloat16.

If both were, tensor cores take the halves. Otherwise a product with few rows takes as long as its matrix takes to read,
so it reads the halves themselves. With more rows they are widened as they are packed, and with many the library is
called on a widened copy.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

from symgraph.dtype import DType
from symgraph.kernel.algorithms import few_rows
from symgraph.kernel.algorithms.matmul import matmul, squeezed_empty, tiled
from symgraph.kernel.algorithms.tensor_cores import TensorGemm
from symgraph.kernel.algorithms.unwidening import factors_in_halves
from symgraph.kernel.contraction import Contraction, matrices_of, transposed
from symgraph.kernel.formulas import typical
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Command, Invocation, Region, copy
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call, Gemm
from symgraph.kernel.view import View

A = TypeVar("A")

FEW_ROWS = 16
FEW_ROWS_ACROSS = 24
MANY_ROWS = 256  # up to these, halves are widened as they are packed, if the device can
SMALL = 4096  # multiplications; below this, one kernel beats several launches
LARGE = 40_000  # and below this, a library gains nothing on that kernel

BATCH, ROW, COLUMN = range(3)


def product(
    ctx: Lowering, x: View, y: View, alpha: View | None = None, into: View | None = None, any_alpha: bool = False
) -> View:
    """Like `matmul`, which it is unless an operand was cast from halves."""
    batch, m, k = map(ctx.facts.find, x.shape)
    n = ctx.facts.find(y.shape[COLUMN])
    left, right = factors_in_halves(ctx, x, y)
    on_tensor_cores = left is not x and not any_alpha
    if not on_tensor_cores:
        left = x.before_widening()
        right = y.before_widening()
    if (left is x and right is y) or m == n == 1 or k == 1:
        return matmul(ctx, x, y, alpha, into, any_alpha=any_alpha)
    out = into or squeezed_empty(ctx, (batch, m, n), x.dtype)
    add = into is not None
    if on_tensor_cores:
        ctx.steps.append(Call(TensorGemm(left, right, alpha, out, add=add), ctx.node))
        return out
    with ctx.aside() as fallback:
        tiled(ctx, Gemm(left, right, alpha, out, add=add))
    # A cast from before a loop serves all its steps. Any other is dropped, unless something else reads it.
    ready_x = x if x.buffer.depth < ctx.depth else left
    ready_y = y if y.buffer.depth < ctx.depth else right
    routine = HalfGemm(left, right, ready_x, ready_y, alpha, out, add=add, any_alpha=any_alpha)
    ctx.steps.append(Call(routine, ctx.node, fallback))
    return out


@dataclass(eq=False, repr=False)
class HalfGemm(Planned[A]):
    """`Gemm`, where x or y holds halves. `ready_x` and `ready_y` are the same values, perhaps widened already."""

    name = "half_gemm"
    reads: ClassVar = {"x": 2, "y": 2, "ready_x": 2, "ready_y": 2, "alpha": 0}
    writes: ClassVar = {"out": 2}
    batch_axes = 1

    x: A
    y: A
    ready_x: A
    ready_y: A
    alpha: A | None
    out: A
    _: KW_ONLY
    add: bool = False
    any_alpha: bool = False

    def commands(self: HalfGemm[Region], planning: Planning) -> list[Command]:
        product = Gemm(self.x, self.y, self.alpha, self.out, add=self.add, any_alpha=self.any_alpha)
        _, m, n = map(typical, self.out.shape)
        multiplications = m * n * typical(self.x.shape[COLUMN])
        if multiplications < SMALL or self.x.shape[COLUMN] == 0:
            return planning.fallback()
        if self.x.dtype.is_half and (n < m or not self.y.dtype.is_half):  # the larger matrix of halves is to be y
            product = transposed(product)
        rows = typical(product.x.shape[ROW])
        is_few = rows <= (FEW_ROWS_ACROSS if few_rows.is_across(planning, product.y) else FEW_ROWS)
        if is_few and (launches := few_rows.streamed(planning, product)):
            return [*launches]
        dtype = self.out.dtype
        if multiplications < LARGE or not planning.target.supports(Gemm, dtype):
            return planning.fallback()

        commands: list[Command] = []
        if rows <= MANY_ROWS and self.alpha is None and planning.target.supports(Contraction, dtype):
            product.x = _widened(planning, product.x, dtype, commands)
            matrices = matrices_of(product).simplified()
            routine = Contraction(product.x, product.y, product.out, product=matrices)
            return [*commands, Invocation(routine, planning.fallback, planning.nodes)]
        x, y = (_widened(planning, operand, dtype, commands) for operand in (self.ready_x, self.ready_y))
        gemm = Gemm(x, y, self.alpha, self.out, add=self.add, any_alpha=self.any_alpha, tf32=planning.target.tf32)
        return [*commands, Invocation(gemm, planning.fallback, planning.nodes)]


def _widened(planning: Planning, x: Region, dtype: DType, commands: list[Command]) -> Region:
    """`x` in `dtype`, laid out as it is: the library takes a matrix either way up, and one that the batch repeats."""
    if x.dtype is dtype:
        return x
    if x.at.strides[ROW] == 1 and x.at.strides[COLUMN] > 1:
        return _widened(planning, x.transposed(), dtype, commands).transposed()
    is_repeated = x.at.strides[BATCH] == 0
    wide = planning.room((1, *x.shape[ROW:]) if is_repeated else x.shape, dtype)
    commands.append(copy(x, wide, planning.nodes))
    return wide.seen_as(x.shape, (0, *wide.strides[ROW:])) if is_repeated else wide
