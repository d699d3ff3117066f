"""The innermost loop of a product: a tile of sums in registers."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from symgraph.device.cpu import jit, native
from symgraph.device.cpu.native import Function, Int, Variable
from symgraph.device.cpu.printer import Value
from symgraph.dtype import UINT8, DType
from symgraph.kernel.opcodes import ADD, FMA, MUL

UNROLL = 4
LINE = 64  # bytes


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums. `short` rows serve where a strip of so many would overhang."""

    rows: int
    short: int
    vectors: int
    cost: float  # of each of its multiplications, beside the best tile's


# A tile leaves a register for each of its vectors, and one more. Each row takes a general register too.
FOR_16_REGISTERS = (Tile(6, 4, 2, 1.0), Tile(4, 2, 3, 1.08), Tile(8, 4, 1, 1.35))
FOR_32_REGISTERS = (Tile(6, 4, 4, 1.0), Tile(8, 4, 3, 1.04), Tile(8, 4, 2, 1.1), Tile(8, 4, 1, 1.5))


def choices() -> tuple[Tile, ...]:
    return FOR_32_REGISTERS if jit.host().registers >= 32 else FOR_16_REGISTERS


def lanes_of(dtype: DType) -> int:
    return jit.host().register_bits // dtype.bits


def most_prefetches(dtype: DType, width: int) -> int:
    """For each UNROLL rows of a panel: half as many lines as those hold, so that two strips fetch a whole block."""
    return max(1, UNROLL * width * dtype.size // (2 * LINE))


@cache
def multiply(dtype: DType, lanes: int, rows: int, vectors: int, reads_ahead: bool) -> native.Loaded:
    """out[out_rows[r] + j] = alpha * the sum over p of x[x_rows[r] + x_depth[p]] * panel[p, j], or with `add` +=

    If it reads ahead, it prefetches the bytes at ahead[upcoming[i]], and i goes up by `pace` for every UNROLL of p.
    """
    f = Function(f"multiply.{rows}")
    depth = f.takes_int()
    x = f.takes_pointer(dtype)
    x_rows = f.takes_pointer()
    x_depth = f.takes_pointer()
    panel = f.takes_pointer(dtype)
    out = f.takes_pointer(dtype)
    out_rows = f.takes_pointer()
    alpha = f.takes_pointer(dtype)
    add = f.takes_int()
    ahead = f.takes_pointer(UINT8)
    upcoming = f.takes_pointer()
    pace = f.takes_int()

    width = vectors * lanes
    sums = [(r, v) for r in range(rows) for v in range(vectors)]
    for key in sums:
        f.state[key] = Value("zeroinitializer", dtype, lanes)
    for r in range(rows):
        (out + out_rows[r]).prefetch()
        (out + out_rows[r] + (width - 1)).prefetch()
    lines = [x + x_rows[r] for r in range(rows)]

    def step(first: Int, later: int) -> None:
        offset = (x_depth + first)[later]
        right = [(panel + first * width + later * width + v * lanes).load(lanes) for v in range(vectors)]
        for r, line in enumerate(lines):
            left = f.spread((line + offset).load(), lanes)
            for v in range(vectors):
                f.state[r, v] = f.op(FMA, left, right[v], f.state[r, v])

    whole = depth & -UNROLL
    prefetches = most_prefetches(dtype, width) if reads_ahead else 0
    fetched = Variable(f, 0)
    with f.range(0, whole, UNROLL) as p:
        for later in range(UNROLL):
            for line in range(later, prefetches, UNROLL):
                (ahead + (upcoming + fetched.get())[line]).prefetch()
            step(p, later)
        if reads_ahead:
            fetched.set(fetched.get() + pace)
    with f.range(whole, depth) as p:
        step(p, 0)

    scale = f.spread(alpha.load(), lanes)
    for key in sums:
        f.state[key] = f.op(MUL, f.state[key], scale)
    with f.provided(add.ne(0)):  # every load comes before any store, since rows may repeat
        for r, v in sums:
            f.state[r, v] = f.op(ADD, f.state[r, v], (out + out_rows[r] + v * lanes).load(lanes))
    for r, v in sums:
        (out + out_rows[r] + v * lanes).store(f.state[r, v])
    return native.Loaded(f)
