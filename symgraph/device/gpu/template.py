"""A GPU's loops around a kernel body: grid-stride loops, tiled transposes, and reductions across a team of threads.

A kernel's parameters are a pointer and a byte offset for each operand in memory, its words, and the call's frame. Its
words are the extents (kept axes first); the number of parts; slot, offset, part stride and the strides of each operand;
then the body's own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from symgraph.device.gpu import doubles, interpreted
from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.pairs import PairPrinter
from symgraph.device.gpu.printer import Printer, ctype, definitions, with_bits
from symgraph.dtype import BOOL, FLOAT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.dispatch import Dispatcher
from symgraph.kernel.expr import COMBINE, identity

BLOCK = 256  # threads in a group, unless the device or the kernel allows fewer
WARP = 32
TILE = 32  # the side of a transposed tile
ERROR, SLOTS = 0, 3  # the frame holds the code and two values of a failed check, then the slots
STRIDED = 2  # the class of any stride but 0 and 1
MANY_LOOPS = 10
MOST_AHEAD = 4  # inputs of a transpose that are fetched early, besides the tiled ones

_SLOT, _OFFSET, _PART_STRIDE, _STRIDES = range(4)  # the words of an operand


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it."""

    kept: int  # how many axes are spread over threads
    reduced: int  # and how many are reduced, or walked in order
    lanes: int  # the threads that share one result
    columns: bool = False  # neighbouring threads take neighbouring results, rather than share one
    partial: bool = False  # reductions leave partial results, for a second launch
    wide: bool = False  # positions need 64 bits
    guarded: bool = False
    inner: int = -1  # the axis along which neighbouring threads walk, if the code is specialised on it
    classes: tuple[int, ...] = ()  # each operand's stride along it: 0, 1 or STRIDED
    pack: int = 1  # how many of its elements a thread takes at once
    tiled: tuple[int, ...] = ()  # operands that lie along the axis before it, and are turned in shared memory
    spares_registers: bool = False  # each thread takes one point, and the body's loops are not unrolled
    block: int = BLOCK  # threads in a group, which is a power of two
    take_turns: bool = False  # its reductions meet in shared memory one after another, since not all fit at once
    half: int | None = None  # the 32 bits that a 64-bit scatter sets: see `Printer.scatter_in_halves`


class Writer(Protocol):
    """Writes one kernel, whose parameters are as `kernel_source` gives them."""

    def function(self, name: str) -> str: ...


class Custom(Hashable, Protocol):
    """In place of a `Variant`, for a kernel with loops of its own around any number of bodies."""

    def template(self, bodies: Sequence[Body], dialect: Dialect) -> Writer: ...

    def __hash__(self) -> int: ...


def direct(body: Body) -> set[int]:
    """The operands that are only ever loaded or stored at the kernel's own point."""
    touches = [instr for instr in body.instrs if instr.op.reads or instr.op.writes]
    return {instr.operand for instr in touches} - {instr.operand for instr in touches if not instr.is_direct}


def is_light(bodies: Sequence[Body]) -> bool:
    """Whether the compiler may save registers so that more groups run at once. In a heavier kernel it would spill."""
    return sum(body.cost for body in bodies) <= 48 and sum(len(body.dtypes) for body in bodies) <= 16


def is_intricate(body: Body) -> bool:
    """Whether it is a whole algorithm, for which the compiler would keep more addresses than there are registers."""
    return not body.reductions and sum(instr.op is opcodes.FOR for instr in body.instrs) >= MANY_LOOPS


def _divides_doubles(body: Body) -> bool:
    """On CUDA that is a call, across which a pack's values would spill."""
    return any(instr.op is opcodes.DIV and instr.dtype is FLOAT64 for instr in body.instrs)


def kernel_source(name: str, pointers: Sequence[str], words: int, printer: Printer, light: bool) -> str:
    """The kernel around a printer's lines. `pointers` has the suffix of each operand's two parameters."""
    params = [f"GLOBAL char* base{k}, sg_int64 bytes{k}" for k in pointers]
    params += [f"WORDS_PARAMETER({words})", "GLOBAL sg_int64* frame"]
    return "\n".join([f"KERNEL({light:d}) void {name}({', '.join(params)}) {{", *printer.finished(), "}"])


