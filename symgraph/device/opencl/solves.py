"""LU and Cholesky factorisations and triangular solves, of stacks of matrices.

Each halves its matrix until a part is one panel of columns, which a small kernel deals with. What the first half does
to the second is a product, so most of the work falls to large ones. Regions here are (matrices, rows, columns).
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symgraph.device.gpu.queue import Action, Queue
from symgraph.device.gpu.schedule import GridLaunch, capped
from symgraph.device.opencl import handwritten, products
from symgraph.device.opencl.handwritten import NEEDED, element
from symgraph.dim import ceil_div
from symgraph.dtype import DType
from symgraph.kernel.contraction import matrices_of
from symgraph.kernel.plan import Invocation, Nodes, Region
from symgraph.kernel.routines import Gemm, Getrf, Getrs, Potrf, Trsm

PANEL = 32  # columns
MATRIX, ROW, COLUMN = range(3)

# Factor the `width` columns of `a`, whose first row is row `start` of the whole matrix. A group takes a matrix.
# Of equal candidates the first is the pivot. A NaN beats them all, so that it reaches the diagonal.
_LU = """\
LOCAL real sizes[THREADS], pivot_row[PANEL];
LOCAL int places[THREADS];
for (position m = GROUP_ID; m < count; m += GROUPS) {
  GLOBAL real* panel = a + m * a_0;
  int first_zero = 0;
  for (int j = 0; j < width; j++) {
    real largest = -1;
    int place = j;
    for (position i = j + LOCAL_ID; i < height; i += THREADS) {
      const real size = fabs(panel[i * a_1 + j * a_2]);
      if (size > largest || size != size) { largest = size; place = i; }
    }
    sizes[LOCAL_ID] = largest;
    places[LOCAL_ID] = place;
    BARRIER;
    for (int span = THREADS / 2; span > 0; span /= 2) {
      if (LOCAL_ID < span) {
        const real size = sizes[LOCAL_ID + span];
        const int other = places[LOCAL_ID + span];
        if (size > largest || size != size || (size == largest && other < place)) {
          sizes[LOCAL_ID] = largest = size;
          places[LOCAL_ID] = place = other;
        }
      }
      BARRIER;
    }
    const int chosen = places[0];
    for (int c = LOCAL_ID; c < width; c += THREADS) {
      pivot_row[c] = panel[chosen * a_1 + c * a_2];
      panel[chosen * a_1 + c * a_2] = panel[j * a_1 + c * a_2];
      panel[j * a_1 + c * a_2] = pivot_row[c];
    }
    if (LOCAL_ID == 0) pivots[m * pivots_0 + (start + j) * pivots_1] = start + chosen + 1;
    BARRIER;
    const real pivot = pivot_row[j];
    if (pivot == 0 && !first_zero) first_zero = start + j + 1;
    for (position i = j + 1 + LOCAL_ID; i < height; i += THREADS) {
      GLOBAL real* row = panel + i * a_1;
      const real factor = pivot == 0 ? 0 : row[j * a_2] / pivot;
      row[j * a_2] = factor;
      for (int c = j + 1; c < width; c++) row[c * a_2] -= factor * pivot_row[c];
    }
    BARRIER;
  }
  if (LOCAL_ID == 0 && (start == 0 || !info[m * info_0])) info[m * info_0] = first_zero;
}"""

# Exchange `steps` rows of `a` with their pivots, from row `start` and by `step`. A thread takes a column. The
# `skipped` columns from column `start` on are left alone.
_EXCHANGE = """\
for (position k = (position)GROUP_ID * THREADS + LOCAL_ID; k < count * columns; k += (position)GROUPS * THREADS) {
  const position m = k / columns, c = k % columns;
  GLOBAL real* column = a + m * a_0 + (c < start ? c : c + skipped) * a_2;
  for (position taken = 0; taken < steps; taken++) {
    const position i = start + taken * step, other = pivots[m * pivots_0 + i * pivots_1] - 1;
    const real value = column[other * a_1];
    column[other * a_1] = column[i * a_1];
    column[i * a_1] = value;
  }
}"""

# Solve with the lower triangle of `a`, which has `width` rows. A group takes PANEL columns of `b`.
_SUBSTITUTE = """\
LOCAL real triangle[PANEL][PANEL + 1], sides[PANEL][PANEL + 1];
const position broad = (columns + PANEL - 1) / PANEL;
const int rows = width;
for (position g = GROUP_ID; g < count * broad; g += GROUPS) {
  const position m = g / broad, left = g % broad * PANEL;
  const int taken = min(columns - left, (position)PANEL);
  GLOBAL real* own = b + m * b_0 + left * b_2;
  for (int k = LOCAL_ID; k < rows * rows; k += THREADS) {
    const int i = k / rows, j = k % rows;
    if (j <= i) triangle[i][j] = unit && i == j ? 1 : a[m * a_0 + i * a_1 + j * a_2];
  }
  for (int k = LOCAL_ID; k < rows * taken; k += THREADS) {
    const int i = b_2 == 1 ? k / taken : k % rows, c = b_2 == 1 ? k % taken : k / rows;
    sides[i][c] = own[i * b_1 + c * b_2];
  }
  BARRIER;
  for (int j = 0; j < rows; j++) {
    for (int c = LOCAL_ID; c < taken; c += THREADS) sides[j][c] /= triangle[j][j];
    BARRIER;
    for (int k = LOCAL_ID; k < (rows - j - 1) * taken; k += THREADS) {
      const int i = j + 1 + k / taken, c = k % taken;
      sides[i][c] -= triangle[i][j] * sides[j][c];
    }
    BARRIER;
  }
  for (int k = LOCAL_ID; k < rows * taken; k += THREADS) {
    const int i = b_2 == 1 ? k / taken : k % rows, c = b_2 == 1 ? k % taken : k / rows;
    own[i * b_1 + c * b_2] = sides[i][c];
  }
  BARRIER;
}"""

# Factor `a`, which has `width` rows and starts at row `start` of the whole matrix. A group takes a matrix.
_CHOLESKY = """\
LOCAL real triangle[PANEL][PANEL + 1], roots[PANEL];
const int rows = width;
for (position m = GROUP_ID; m < count; m += GROUPS) {
  int first_failure = 0;
  for (int k = LOCAL_ID; k < rows * rows; k += THREADS) {
    if (k % rows <= k / rows) triangle[k / rows][k % rows] = a[m * a_0 + k / rows * a_1 + k % rows * a_2];
  }
  BARRIER;
  for (int j = 0; j < rows; j++) {
    const real square = triangle[j][j], root = sqrt(square);
    if (!(square > 0) && !first_failure) first_failure = start + j + 1;
    for (int i = j + LOCAL_ID; i < rows; i += THREADS) {
      roots[i] = i == j ? root : triangle[i][j] / root;
      a[m * a_0 + i * a_1 + j * a_2] = roots[i];
    }
    BARRIER;
    const int rest = rows - j - 1;
    for (int k = LOCAL_ID; k < rest * rest; k += THREADS) {
      const int i = j + 1 + k / rest, c = j + 1 + k % rest;
      if (c <= i) triangle[i][c] -= roots[i] * roots[c];
    }
    BARRIER;
  }
  if (LOCAL_ID == 0 && (start == 0 || !info[m * info_0])) info[m * info_0] = first_failure;
}"""


def _first_half(size: int) -> int:
    """Where to cut so many columns, at a whole number of panels; 0 if they are one panel.

    Only that number is made a condition of a size class, and the last panel's width stays a formula.
    """
    return int(ceil_div(size, PANEL)) // 2 * PANEL


def _cut(x: Region, axis: int, at: int) -> tuple[Region, Region]:
    return x.narrowed(axis, 0, at), x.narrowed(axis, at, x.shape[axis] - at)


def _quarters(x: Region, at: int) -> tuple[Region, Region, Region, Region]:
    """The upper left, the upper right, the lower left and the lower right."""
    upper, lower = _cut(x, ROW, at)
    return (*_cut(upper, COLUMN, at), *_cut(lower, COLUMN, at))


def _flipped(x: Region, axis: int) -> Region:
    return x.narrowed(axis, x.shape[axis] - 1, x.shape[axis], -1)


def _by_matrix(info: Region) -> Region:
    return info.seen_as(info.shape[:1], info.strides[:1])


class _Solver:
    """Collects the launches of one routine. They do nothing if `needed` is given and holds 0."""

    def __init__(self, queue: Queue, dtype: DType, nodes: Nodes, needed: Region | None = None) -> None:
        self.queue = queue
        self.dtype = dtype
        self.nodes = nodes
        self.needed = element(needed)
        self.grids: list[GridLaunch] = []
        self._minus_one: Region | None = None

    def actions(self) -> list[Action]:
        return self.queue.actions_of(self.grids)

    def launch(self, text: str, arrays: Mapping[str, Region], groups: int, **numbers: int) -> None:
        limits = self.queue.limits
        grid = handwritten.grid(
            f"enum {{ PANEL = {PANEL} }};\n{text}",
            {NEEDED: self.needed, **arrays},
            {"count": arrays["a"].shape[MATRIX], **numbers},
            dtype=self.dtype,
            groups=capped(groups, limits.groups),
            block=limits.block,
            nodes=self.nodes,
        )
        self.grids.append(grid)

    def subtract_product(self, out: Region, x: Region, y: Region) -> None:
        if self._minus_one is None:
            self._minus_one = self.queue.constant(np.array(-1, self.dtype.numpy))
        self.queue.scratch.reset()
        product = matrices_of(Gemm(x, y, self._minus_one, out, add=True))
        self.grids += products.multiply(self.queue, product, self.nodes, self.needed)

    def exchange(self, a: Region, pivots: Region, start: int, steps: int, step: int = 1, skipped: int = 0) -> None:
        columns = a.shape[COLUMN] - skipped
        groups = ceil_div(a.shape[MATRIX] * columns, self.queue.limits.block)
        arrays = {"a": a, "pivots": pivots}
        self.launch(_EXCHANGE, arrays, groups, columns=columns, start=start, steps=steps, step=step, skipped=skipped)

    def substitute(self, a: Region, b: Region, *, lower: bool, unit: bool = False) -> None:
        """Replace b with the x of a x = b, for a triangle of `a`. With `unit` its diagonal is taken for ones."""
        count, rows, columns = b.shape
        if not lower:
            self.substitute(_flipped(_flipped(a, ROW), COLUMN), _flipped(b, ROW), lower=True, unit=unit)
        elif half := _first_half(rows):
            first, _, between, second = _quarters(a, half)
            solved, rest = _cut(b, ROW, half)
            self.substitute(first, solved, lower=True, unit=unit)
            self.subtract_product(rest, between, solved)
            self.substitute(second, rest, lower=True, unit=unit)
        else:
            groups = count * ceil_div(columns, PANEL)
            self.launch(_SUBSTITUTE, {"a": a, "b": b}, groups, width=rows, columns=columns, unit=int(unit))

    def lu(self, whole: Region, pivots: Region, info: Region, start: int, width: int) -> None:
        """Factor `width` columns from `start` on. Whole rows are exchanged as soon as a panel has its pivots."""
        count, size, _ = whole.shape
        a = whole.narrowed(ROW, start, size - start).narrowed(COLUMN, start, width)
        if half := _first_half(width):
            first, beside, below, rest = _quarters(a, half)
            self.lu(whole, pivots, info, start, half)
            self.substitute(first, beside, lower=True, unit=True)
            self.subtract_product(rest, below, beside)
            self.lu(whole, pivots, info, start + half, width - half)
            return
        self.launch(_LU, {"a": a, "pivots": pivots, "info": info}, count, start=start, height=size - start, width=width)
        if size > PANEL:
            self.exchange(whole, pivots, start, width, skipped=width)

    def cholesky(self, a: Region, info: Region, start: int) -> None:
        count, size, _ = a.shape
        if half := _first_half(size):
            first, _, below, rest = _quarters(a, half)
            self.cholesky(first, info, start)
            self.substitute(first, below.transposed(), lower=True)
            self.subtract_product(rest, below, below.transposed())
            self.cholesky(rest, info, start + half)
        else:
            self.launch(_CHOLESKY, {"a": a, "info": info}, count, start=start, width=size)


def getrf(queue: Queue, call: Invocation[Getrf[Region]]) -> list[Action]:
    routine = call.routine
    solver = _Solver(queue, routine.a.dtype, call.nodes, routine.needed)
    solver.lu(routine.a.transposed(), routine.pivots, _by_matrix(routine.info), 0, routine.a.shape[ROW])
    return solver.actions()


def getrs(queue: Queue, call: Invocation[Getrs[Region]]) -> list[Action]:
    routine = call.routine
    b = routine.b.transposed()
    size = b.shape[ROW]
    solver = _Solver(queue, b.dtype, call.nodes)
    if routine.transposed:  # P L U x = b
        solver.exchange(b, routine.pivots, 0, size)
        solver.substitute(routine.lu.transposed(), b, lower=True, unit=True)
        solver.substitute(routine.lu.transposed(), b, lower=False)
    else:  # U.T L.T P.T x = b
        solver.substitute(routine.lu, b, lower=True)
        solver.substitute(routine.lu, b, lower=False, unit=True)
        solver.exchange(b, routine.pivots, size - 1, size, step=-1)
    return solver.actions()


def potrf(queue: Queue, call: Invocation[Potrf[Region]]) -> list[Action]:
    solver = _Solver(queue, call.routine.a.dtype, call.nodes)
    solver.cholesky(call.routine.a, _by_matrix(call.routine.info), 0)
    return solver.actions()


def trsm(queue: Queue, call: Invocation[Trsm[Region]]) -> list[Action]:
    solver = _Solver(queue, call.routine.b.dtype, call.nodes)
    solver.substitute(call.routine.a, call.routine.b, lower=call.routine.lower)
    return solver.actions()
