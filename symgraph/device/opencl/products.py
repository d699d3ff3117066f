"""Matrix products and convolutions, by one kernel that tiles through local memory.

A square group of threads makes a tile of the result, and each thread keeps a few of its sums in registers. The group
copies a slice of x and of y to local memory, multiplies those, and goes on to the next. Rows, columns and depth may
each be several axes, so a convolution's windows are gathered as they are copied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from symgraph.device.gpu.dialects import OPENCL
from symgraph.device.gpu.printer import Printer, ctype
from symgraph.device.gpu.queue import Action, Queue
from symgraph.device.gpu.schedule import GridLaunch, capped, grids
from symgraph.device.opencl import handwritten
from symgraph.device.opencl.handwritten import NEEDED, element
from symgraph.dim import ceil_div
from symgraph.dtype import INT64, DType
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.contraction import Axis, Contraction, Matrices, length, matrices_of
from symgraph.kernel.expr import const
from symgraph.kernel.formulas import larger, typical
from symgraph.kernel.plan import Invocation, Launch, Nodes, Region
from symgraph.kernel.routines import Gemm

SUMS = 4  # for each thread along each side of a tile, unless the result is too narrow
SHORTEST_PART = 512  # of the depth, if that is shared among groups
TINY = 128  # elements. For a result so small and shallow, most of a tile would be waste.
SHALLOW = 128
WIDEST = 2**30  # positions below this fit 32 bits, with room for the last step of a loop

# The operands that move along each group of axes.
_GROUPS = {"batch": ("x", "y", "out"), "rows": ("x", "out"), "columns": ("y", "out"), "depth": ("x", "y")}

# A thread copies elements at one depth of the slice. Neighbouring threads differ along whichever way memory runs.
_PRODUCT = """\
enum {{ SIDE = {side}, DOWN = {down}, ACROSS = {across}, HIGH = SIDE * DOWN, BROAD = SIDE * ACROSS }};
LOCAL real xs[SIDE][HIGH + 1], ys[SIDE][BROAD + 1];
const int fast = LOCAL_ID % SIDE, slow = LOCAL_ID / SIDE;
const int x_depth = x_runs_deep ? fast : slow, x_row = x_runs_deep ? slow : fast;
const int y_depth = y_runs_deep ? fast : slow, y_column = y_runs_deep ? slow : fast;
const position high = (rows + HIGH - 1) / HIGH, broad = (columns + BROAD - 1) / BROAD;
for (position g = GROUP_ID; g < batch * high * broad * parts; g += GROUPS) {{
  const position part = g % parts, tile = g / parts, item = tile / broad / high;
  const position top = tile / broad % high * HIGH, left = tile % broad * BROAD;
  position x_at[DOWN], y_at[ACROSS];
  real sums[DOWN][ACROSS] = {{{{0}}}};
  for (int r = 0; r < DOWN; r++) {{
    const position row = min(top + r * SIDE + x_row, rows - 1);
    x_at[r] = {batch_x} + {rows_x};
  }}
  for (int c = 0; c < ACROSS; c++) {{
    const position column = min(left + c * SIDE + y_column, columns - 1);
    y_at[c] = {batch_y} + {columns_y};
  }}
  for (position start = part * SIDE; start < depth; start += parts * SIDE) {{
    for (int r = 0; r < DOWN; r++) {{
      const position term = start + x_depth;
      const {x_type} value = term < depth ? x[x_at[r] + {depth_x}] : 0;
      {store_x}
    }}
    for (int c = 0; c < ACROSS; c++) {{
      const position term = start + y_depth;
      const {y_type} value = term < depth ? y[y_at[c] + {depth_y}] : 0;
      {store_y}
    }}
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int p = 0; p < SIDE; p++) {{
      real factors[ACROSS];
      for (int c = 0; c < ACROSS; c++) factors[c] = ys[p][c * SIDE + fast];
      for (int r = 0; r < DOWN; r++) {{
        const real factor = xs[p][r * SIDE + slow];
        for (int c = 0; c < ACROSS; c++) sums[r][c] += factor * factors[c];
      }}
    }}
    barrier(CLK_LOCAL_MEM_FENCE);
  }}
  for (int r = 0; r < DOWN; r++) for (int c = 0; c < ACROSS; c++) {{
    const position row = top + r * SIDE + slow, column = left + c * SIDE + fast;
    if (row < rows && column < columns) {{
      GLOBAL real* result = out + part * part_stride + {batch_out} + {rows_out} + {columns_out};
      const real value = sums[r][c]{scale};
      *result = add ? *result + value : value;
    }}
  }}
}}"""


class _Form(NamedTuple):
    """What the kernel's text is specialised on."""

    dtypes: tuple[DType, DType, DType]  # of x, y and out
    ranks: tuple[int, ...]  # of each of the `_GROUPS`
    side: int  # of the square of threads
    down: int  # sums for each thread
    across: int
    scaled: bool