class Template(PairPrinter, Dispatcher[str]):
    """Writes the C kernel for one variant of a body: a map, a transpose or a reduction.

    In the C, axis a has extent `n<a>` and index `i<a>`. Operand k starts at `p<k>`, with stride `s<k>_<a>`.
    """

    def __init__(self, body: Body, variant: Variant, dialect: Dialect) -> None:
        PairPrinter.__init__(self, dialect)
        Dispatcher.__init__(self, body)
        self.variant = variant
        self.half = variant.half
        self.rank = variant.kept + variant.reduced
        self.kept = range(variant.kept)
        self.reduced = range(variant.kept, self.rank)
        self.position = "sg_int64" if variant.wide else "sg_int32"  # the C type of one
        self.own_words = self.first_word(len(body.dtypes))
        self.packed = [k for k in sorted(direct(body)) if variant.pack > 1 and variant.classes[k] == 1]
        self.results = variant.pack if variant.inner in self.kept else 1  # that each thread reduces into
        self.in_pack = False  # inside a loop of j over the pack
        self.kept_in: dict[int, str] = {}  # the register or tile that stands for an operand's element

    def first_word(self, operand: int) -> int:
        return self.rank + 1 + operand * (_STRIDES + self.rank)

    def in_memory(self) -> list[int]:
        """The operands that are not indices."""
        return [k for k, dtype in sorted(self.body.dtypes.items()) if dtype is not None]

    def dtype(self, operand: int) -> DType:
        """What an operand's memory holds."""
        if self.variant.partial and operand in self.body.reductions:
            return self.body.accumulator(operand)
        dtype = self.body.dtypes[operand]
        assert dtype is not None
        return dtype

    def space(self, operand: int) -> str:
        return "GLOBAL"

    def origin(self, operand: int) -> str:
        return f"base{operand} + bytes{operand}"

    def function(self, name: str) -> str:
        self.prologue()
        if self.body.reductions:
            self.reduce()
        elif self.variant.tiled:
            self.transpose()
        else:
            self.map()
        pointers = [str(k) for k in self.in_memory()]
        is_packed_sum = self.variant.pack > 1 and bool(self.body.reductions)
        light = is_packed_sum and is_light([self.body]) and not _divides_doubles(self.body)
        return kernel_source(name, pointers, self.own_words + self.body.words, self, light)

    def prologue(self, words: str = "WORDS") -> None:
        self.line(f"GLOBAL const sg_int64* words = {words};")
        if self.variant.guarded:
            self.line(f"if (frame[{ERROR}]) return;")
        for axis in range(self.rank):
            self.line(f"const {self.position} n{axis} = words[{axis}];")
        for k in sorted(self.body.dtypes):
            self.declare_operand(k)
        for name, axes in (("kept", self.kept), ("reduced", self.reduced)):
            self.line(f"const {self.position} {name} = {' * '.join(map(self.steps, axes)) or 1};")

    def declare_operand(self, k: int) -> None:
        at = self.first_word(k)
        slot = f"words[{at + _SLOT}]"
        start = f"(({slot} ? frame[{SLOTS} + {slot}] : 0) + words[{at + _OFFSET}])"
        if self.body.dtypes[k] is None:
            stride_type = "sg_int64"
            self.line(f"const sg_int64 p{k} = {start};")
        else:
            stride_type = self.position
            pointer = f"{self.space(k)} {ctype(self.dtype(k))}*"
            self.line(f"{pointer} p{k} = ({pointer})({self.origin(k)}) + {start};")
        strides = [f"part_stride{k} = words[{at + _PART_STRIDE}]"]
        for axis in range(self.rank):
            known = axis == self.variant.inner and self.variant.classes[k] != STRIDED
            stride = self.variant.classes[k] if known else f"words[{at + _STRIDES + axis}]"
            strides.append(f"s{k}_{axis} = {stride}")
        self.line(f"const {stride_type} {', '.join(strides)};")

    # Positions

    def steps(self, axis: int) -> str:
        """How many steps a thread would take to walk an axis."""
        pack = self.variant.pack if axis == self.variant.inner else 1
        return f"n{axis}" if pack == 1 else f"((n{axis} + {pack - 1}) / {pack})"

    def unravel(self, flat: str, axes: range) -> None:
        """Declare the indices along `axes` of step number `flat`."""
        for axis in reversed(axes):
            value = flat if axis == axes[0] else f"{flat} % {self.steps(axis)}"
            if axis == self.variant.inner and self.variant.pack > 1:
                value += f" * {self.variant.pack}"
            self.line(f"const {self.position} i{axis} = {value};")
            flat = f"{flat} / {self.steps(axis)}"

    def at(self, operand: int, axes: int) -> str:
        """Where an operand is, at the current indices of so many leading `axes`."""
        indices = [f"(i{a} + j)" if self.in_pack and a == self.variant.inner else f"i{a}" for a in range(axes)]
        return " + ".join([f"p{operand}", *(f"{i} * s{operand}_{axis}" for axis, i in enumerate(indices))])

    @contextmanager
    def each(self, count: int, inside: bool = True) -> Iterator[None]:
        """A loop of j over a pack, unrolled so that packs stay in registers. `inside` skips what overhangs the end."""
        if count == 1:
            yield
            return
        self.in_pack = True
        loop = f"UNROLL for (int j = 0; j < {count}; j++)"
        with self.block(f"{loop} if ({self.within()})" if inside else loop):
            yield
        self.in_pack = False

    def within(self, *conditions: str | None) -> str:
        """The conditions, and in a pack that the element does not overhang the end."""
        tests = [condition for condition in conditions if condition is not None]
        if self.in_pack:
            tests.insert(0, f"i{self.variant.inner} + j < n{self.variant.inner}")
        return " && ".join(tests)

    # Maps

    def map(self) -> None:
        start = f"({self.position})GROUP_ID * {self.variant.block} + LOCAL_ID"
        step = f"({self.position})GROUPS * {self.variant.block}"
        if self.variant.spares_registers:
            self.line(f"const {self.position} row = {start};")
            rows = "if (row < kept)"
        else:
            rows = f"for ({self.position} row = {start}; row < kept; row += {step})"
        with self.block(rows):
            self.unravel("row", self.kept)
            self.walk("0", "1")

    def walk(self, first: str, step: str, condition: str | None = None) -> None:
        """Run the body along the reduced axes."""
        goes_on = "r < reduced" if condition is None else f"{condition} && r < reduced"
        with self.block(f"for ({self.position} r = {first}; {goes_on}; r += {step})"):
            self.unravel("r", self.reduced)
            self.point()

    def point(self) -> None:
        """Run the body for one pack."""
        moved = [k for k in self.packed if k not in self.kept_in]
        self.load_packs(moved)
        # What overhangs the end is computed too, and dropped: a branch for each element would cost more.
        with self.each(self.variant.pack, inside=False):
            self.statements()
        self.move([k for k in moved if k in self.body.writes], "{memory} = {own};")

    def load_packs(self, operands: Sequence[int]) -> None:
        """A pack moves as one access, if it is whole and aligned."""
        if not operands:
            return
        pack = self.variant.pack
        tests = [f"i{self.variant.inner} + {pack} <= n{self.variant.inner}"]
        for k in operands:
            size = pack * self.dtype(k).size
            self.line(f"typedef struct ALIGNED({size}) {{ {ctype(self.dtype(k))} at[{pack}]; }} Pack{k};")
            self.line(f"Pack{k} pack{k} = {{{{0}}}};")
            tests.append(f"(sg_uint64)({self.at(k, self.rank)}) % {size} == 0")
        self.line(f"const bool whole = {' && '.join(tests)};")
        loaded = {instr.operand for instr in self.body.instrs if instr.op is opcodes.LOAD}
        self.move([k for k in operands if k in loaded], "{own} = {memory};")

    def move(self, operands: Sequence[int], assignment: str) -> None:
        """Copy packs between `own` registers and `memory`, in the direction of `assignment`."""
        if not operands:
            return
        with self.block("if (whole)"):
            for k in operands:
                memory = f"*({self.space(k)} Pack{k}*)({self.at(k, self.rank)})"
                if self.dtype(k).size == 1 and self.dialect.wary_of_bytes:
                    each = assignment.format(own=f"pack{k}.at[j]", memory=f"({memory}).at[j]")
                    self.line(f"UNROLL for (int j = 0; j < {self.variant.pack}; j++) {each}")
                else:
                    self.line(assignment.format(own=f"pack{k}", memory=memory))
        with self.block("else"), self.each(self.variant.pack):
            for k in operands:
                self.line(assignment.format(own=f"pack{k}.at[j]", memory=f"*({self.at(k, self.rank)})"))

    def transpose(self) -> None:
        """A group takes a tile of the last two axes, so that it can read along one and write along the other."""
        down, across = self.rank - 2, self.rank - 1
        position = self.position
        tiled = self.variant.tiled
        for k in tiled:  # the extra column keeps a column's elements in different banks
            self.shared[f"tile{k}[{TILE}][{TILE + 1}]"] = ctype(self.dtype(k))
        # Other inputs are fetched before the barrier too, so that the two waits for memory overlap.
        others = sorted(direct(self.body) - {*tiled, *self.body.writes})
        ahead = [k for k in others if self.variant.classes[k] == 1][:MOST_AHEAD]
        self.kept_in = {k: f"tile{k}[x][y]" for k in tiled} | {k: f"ahead{k}[t]" for k in ahead}
        self.line(
            f"const {position} high = (n{down} + {TILE - 1}) / {TILE}, broad = (n{across} + {TILE - 1}) / {TILE};"
        )
        self.line(f"const int x = LOCAL_ID % {TILE};")
        tiles = " * ".join(["high * broad", *map(self.steps, range(down))])
        with self.block(f"for ({position} g = GROUP_ID; g < {tiles}; g += GROUPS)"):
            self.unravel("g / broad / high", range(down))
            self.line(f"const {position} top = g / broad % high * {TILE}, left = g % broad * {TILE};")
            for k in (*tiled, *ahead):
                self.line(f"{ctype(self.dtype(k))} ahead{k}[{TILE * TILE // self.variant.block}] = {{0}};")
            for operands, order in ((tiled, "xy"), (ahead, "yx")):
                with self.over_tile(order):
                    for k in operands:
                        self.line(f"ahead{k}[t] = *({self.at(k, self.rank)});")
            with self.over_tile("xy"):
                for k in tiled:
                    self.line(f"tile{k}[y][x] = ahead{k}[t];")
            self.line("BARRIER;")
            with self.over_tile("yx"):
                self.statements()
            self.line("BARRIER;")

    @contextmanager
    def over_tile(self, order: str) -> Iterator[None]:
        """A thread's share of the tile. Neighbouring threads differ in x, which `order` gives to one of the axes."""
        down, across = self.rank - 2, self.rank - 1
        with self.block(f"UNROLL for (int t = 0; t < {TILE * TILE // self.variant.block}; t++)"):
            self.line(f"const int y = t * {self.variant.block // TILE} + LOCAL_ID / {TILE};")
            self.line(f"const {self.position} i{down} = top + {order[0]}, i{across} = left + {order[1]};")
            with self.block(f"if (i{down} < n{down} && i{across} < n{across})"):
                yield

    # Reductions

    def reduce(self) -> None:
        position = self.position
        lanes = self.variant.lanes
        rows = self.variant.block // lanes
        if self.variant.columns:
            row, lane = f"LOCAL_ID % {rows}", f"LOCAL_ID / {rows}"
        else:
            row, lane = f"LOCAL_ID / {lanes}", f"LOCAL_ID % {lanes}"
        self.line(f"const {position} parts = words[{self.rank}], lane = {lane};")
        with self.block(f"for ({position} g = GROUP_ID; g < (kept + {rows - 1}) / {rows} * parts; g += GROUPS)"):
            self.line(f"const {position} part = g % parts, row = g / parts * {rows} + {row};")
            self.unravel("row", self.kept)
            self.start_totals()
            self.walk(f"part * {lanes} + lane", f"parts * {lanes}", "row < kept")
            self.combine(gap=rows if self.variant.columns else 1)
            self.write_totals("lane == 0 && row < kept", "part")

    def total(self, operand: int) -> str:
        return f"total{operand}[j]" if self.results > 1 else f"total{operand}"

    def start_totals(self) -> None:
        for k in self.body.reductions:
            dtype = self.body.accumulator(k)
            declarator = f"total{k}[{self.results}]" if self.results > 1 else f"total{k}"
            self.line(f"{ctype(dtype)} {declarator};")
            with self.each(self.results, inside=False):
                self.line(f"{self.total(k)} = {self.literal(identity(self.body.combine(k), dtype), dtype)};")

    def combine(self, gap: int) -> None:
        """Leave in lane 0 the totals of a team whose threads are `gap` apart. The whole group must come here."""
        lanes = self.variant.lanes
        shuffled = min(lanes, max(WARP // gap, 1)) if self.dialect.shuffles else 1  # the lanes within one warp
        with self.each(self.results if lanes > 1 else 1, inside=False):
            if shuffled > 1:
                with self.block(f"UNROLL for (int span = {shuffled // 2 * gap}; span >= {gap}; span /= 2)"):
                    for k in self.body.reductions:
                        self.accumulate(k, self.shuffled(self.total(k), self.body.accumulator(k)))
            if shuffled < lanes:
                operands = list(self.body.reductions)
                for together in [[k] for k in operands] if self.variant.take_turns else [operands]:
                    self.across_warps(together, shuffled, gap)

    def across_warps(self, operands: Sequence[int], done: int, gap: int) -> None:
        """Lanes that are `done` apart meet in shared memory: up to 16 at a time."""
        lanes = self.variant.lanes
        names = {}
        for order, k in enumerate(operands):
            names[k] = f"shared{order}_{self.body.accumulator(k)}"
            self.shared[f"{names[k]}[{self.variant.block}]"] = ctype(self.body.accumulator(k))
        while done < lanes:
            count = min(16, lanes // done)
            self.line(" ".join(f"{name}[LOCAL_ID] = {self.total(k)};" for k, name in names.items()))
            self.line("BARRIER;")
            with self.block(f"if (lane % {done * count} == 0) for (int other = 1; other < {count}; other++)"):
                for k, name in names.items():
                    self.accumulate(k, f"{name}[LOCAL_ID + other * {done * gap}]")
            self.line("BARRIER;")
            done *= count

    def write_totals(self, condition: str, part: str = "0") -> None:
        with self.block(f"if ({condition})"), self.each(self.results):
            for k in self.body.reductions:
                total = self.cast(self.total(k), self.body.accumulator(k), self.dtype(k))
                self.line(f"*({self.at(k, self.variant.kept)} + {part} * part_stride{k}) = {total};")

    def accumulate(self, operand: int, value: str, condition: str = "") -> None:
        dtype = self.body.accumulator(operand)
        new = self.inline(COMBINE[self.body.combine(operand)], [self.total(operand), value], [dtype, dtype])
        assignment = f"{self.total(operand)} = {new};"
        self.line(f"if ({condition}) {assignment}" if condition else assignment)

    # The body

    def statements(self) -> None:
        for position in range(len(self.body.instrs)):
            self.dispatch(position)

    def on_const(self, instr: Instr) -> str:
        return self.literal(instr.bits, instr.dtype)

    def on_arg(self, instr: Instr) -> str:
        return self.let(with_bits(f"words[{self.own_words + instr.word}]", instr.dtype), instr.dtype)

    def on_index(self, instr: Instr) -> str:
        return self.let(self.at(instr.operand, self.rank), instr.dtype)

    def on_compute(self, instr: Instr) -> str:
        return self.compute(instr, self.arguments(instr), self.argument_dtypes(instr))

    def pointer(self, instr: Instr) -> str:
        pointer = self.at(instr.operand, self.rank)
        offset = self.values.get(instr.args[0])
        return pointer if offset is None else f"{pointer} + {offset}"

    def element(self, instr: Instr) -> str:
        if instr.operand in self.kept_in:
            return self.kept_in[instr.operand]
        return f"pack{instr.operand}.at[j]" if instr.operand in self.packed else f"*({self.pointer(instr)})"

    def mask(self, instr: Instr) -> str | None:
        """The instruction's own mask, and what keeps it from memory beyond the end of a pack."""
        mask = self.values.get(instr.args[1])
        repeated = (
            self.in_pack and instr.op.reads and instr.args[0] is None and self.variant.classes[instr.operand] == 0
        )
        return mask if instr.operand in self.packed or repeated else self.within(mask)

    def on_read(self, instr: Instr) -> str:
        value = self.element(instr)
        if instr.dtype is BOOL:
            value += " != 0"
        mask = self.mask(instr)
        zero = self.literal(0, instr.dtype) if instr.dtype.is_complex else "0"
        return self.let(f"{mask} ? {value} : {zero}" if mask else value, instr.dtype)

    def on_write(self, instr: Instr) -> None:
        value = self.values[instr.args[2]]
        mask = self.mask(instr)
        with self.block(f"if ({mask})" if mask else ""):
            if instr.op is opcodes.STORE:
                self.line(f"{self.element(instr)} = {value};")
            else:
                self.scatter(self.pointer(instr), instr.dtype, instr.combine, value)

    def on_reduce(self, instr: Instr) -> None:
        self.accumulate(instr.operand, self.values[instr.args[2]], self.within())

    def on_check(self, instr: Instr) -> None:
        holds, first, second = self.arguments(instr)
        is_first_failure = f"CAS32(frame + {ERROR}, 0, words[{self.own_words + instr.word}]) == 0"
        with self.block(f"if ({self.within(f'!{holds}', is_first_failure)})"):
            self.line(f"frame[{ERROR + 1}] = {first}; frame[{ERROR + 2}] = {second};")

    def on_local(self, instr: Instr) -> str:
        return self.let(self.values[instr.args[0]], instr.dtype)

    def on_get(self, instr: Instr) -> str:
        return self.let(self.values[instr.args[0]], instr.dtype)

    def on_set(self, instr: Instr) -> None:
        local, value = self.arguments(instr)
        self.line(f"{local} = {value};")

    def on_for(self, instr: Instr) -> str:
        start, stop = self.arguments(instr)
        if any(other.op.role is opcodes.Role.BREAK for other in self.body.instrs):
            stop = self.hidden(stop)
        counter = self.fresh_name()
        hint = "NO_UNROLL " if self.variant.spares_registers else ""
        self.line(f"{hint}for (sg_int64 {counter} = {start}; {counter} < {stop}; {counter}++) {{")
        return counter

    def on_if(self, instr: Instr) -> None:
        self.line(f"if ({self.values[instr.args[0]]}) {{")

    def on_break(self, instr: Instr) -> None:
        self.line(f"if ({self.values[instr.args[0]]}) break;")

    def on_end(self, instr: Instr) -> None:
        self.line("}")


def module(kernels: Sequence[tuple[str, Body | Sequence[Body], Variant | Custom]], dialect: Dialect) -> str:
    """Source code that defines each named kernel: a body with its `Variant`, or several with their `Custom`."""
    functions = []
    for name, code, variant in kernels:
        if isinstance(variant, Variant):
            assert isinstance(code, Body)
            functions.append(Template(code, variant, dialect).function(name))
        else:
            assert not isinstance(code, Body)
            functions.append(variant.template(code, dialect).function(name))
    bodies = [body for _, code, _ in kernels for body in ([code] if isinstance(code, Body) else code)]
    texts = [*definitions(bodies, dialect), *interpreted.definitions(bodies, dialect), *functions]
    return "\n\n".join([dialect.header, *doubles.definitions(texts), *texts]) + "\n"
