"""Native code for a plan whose sizes are formulas: it works them out, and writes them into the plan's table."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from symgraph.device.cpu import native
from symgraph.device.cpu.layouts import FrameWords, ListWords, SheetWords
from symgraph.device.cpu.native import Function, Int, Pointer, Variable
from symgraph.dtype import BOOL, INT64
from symgraph.kernel import opcodes
from symgraph.kernel.formulas import LIMIT, Line, Operation
from symgraph.kernel.plan import Cursor


class CopyWords(NamedTuple):
    """A word to copy. The list that it is in says what each end is counted from."""

    source: int
    target: int


class StepWords(NamedTuple):
    """A table that is one step of a loop. The tail is a list of CopyWords, from the cursor to the frame."""

    table: int
    run_table: int  # the addresses of two functions
    resize: int
    sheet: int
    cursor: int  # the base of that input


def _copy_each(f: Function, copies: Pointer, source: Pointer, target: Pointer) -> None:
    size = len(CopyWords._fields)
    with f.range(0, copies[0] * size, size) as position:
        words = copies + (position + len(ListWords._fields))
        target[words[1]] = source[words[0]]


def _checked(f: Function, name: str, a: Int, b: Int) -> tuple[Int, Int]:
    """The result of signed arithmetic, and whether it overflowed."""
    function = f"@llvm.{name}.with.overflow.i64"
    f.declarations[f"declare {{i64, i1}} {function}(i64, i64)"] = None
    pair = f.let(f"call {{i64, i1}} {function}({a.value}, {b.value})", INT64).name
    parts = [f.let(f"extractvalue {{i64, i1}} {pair}, {k}", dtype) for k, dtype in enumerate((INT64, BOOL))]
    return Int(f, parts[0]), Int(f, parts[1])


@cache
def resize() -> native.Loaded:
    """`void (sheet, frame)`, which sets the sheet's word `fits`. Unless that is 1, it changes nothing else."""
    f = Function("resize")
    sheet = f.takes_pointer()
    frame = f.takes_pointer()
    cells, lines, patches, slots = (
        f.address(sheet[SheetWords._fields.index(name)]) for name in ("cells", "lines", "patches", "slots")
    )
    unknowns = frame + sheet[SheetWords._fields.index("first_unknown")]
    with f.range(0, sheet[SheetWords._fields.index("unknown_count")]) as k:
        cells[k] = unknowns[k]

    fits = Variable(f, 1)
    size = len(Line._fields)
    with f.range(0, lines[0] * size, size) as position:
        operation, cell, left, right = (lines[position + (len(ListWords._fields) + k)] for k in range(size))
        a = cells[left]
        b = cells[right]
        result = Variable(f, 0)

        def gives(wanted: Operation, value: Int, fails: Int | None = None) -> None:
            result.set(operation.eq(wanted).choose(value, result.get()))
            if fails is not None:
                fits.set((operation.eq(wanted) & fails).choose(0, fits.get()))

        gives(Operation.ADD, *_checked(f, "sadd", a, b))
        gives(Operation.SUBTRACT, *_checked(f, "ssub", a, b))
        gives(Operation.MULTIPLY, *_checked(f, "smul", a, b))
        gives(Operation.SMALLER, a.at_most(b))
        gives(Operation.LARGER, (a < b).choose(b, a))
        gives(Operation.LESS, (a < b).choose(1, 0))
        gives(Operation.EQUAL, a.eq(b).choose(1, 0))
        gives(Operation.REQUIRE, a, a.ne(b))
        with f.provided(operation.eq(Operation.DIVIDE) | operation.eq(Operation.REMAINDER)):
            gives(Operation.DIVIDE, Int(f, f.op(opcodes.FLOORDIV, a.value, b.value)), a.eq(-LIMIT))
            gives(Operation.REMAINDER, Int(f, f.op(opcodes.MOD, a.value, b.value)))
        cells[cell] = result.get()
        f.leave_if(fits.get().eq(0).value)

    sheet[SheetWords._fields.index("fits")] = fits.get()
    with f.provided(fits.get().ne(0)):
        _copy_each(f, patches, cells, f.address(f.number(0)))
        _copy_each(f, slots, cells, frame)
    return native.Loaded(f)


@cache
def take_steps() -> native.Loaded:
    """A command that runs a table again and again, until its cursor says to stop or its sizes leave the class."""
    f = Function("take_steps")
    words = f.takes_pointer()
    frame = f.takes_pointer()
    for _ in ("begin", "end", "chunk"):
        f.takes_int()
    table, run_table, resize, sheet, base = (words[k] for k in range(len(StepWords._fields)))
    cursor = f.address(frame[base])
    with f.until(0, 1):
        f.call(f.address(run_table), table, frame)
        has_failed = frame[FrameWords._fields.index("error")].ne(0)
        is_over = cursor[Cursor._fields.index("left")].eq(0) | cursor[Cursor._fields.index("stopped")].ne(0)
        f.leave_if((has_failed | is_over).value)
        _copy_each(f, words + len(StepWords._fields), cursor, frame)
        f.call(f.address(resize), sheet, frame)
        f.leave_if(f.address(sheet)[SheetWords._fields.index("fits")].eq(0).value)
    return native.Loaded(f)
