"""A GPU's loops around a kernel body: grid-stride loops, tiled transposes, and reductions across a team of threads.

A kernel's parameters are a pointer and a byte offset for each operand in memory, its words, and the call's frame. Its
words are the extents (kept axes first); the number of parts; slot, offset, part stride and the strides of each operand;
then the body's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.printer import Printer, ctype, literal, with_bits
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.expr import COMBINE, ITEMSIZE, identity
from symgraph.kernel.steps import READS, WRITES

BLOCK = 256  # threads in a group
WARP = 32
TILE = 32  # the side of a transposed tile
ERROR, SLOTS = 0, 3  # the frame holds the code and two values of a failed check, then the slots
STRIDED = 2  # the class of any stride but 0 and 1


class Variant(NamedTuple):
    """What a kernel's code is specialised on. Sizes are not among it."""

    kept: int  # how many axes are spread over threads
    reduced: int  # and how many are reduced, or walked in order
    lanes: int  # the threads that share one result
    columns: bool  # neighbouring threads take neighbouring results, rather than share one
    partial: bool  # reductions leave partial results, for a second launch
    wide: bool  # positions need 64 bits
    guarded: bool
    inner: int = -1  # the axis along which neighbouring threads walk, if the code is specialised on it
    classes: tuple[int, ...] = ()  # each operand's stride along it: 0, 1 or STRIDED
    pack: int = 1  # how many of its elements a thread takes at once
    tiled: tuple[int, ...] = ()  # operands that lie along the axis before it, and are turned in shared memory

    def template(self, body: Body, dialect: Dialect) -> Template:
        return Template(body, self, dialect)


def direct(body: Body) -> set[int]:
    """The operands that are only ever loaded or stored at the kernel's own point."""
    found: dict[int, bool] = {}
    for instr in body.instrs:
        if instr.op in (*READS, *WRITES):
            operand = instr.attr if instr.op in READS else instr.attr[0]
            plain = instr.op in ("load", "store") and instr.args[:2] == (None, None)
            found[operand] = found.get(operand, True) and plain
    return {operand for operand, plain in found.items() if plain}


def is_light(bodies: Sequence[Body]) -> bool:
    """Whether the compiler may save registers so that more groups run at once. In a heavier kernel it would spill."""
    return sum(body.cost for body in bodies) <= 48 and sum(len(body.dtypes) for body in bodies) <= 16


def kernel_source(name: str, pointers: Sequence[Any], words: int, printer: Printer, light: bool) -> str:
    params = [f"GLOBAL char* base{k}, sg_int64 bytes{k}" for k in pointers]
    params += [f"WORDS_PARAMETER({words})", "GLOBAL sg_int64* frame"]
    return "\n".join([f"KERNEL({light:d}) void {name}({', '.join(params)}) {{", *printer.finished(), "}"])