def _offset(group: str, rank: int, operand: str) -> str:
    """The C for how far an operand has moved at the current position among a group of axes."""
    flat = {"batch": "item", "rows": "row", "columns": "column", "depth": "term"}[group]
    terms = []
    for axis in reversed(range(rank)):
        index = f"{flat} % {group}{axis}" if axis else flat
        terms.append(f"{index} * {group}{axis}_{operand}")
        flat += f" / {group}{axis}"
    return " + ".join(terms)


def _store(target: str, source: DType, dtype: DType) -> str:
    """The C that puts `value` in local memory, widened if it is a half."""
    printer = Printer(OPENCL)
    printer.line(f"{target} = {printer.cast('value', source, dtype)};")
    return "\n".join(printer.lines)


@cache
def _text(form: _Form) -> str:
    x, y, out = form.dtypes
    offsets: dict[str, str] = {}
    for (group, operands), rank in zip(_GROUPS.items(), form.ranks, strict=True):
        offsets |= {f"{group}_{operand}": _offset(group, rank, operand) for operand in operands}
    return _PRODUCT.format(
        **form._asdict(),
        **offsets,
        x_type=ctype(x),
        y_type=ctype(y),
        store_x=_store("xs[x_depth][r * SIDE + x_row]", x, out),
        store_y=_store("ys[y_depth][c * SIDE + y_column]", y, out),
        scale=" * *alpha" if form.scaled else "",
    )


def _groups(product: Matrices) -> list[Sequence[Axis]]:
    return [getattr(product, group) for group in _GROUPS]


def _step(axes: Sequence[Axis], operand: str) -> float:
    """How far apart an operand's neighbours lie along some axes."""
    return abs(typical(getattr(axes[-1], operand))) if typical(length(axes)) > 1 else math.inf


def _form(product: Matrices, block: int) -> _Form:
    side = 1 << (block.bit_length() - 1) // 2
    down, across = [SUMS if typical(length(axes)) > 2 * side else 1 for axes in (product.rows, product.columns)]
    dtypes = product.x.dtype, product.y.dtype, product.out.dtype
    return _Form(dtypes, tuple(map(len, _groups(product))), side, down, across, product.alpha is not None)


def _tiles(product: Matrices, form: _Form) -> int:
    high = ceil_div(length(product.rows), form.side * form.down)
    return length(product.batch) * high * ceil_div(length(product.columns), form.side * form.across)


def _is_wide(product: Matrices, parts: int) -> bool:
    axes = [axis for group in _groups(product) for axis in group]
    reaches = [sum([axis.extent * abs(getattr(axis, operand)) for axis in axes]) for operand in ("x", "y", "out")]
    results = length([*product.batch, *product.rows, *product.columns])
    return larger(*reaches, results * parts, length(product.depth)) >= WIDEST


def _tiled(queue: Queue, product: Matrices, nodes: Nodes, needed: Region | None, parts: int = 1) -> GridLaunch:
    """With several `parts`, each sums a share of the depth into a result of its own, and those follow one another."""
    numbers = {
        "parts": parts,
        "part_stride": length([*product.batch, *product.rows, *product.columns]),
        "add": int(product.add),
        "x_runs_deep": int(_step(product.depth, "x") < _step(product.rows, "x")),
        "y_runs_deep": int(_step(product.depth, "y") < _step(product.columns, "y")),
    }
    for (group, operands), axes in zip(_GROUPS.items(), _groups(product), strict=True):
        numbers[group] = length(axes)
        for k, axis in enumerate(axes):
            numbers[f"{group}{k}"] = axis.extent
            numbers |= {f"{group}{k}_{operand}": getattr(axis, operand) for operand in operands}
    arrays = {NEEDED: needed, "x": product.x, "y": product.y, "alpha": product.alpha, "out": product.out}
    form = _form(product, queue.limits.block)
    return handwritten.grid(
        _text(form),
        {name: element(region) for name, region in arrays.items()},
        numbers,
        dtype=product.out.dtype,
        groups=capped(_tiles(product, form) * parts, queue.limits.groups),
        block=form.side**2,
        nodes=nodes,
        wide=_is_wide(product, parts),
    )