class Template(Printer):
    def __init__(self, body: Body, variant: Variant, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.body, self.variant = body, variant
        self.rank = variant.kept + variant.reduced
        self.kept, self.reduced = range(variant.kept), range(variant.kept, self.rank)
        self.position = "sg_int64" if variant.wide else "sg_int32"
        self.own_words = self.rank + 1 + len(body.dtypes) * (3 + self.rank)
        self.packed = [k for k in sorted(direct(body)) if variant.pack > 1 and variant.classes[k] == 1]
        self.results = variant.pack if variant.inner in self.kept else 1  # that each thread reduces into
        self.in_pack = False  # inside a loop of j over the pack
        self.kept_in: dict[int, str] = {}  # the register or tile that stands for an operand's element

    def dtype(self, operand: int) -> Any:
        partial = self.variant.partial and operand in self.body.reductions
        return self.body.accumulator(operand) if partial else self.body.dtypes[operand]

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
        memory = [k for k in sorted(self.body.dtypes) if self.dtype(k)]
        light = self.variant.pack > 1 and bool(self.body.reductions) and is_light([self.body])
        return kernel_source(name, memory, self.own_words + self.body.words, self, light)

    def prologue(self, words: str = "WORDS") -> None:
        self.line(f"GLOBAL const sg_int64* words = {words};")
        if self.variant.guarded:
            self.line(f"if (frame[{ERROR}]) return;")
        for axis in range(self.rank):
            self.line(f"const {self.position} n{axis} = words[{axis}];")
        for k in sorted(self.body.dtypes):
            at = self.rank + 1 + k * (3 + self.rank)
            start = f"((words[{at}] ? frame[{SLOTS} + words[{at}]] : 0) + words[{at + 1}])"
            if self.dtype(k):
                pointer = f"{self.space(k)} {ctype(self.dtype(k))}*"
                self.line(f"{pointer} p{k} = ({pointer})({self.origin(k)}) + {start};")
            else:
                self.line(f"const sg_int64 p{k} = {start};")
            strides = {f"part_stride{k}": f"words[{at + 2}]"}
            for axis in range(self.rank):
                known = axis == self.variant.inner and self.variant.classes[k] != STRIDED
                strides[f"s{k}_{axis}"] = str(self.variant.classes[k]) if known else f"words[{at + 3 + axis}]"
            kind = self.position if self.dtype(k) else "sg_int64"
            self.line(f"const {kind} " + ", ".join(f"{name} = {value}" for name, value in strides.items()) + ";")
        for name, axes in (("kept", self.kept), ("reduced", self.reduced)):
            self.line(f"const {self.position} {name} = {' * '.join(map(self.steps, axes)) or 1};")

    # Positions

    def steps(self, axis: int) -> str:
        pack = self.variant.pack if axis == self.variant.inner else 1
        return f"n{axis}" if pack == 1 else f"((n{axis} + {pack - 1}) / {pack})"

    def unravel(self, flat: str, axes: range) -> None:
        for axis in reversed(axes):
            value = flat if axis == axes[0] else f"{flat} % {self.steps(axis)}"
            packed = axis == self.variant.inner and self.variant.pack > 1
            self.line(f"const {self.position} i{axis} = {value}{f' * {self.variant.pack}' * packed};")
            flat = f"{flat} / {self.steps(axis)}"

    def at(self, operand: int, axes: int) -> str:
        indices = [f"(i{a} + j)" if self.in_pack and a == self.variant.inner else f"i{a}" for a in range(axes)]
        return " + ".join([f"p{operand}", *(f"{i} * s{operand}_{axis}" for axis, i in enumerate(indices))])

    @contextmanager
    def each(self, count: int, inside: bool = True) -> Iterator[None]:
        """A loop of j over a pack, unrolled so that packs stay in registers. `inside` skips what overhangs the end."""
        if count == 1:
            yield
            return
        self.in_pack = True
        with self.block(f"UNROLL for (int j = 0; j < {count}; j++)" + f" if ({self.within()})" * inside):
            yield
        self.in_pack = False

    def within(self, *conditions: str | None) -> str:
        """The conditions, and in a pack that the element does not overhang the end."""
        inner = self.variant.inner
        return " && ".join(filter(None, [f"i{inner} + j < n{inner}" * self.in_pack, *conditions]))

    # Maps

    def map(self) -> None:
        start, step = f"({self.position})GROUP_ID * {BLOCK} + LOCAL_ID", f"({self.position})GROUPS * {BLOCK}"
        with self.block(f"for ({self.position} row = {start}; row < kept; row += {step})"):
            self.unravel("row", self.kept)
            self.walk("0", "1")

    def walk(self, first: str, step: str, condition: str = "") -> None:
        """Run the body along the reduced axes."""
        with self.block(f"for ({self.position} r = {first}; {condition}r < reduced; r += {step})"):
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
        pack, inner = self.variant.pack, self.variant.inner
        if operands:
            tests = [f"i{inner} + {pack} <= n{inner}"]
            for k in operands:
                size = pack * ITEMSIZE[self.dtype(k)]
                self.line(f"typedef struct ALIGNED({size}) {{ {ctype(self.dtype(k))} at[{pack}]; }} Pack{k};")
                self.line(f"Pack{k} pack{k} = {{{{0}}}};")
                tests.append(f"(sg_uint64)({self.at(k, self.rank)}) % {size} == 0")
            self.line(f"const bool whole = {' && '.join(tests)};")
        loaded = {instr.attr for instr in self.body.instrs if instr.op == "load"}
        self.move([k for k in operands if k in loaded], "{own} = {memory};")

    def move(self, operands: Sequence[int], assignment: str) -> None:
        if operands:
            with self.block("if (whole)"):
                for k in operands:
                    memory = f"*({self.space(k)} Pack{k}*)({self.at(k, self.rank)})"
                    self.line(assignment.format(own=f"pack{k}", memory=memory))
            with self.block("else"), self.each(self.variant.pack):
                for k in operands:
                    self.line(assignment.format(own=f"pack{k}.at[j]", memory=f"*({self.at(k, self.rank)})"))

    def transpose(self) -> None:
        """A group takes a tile of the last two axes, so that it can read along one and write along the other."""
        down, across, position, tiled = self.rank - 2, self.rank - 1, self.position, self.variant.tiled
        for k in tiled:  # the extra column keeps a column's elements in different banks
            self.shared[f"tile{k}[{TILE}][{TILE + 1}]"] = ctype(self.dtype(k))
        # Other inputs are fetched before the barrier too, so that the two waits for memory overlap.
        others = sorted(direct(self.body) - {*tiled, *self.body.writes})
        ahead = [k for k in others if self.variant.classes[k] == 1][:4]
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
                self.line(f"{ctype(self.dtype(k))} ahead{k}[{TILE * TILE // BLOCK}] = {{0}};")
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
        with self.block(f"UNROLL for (int t = 0; t < {TILE * TILE // BLOCK}; t++)"):
            self.line(f"const int y = t * {BLOCK // TILE} + LOCAL_ID / {TILE};")
            self.line(f"const {self.position} i{down} = top + {order[0]}, i{across} = left + {order[1]};")
            with self.block(f"if (i{down} < n{down} && i{across} < n{across})"):
                yield

    # Reductions

    def reduce(self) -> None:
        lanes, position = self.variant.lanes, self.position
        rows = BLOCK // lanes
        mine, lane, gap = (f"% {rows}", f"/ {rows}", rows) if self.variant.columns else (f"/ {lanes}", f"% {lanes}", 1)
        self.line(f"const {position} parts = words[{self.rank}], lane = LOCAL_ID {lane};")
        with self.block(f"for ({position} g = GROUP_ID; g < (kept + {rows - 1}) / {rows} * parts; g += GROUPS)"):
            self.line(f"const {position} part = g % parts, row = g / parts * {rows} + LOCAL_ID {mine};")
            self.unravel("row", self.kept)
            self.start_totals()
            self.walk(f"part * {lanes} + lane", f"parts * {lanes}", "row < kept && ")
            self.combine(gap)
            self.write_totals("lane == 0 && row < kept", "part")

    def total(self, operand: int) -> str:
        return f"total{operand}" + "[j]" * (self.results > 1)

    def start_totals(self) -> None:
        for k, instr in self.body.reductions.items():
            dtype = self.body.accumulator(k)
            self.line(f"{ctype(dtype)} total{k}{f'[{self.results}]' * (self.results > 1)};")
            with self.each(self.results, inside=False):
                self.line(f"{self.total(k)} = {literal(identity(instr.attr[1], dtype), dtype)};")

    def combine(self, gap: int) -> None:
        """Leave in lane 0 the totals of a team whose threads are `gap` apart. The whole group must come here."""
        lanes, reductions = self.variant.lanes, self.body.reductions
        shuffled = min(lanes, max(WARP // gap, 1)) if self.dialect.shuffles else 1  # the lanes within one warp
        with self.each(self.results if lanes > 1 else 1, inside=False):
            if shuffled > 1:
                with self.block(f"UNROLL for (int span = {shuffled // 2 * gap}; span >= {gap}; span /= 2)"):
                    for k in reductions:
                        dtype = self.body.accumulator(k)
                        moved = ctype(dtype if ITEMSIZE[dtype] >= 4 else "int32")
                        self.accumulate(k, self.let(f"SHUFFLE_XOR(({moved}){self.total(k)}, span)", dtype))
            if shuffled < lanes:
                self.across_warps(shuffled, gap)

    def across_warps(self, done: int, gap: int) -> None:
        """Lanes that are `done` apart meet in shared memory: up to 16 at a time."""
        lanes, names = self.variant.lanes, {}
        for order, k in enumerate(self.body.reductions):
            names[k] = f"shared{order}_{self.body.accumulator(k)}"
            self.shared[f"{names[k]}[{BLOCK}]"] = ctype(self.body.accumulator(k))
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
                total = self.pure(Instr("cast", self.dtype(k), (), None), [self.total(k)], [self.body.accumulator(k)])
                self.line(f"*({self.at(k, self.variant.kept)} + {part} * part_stride{k}) = {total};")

    def accumulate(self, operand: int, value: str, condition: str = "") -> None:
        dtype, combine = self.body.accumulator(operand), COMBINE[self.body.reductions[operand].attr[1]]
        new = self.inline(combine, [self.total(operand), value], [dtype, dtype])
        self.line(f"if ({condition}) " * bool(condition) + f"{self.total(operand)} = {new};")

    # The body

    def statements(self) -> None:
        values: dict[int | None, Any] = {None: None}
        for position, instr in enumerate(self.body.instrs):
            values[position] = self.instruction(instr, [values[k] for k in instr.args])

    def instruction(self, instr: Instr, args: list[Any]) -> str | None:
        op, dtype = instr.op, instr.dtype
        if op == "arg":
            return self.let(with_bits(f"words[{self.own_words + instr.attr}]", dtype), dtype)
        if op == "index":
            return self.let(self.at(instr.attr, self.rank), dtype)
        if op in ("local", "get"):
            return self.let(args[0], dtype)
        if op == "for":
            counter = f"v{len(self.lines)}"
            self.line(f"for (sg_int64 {counter} = {args[0]}; {counter} < {args[1]}; {counter}++) {{")
            return counter
        if op == "reduce":
            self.accumulate(instr.attr[0], args[2], self.within())
        elif op in (*READS, *WRITES):
            return self.memory(instr, args)
        elif op == "check":
            first = f"CAS32(frame + {ERROR}, 0, words[{self.own_words + instr.attr}]) == 0"
            self.line(f"if ({self.within(f'!{args[0]}', first)}) {{")
            self.line(f"frame[{ERROR + 1}] = {args[1]}; frame[{ERROR + 2}] = {args[2]};")
            self.line("}")
        elif op in ("set", "if", "break", "end"):
            self.line({"set": "{} = {};", "if": "if ({}) {{", "break": "if ({}) break;", "end": "}}"}[op].format(*args))
        else:
            return self.pure(instr, args, [self.body.instrs[k].dtype for k in instr.args])
        return None

    def memory(self, instr: Instr, args: list[Any]) -> str | None:
        operand, combine = (instr.attr, None) if instr.op in READS else instr.attr
        pointer, mask, dtype = self.at(operand, self.rank) + (f" + {args[0]}" if args[0] else ""), args[1], instr.dtype
        element = self.kept_in.get(operand) or (f"pack{operand}.at[j]" if operand in self.packed else f"*({pointer})")
        repeated = self.in_pack and instr.op in READS and not args[0] and self.variant.classes[operand] == 0
        if not (operand in self.packed or repeated):
            mask = self.within(mask)
        if instr.op in READS:
            value = element + " != 0" * (dtype == "bool")
            return self.let(f"{mask} ? {value} : 0" if mask else value, dtype)
        with self.block(f"if ({mask})" if mask else ""):
            if instr.op == "store":
                self.line(f"{element} = {args[2]};")
            else:
                self.scatter(pointer, dtype, combine, args[2])
        return None


def module(kernels: Sequence[tuple[str, Any, Any]], dialect: Dialect) -> str:
    """Source code that defines each named kernel."""
    functions = [variant.template(body, dialect).function(name) for name, body, variant in kernels]
    return "\n\n".join([dialect.header, *functions]) + "\n"