@cache
def _terms_body(x: DType, y: DType, dtype: DType) -> Body:
    """operand 2 = the sum of operand 0 * operand 1"""
    k = BodyBuilder()
    term = k.operand(x)[0].cast(dtype) * k.operand(y)[0].cast(dtype)
    k.reduce(k.operand(dtype), "add", term)
    return k.body()


def _reduced(queue: Queue, product: Matrices, nodes: Nodes) -> list[GridLaunch]:
    """A matrix times a vector uses each element once, so it gains nothing from tiles. It must not scale or add."""
    axes = [axis for group in _groups(product) for axis in group]
    operands = [getattr(product, name).walked(*[getattr(axis, name) for axis in axes]) for name in ("x", "y", "out")]
    body = _terms_body(product.x.dtype, product.y.dtype, product.out.dtype)
    return grids(Launch(body, tuple([axis.extent for axis in axes]), operands, [], nodes), queue.scratch, queue.limits)


@cache
def _finish_body(dtype: DType, *, scaled: bool, add: bool) -> Body:
    """operand 1 = the sum of word 0 parts of operand 0, which are word 1 apart, times operand 2"""
    k = BodyBuilder()
    partial = k.operand(dtype)
    out = k.operand(dtype)
    parts = k.word(INT64)
    apart = k.word(INT64)
    total = k.local(const(0, dtype))
    with k.loop(0, parts) as part:
        total.set(total.get() + partial[part * apart])
    value = total.get()
    if scaled:
        value = value * k.operand(dtype)[0]
    if add:
        value = value + k.read(out, 0)
    k.store(out, 0, value)
    return k.body()


def _finished(queue: Queue, product: Matrices, room: Region, nodes: Nodes) -> list[GridLaunch]:
    """Make the result from its parts, which lie along the first axis of `room`."""
    axes = [*product.batch, *product.rows, *product.columns]
    operands = [room.walked(*room.strides[1:]), product.out.walked(*[axis.out for axis in axes])]
    if product.alpha is not None:
        operands.append(product.alpha.walked(*[0] * len(axes)))
    body = _finish_body(room.dtype, scaled=product.alpha is not None, add=product.add)
    launch = Launch(body, room.shape[1:], operands, [room.shape[0], room.strides[0]], nodes)
    return grids(launch, queue.scratch, queue.limits)


def multiply(queue: Queue, product: Matrices, nodes: Nodes, needed: Region | None = None) -> list[GridLaunch]:
    """The launches of a product that has no empty axis. They do nothing if `needed` is given and holds 0."""
    if _step(product.rows, "out") < _step(product.columns, "out"):  # neighbouring threads write along a row
        product = product.transposed()
    is_vector = 1 in (typical(length(product.rows)), typical(length(product.columns)))
    tiles = typical(_tiles(product, _form(product, queue.limits.block)))
    parts = 1 if is_vector else min(queue.limits.groups // tiles, typical(length(product.depth)) // SHORTEST_PART)
    if needed is not None or (parts <= 1 and not is_vector):
        return [_tiled(queue, product, nodes, needed)]
    if is_vector and product.alpha is None and not product.add:
        return _reduced(queue, product, nodes)

    extents = [axis.extent for axis in (*product.batch, *product.rows, *product.columns)]
    room = queue.scratch.dense([parts, *extents], product.out.dtype)
    plain = product.with_out(room, room.strides[1:])._replace(alpha=None, add=False)
    first = _reduced(queue, plain, nodes) if is_vector else [_tiled(queue, plain, nodes, None, parts)]
    return [*first, *_finished(queue, product, room, nodes)]


def gemm(queue: Queue, call: Invocation[Gemm[Region]]) -> list[Action] | None:
    """The scale is applied to whole sums, so any will do."""
    _, rows, columns = map(typical, call.routine.out.shape)
    depth = call.routine.x.shape[2]
    if depth == 0 or (rows * columns <= TINY and typical(depth) <= SHALLOW):
        return None
    return queue.actions_of(multiply(queue, matrices_of(call.routine), call.nodes))


def contraction(queue: Queue, call: Invocation[Contraction[Region]]) -> list[Action]:
    return queue.actions_of(multiply(queue, call.routine.product, call.nodes))
