"""The kernel of a `TensorSweep`, which multiplies with `mma.sync` and so needs sm_80.

A group takes a block of rows, and each of its warps 16 of them, whose left factors and totals stay in registers. The
group walks along the columns. It passes a tile of each walked array through shared memory, and fetches the next
meanwhile. The instruction leaves a product laid out as it takes a left factor, so scores never leave the registers.

In those layouts a *quad* of lanes has rows `quad` and `quad + 8`, and each lane two neighbours of every eight columns.

The words are the rows, the columns and the batch's extents; then each operand's slot, offset, width and strides. The
operands are the lefts, the walked arrays, the extras, the reach and the results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from symgraph.device.gpu.dialects import Dialect
from symgraph.device.gpu.printer import Printer, ctype, literal
from symgraph.device.gpu.template import SLOTS, STRIDED, WARP, kernel_source
from symgraph.dtype import BFLOAT16, BOOL, FLOAT32, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.algorithms.tensor_sweep import ROWS
from symgraph.kernel.body import Body

STEP = 16  # the rows of one instruction, and the terms that it adds
THREADS = ROWS // STEP * WARP
CHUNK = 8  # halves in the widest load

_SLOT, _OFFSET, _WIDTH, _STRIDES = range(4)  # the words of an operand
_MINUS_INFINITY = "FLOAT32_FROM_BITS(0xff800000U)"

_HELPERS = """\
const auto multiply = [](float* sums, const sg_uint32* a, const sg_uint32* b) {
asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 "
"{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
: "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
: "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
};
const auto load_rows = [](sg_uint32* b, const uint4* row) {
asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
: "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"((sg_uint32)__cvta_generic_to_shared(row)) : "memory");
};
const auto load_columns = [](sg_uint32* b, const uint4* row) {
asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
: "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"((sg_uint32)__cvta_generic_to_shared(row)) : "memory");
};
const auto rounded = [](const float* x) {
sg_uint32 both;
asm("cvt.rn.HALFx2.f32 %0, %1, %2;" : "=r"(both) : "f"(x[1]), "f"(x[0]));
return both;
};
const auto chunk = [](const unsigned short* at, sg_int64 stride, int count) {
if (count >= 8 && stride == 1 && (sg_uint64)at % 16 == 0) return *(const uint4*)at;
uint4 x = {};
NO_UNROLL for (int k = min(count, 8) - 1; k >= 0; k--) {
x = {x.x << 16 | at[k * stride], x.y << 16 | x.x >> 16, x.z << 16 | x.y >> 16, x.w << 16 | x.z >> 16};
}
return x;
};"""


class Extra(NamedTuple):
    """An argument of the formulas that lies in memory. Its strides are 0, 1 or STRIDED."""

    argument: int
    dtype: DType
    down: int
    across: int


class Sweep(NamedTuple):
    """What the kernel is specialised on, besides its formulas."""

    half: DType
    batch_axes: int
    widths: tuple[int, ...]  # of the walked arrays, padded
    pairs: tuple[tuple[int, int], ...]  # for each product, which argument it is and which walked array its right factor
    matrices: tuple[int, ...]  # the walked array of each sum
    extras: tuple[Extra, ...]
    has_reach: bool
    softmax: bool

    def template(self, bodies: Sequence[Body], dialect: Dialect) -> SweepTemplate:
        return SweepTemplate(self, bodies, dialect)


def _columns(sweep: Sweep) -> int:
    """How many a tile has. With more, the scores would not fit the registers that the factors and totals leave."""
    held = sum(sweep.widths[w] // 4 for _, w in sweep.pairs) + sum(sweep.widths[w] // 2 for w in sweep.matrices)
    is_crowded = held > 64 or any(extra.down and extra.across for extra in sweep.extras)
    most = 64 if sweep.softmax else 32
    return most // 2 if is_crowded else most


class SweepTemplate(Printer):
    """Writes the kernel. In the C, an operand's name points to the matrix of the present item of the batch."""

    def __init__(self, sweep: Sweep, formulas: Sequence[Body], dialect: Dialect) -> None:
        super().__init__(dialect)
        self.sweep = sweep
        self.formulas = formulas
        self.columns = _columns(sweep)
        self.sums = range(len(formulas))
        self.operands = {f"left{p}": sweep.half for p, _ in sweep.pairs}
        self.operands |= {f"walked{w}": sweep.half for w in range(len(sweep.widths))}
        self.operands |= {f"extra{extra.argument}": extra.dtype for extra in sweep.extras}
        self.operands |= dict.fromkeys(["starts", "stops"] if sweep.has_reach else [], INT64)
        self.operands |= {f"result{s}": FLOAT32 for s in self.sums}
        self.operands |= dict.fromkeys(["tops", "scales"] if sweep.softmax else [], FLOAT32)

    def first_word(self, operand: int) -> int:
        rank = self.sweep.batch_axes + 2
        return rank + operand * (_STRIDES + rank)

    def word(self, operand: str, which: int) -> str:
        return f"words[{self.first_word(list(self.operands).index(operand)) + which}]"

    def down(self, operand: str) -> str:
        return self.word(operand, _STRIDES + self.sweep.batch_axes)

    def across(self, operand: str) -> str:
        return self.word(operand, _STRIDES + self.sweep.batch_axes + 1)

    def width(self, operand: str) -> str:
        return f"(int){self.word(operand, _WIDTH)}"

    @contextmanager
    def each(self, **counts: int) -> Iterator[None]:
        """Nested loops, unrolled so that the arrays that they index stay in registers."""
        with self.block(" ".join(f"UNROLL for (int {i} = 0; {i} < {n}; {i}++)" for i, n in counts.items())):
            yield

    def function(self, name: str) -> str:
        sweep = self.sweep
        for line in _HELPERS.replace("HALF", "bf16" if sweep.half is BFLOAT16 else "f16").splitlines():
            self.line(line)
        self.line("const sg_int64* words = WORDS;")
        self.line(f"const int rows = words[0], blocks = (rows + {ROWS - 1}) / {ROWS};")
        self.line("const unsigned thread = LOCAL_ID;")
        self.line(f"const int warp = thread / {WARP}, lane = thread % {WARP}, quad = lane / 4, pair = lane % 4 * 2;")
        items = " * ".join(["blocks", *(f"(int)words[{2 + axis}]" for axis in range(sweep.batch_axes))])
        with self.block(f"for (int item = GROUP_ID; item < {items}; item += GROUPS)"):
            self.locate()
            self.start()
            self.fetch("start")
            with self.block(f"for (int first = start; first < stop; first += {self.columns})"):
                self.publish()
                self.fetch(f"first + {self.columns}")
                self.multiply_pairs()
                self.apply_formulas()
                if sweep.softmax:
                    self.exponentiate()
                self.accumulate()
            self.finish()
        pointers = list(map(str, range(len(self.operands))))
        return kernel_source(name, pointers, self.first_word(len(self.operands)), self, light=False)

    def locate(self) -> None:
        """The last rows go first, since under a causal mask they take longest."""
        axes = range(self.sweep.batch_axes)
        self.line("const int block = blocks - 1 - item % blocks;")
        rest = "item / blocks"
        for axis in reversed(axes):
            self.line(f"const int i{axis} = {rest} % (int)words[{2 + axis}];")
            rest += f" / (int)words[{2 + axis}]"
        for k, (operand, dtype) in enumerate(self.operands.items()):
            slot = self.word(operand, _SLOT)
            terms = [f"({slot} ? frame[{SLOTS} + {slot}] : 0)", self.word(operand, _OFFSET)]
            terms += [f"i{axis} * {self.word(operand, _STRIDES + axis)}" for axis in axes]
            self.line(f"{ctype(dtype)}* {operand} = ({ctype(dtype)}*)(base{k} + bytes{k}) + ({' + '.join(terms)});")
        if self.sweep.has_reach:
            self.line(f"const int start = starts[block * {self.down('starts')}];")
            self.line(f"const int stop = stops[block * {self.down('stops')}];")
        else:
            self.line("const int start = 0, stop = words[1];")
        self.line(f"const int own_row = block * {ROWS} + warp * {STEP} + quad;")
        self.line("const int row[2] = {min(own_row, rows - 1), min(own_row + 8, rows - 1)};")

    def start(self) -> None:
        sweep = self.sweep
        for p, w in sweep.pairs:
            self.load_left(p, w)
        for s, w in enumerate(sweep.matrices):
            self.line(f"float totals{s}[{sweep.widths[w] // 8}][4] = {{}};")
        if sweep.softmax:
            self.line(f"float top[2] = {{{_MINUS_INFINITY}, {_MINUS_INFINITY}}}, mass[2] = {{}};")
        for w, width in enumerate(sweep.widths):
            self.line(f"uint4 ahead{w}[{self.chunks(width)}];")
            self.shared[f"tile{w}[{self.columns}][{width // CHUNK + 1}]"] = "uint4"  # odd, so rows lie in other banks

    def load_left(self, p: int, w: int) -> None:
        """By way of its right factor's tile, which holds the rows of a few warps at a time."""
        width = self.sweep.widths[w]
        parts = width // CHUNK
        self.line(f"sg_uint32 factor{p}[{width // STEP}][4] = {{}};")
        with self.block(f"NO_UNROLL for (int skipped = 0; skipped < {ROWS}; skipped += {self.columns})"):
            self.line("BARRIER;")
            with self.block(f"NO_UNROLL for (int c = thread; c < {self.columns * parts}; c += {THREADS})"):
                self.line(f"const int line = c / {parts}, part = c % {parts};")
                self.line(f"tile{w}[line][part] = {self.chunk(f'left{p}', f'block * {ROWS} + skipped', 'rows')};")
            self.line("BARRIER;")
            self.line(f"const int own = warp * {STEP} - skipped;")
            with self.block(f"if (0 <= own && own < {self.columns})"), self.each(k=width // STEP):
                self.line(f"load_rows(factor{p}[k], &tile{w}[own + lane % 16][2 * k + lane / 16]);")

    # Tiles

    def chunk(self, operand: str, first: str, end: str) -> str:
        """The `part` of a `line` of a tile. It has zeros from the operand's row `end` on, and beyond its width."""
        at = f"{operand} + ({first} + line) * {self.down(operand)} + part * {CHUNK} * {self.across(operand)}"
        count = f"{first} + line < {end} ? {self.width(operand)} - part * {CHUNK} : 0"
        return f"chunk({at}, {self.across(operand)}, {count})"

    def chunks(self, width: int) -> int:
        """How many of a tile's each thread moves."""
        return -(-self.columns * width // CHUNK // THREADS)

    @contextmanager
    def each_chunk(self, width: int) -> Iterator[None]:
        with self.each(c=self.chunks(width)):
            self.line(f"const unsigned number = c * {THREADS} + thread;")
            self.line(f"const int line = number / {width // CHUNK}, part = number % {width // CHUNK};")
            is_whole = self.columns * width // CHUNK % THREADS == 0
            with self.block("" if is_whole else f"if (line < {self.columns})"):
                yield

    def fetch(self, first: str) -> None:
        """Start to load the tiles from a column on."""
        for w, width in enumerate(self.sweep.widths):
            with self.each_chunk(width):
                self.line(f"ahead{w}[c] = {self.chunk(f'walked{w}', first, 'stop')};")

    def publish(self) -> None:
        self.line("BARRIER;")
        for w, width in enumerate(self.sweep.widths):
            with self.each_chunk(width):
                self.line(f"tile{w}[line][part] = ahead{w}[c];")
        self.line("BARRIER;")

    # The work on a tile

    def multiply_pairs(self) -> None:
        for p, w in self.sweep.pairs:
            self.line(f"float product{p}[{self.columns // 8}][4] = {{}};")
            with self.each(k=self.sweep.widths[w] // STEP, n=self.columns // STEP):
                self.line("sg_uint32 b[4];")
                self.line(f"load_rows(b, &tile{w}[n * {STEP} + lane / 16 * 8 + lane % 8][2 * k + lane / 8 % 2]);")
                self.line(f"multiply(product{p}[2 * n], factor{p}[k], b);")
                self.line(f"multiply(product{p}[2 * n + 1], factor{p}[k], b + 2);")

    def apply_formulas(self) -> None:
        for s in self.sums:
            self.line(f"float terms{s}[{self.columns // 8}][4];")
        with self.each(n=self.columns // 8, e=4):
            self.line("const int own_column = first + n * 8 + pair + e % 2, column = min(own_column, stop - 1);")
            arguments = {p: f"product{p}[n][e]" for p, _ in self.sweep.pairs}
            arguments |= {extra.argument: self.element(extra) for extra in self.sweep.extras}
            for s, formula in enumerate(self.formulas):
                value = self.evaluate(formula, arguments)
                nothing = _MINUS_INFINITY if self.sweep.softmax else "0.0f"
                self.line(f"terms{s}[n][e] = own_column < stop ? {value} : {nothing};")

    def element(self, extra: Extra) -> str:
        name = f"extra{extra.argument}"
        down = self.down(name) if extra.down == STRIDED else extra.down
        across = self.across(name) if extra.across == STRIDED else extra.across
        test = " != 0" if extra.dtype is BOOL else ""
        return self.let(f"{name}[row[e / 2] * {down} + column * {across}]{test}", extra.dtype)

    def evaluate(self, formula: Body, arguments: dict[int, str]) -> str:
        values: list[str] = []
        for instr in formula.instrs:
            sources = [k for k in instr.args if k is not None]
            if instr.op is opcodes.LOAD:
                values.append(arguments[instr.operand])
            elif instr.op is opcodes.CONST:
                values.append(literal(instr.bits, instr.dtype))
            elif instr.op is opcodes.STORE:
                values.append(values[sources[0]])
            else:
                dtypes = [formula.instrs[k].dtype for k in sources]
                values.append(self.compute(instr, [values[k] for k in sources], dtypes))
        return values[-1]

    def exponentiate(self) -> None:
        """Weights are taken against the top score so far, and the totals rescaled as that rises. A NaN is no top."""
        with self.each(h=2):
            self.line("float highest = top[h];")
            with self.each(n=self.columns // 8, e=2):
                self.line("highest = fmaxf(highest, terms0[n][2 * h + e]);")
            with self.each(k=2):
                self.line("highest = fmaxf(highest, SHUFFLE_XOR(highest, 1 << k));")
            self.line(f"const float shift = highest == {_MINUS_INFINITY} ? 0.0f : highest;")
            self.line("const float rescale = __expf(top[h] - shift);")
            self.line("top[h] = highest;")
            self.line("mass[h] *= rescale;")
            with self.each(n=self.columns // 8, e=2):
                self.line("terms0[n][2 * h + e] = __expf(terms0[n][2 * h + e] - shift);")
                self.line("mass[h] += terms0[n][2 * h + e];")
            with self.each(n=self.sweep.widths[self.sweep.matrices[0]] // 8, e=2):
                self.line("totals0[n][2 * h + e] *= rescale;")

    def accumulate(self) -> None:
        for s, w in enumerate(self.sweep.matrices):
            with self.each(k=self.columns // STEP):
                self.line("sg_uint32 a[4], b[4];")
                with self.each(r=4):
                    self.line(f"a[r] = rounded(&terms{s}[2 * k + r / 2][r % 2 * 2]);")
                with self.each(n=self.sweep.widths[w] // STEP):
                    self.line(f"load_columns(b, &tile{w}[k * {STEP} + lane % 16][2 * n + lane / 16]);")
                    self.line(f"multiply(totals{s}[2 * n], a, b);")
                    self.line(f"multiply(totals{s}[2 * n + 1], a, b + 2);")

    def finish(self) -> None:
        """Store the rows that exist. The results are dense."""
        sweep = self.sweep
        with self.each(h=2):
            if sweep.softmax:
                with self.each(k=2):
                    self.line("mass[h] += SHUFFLE_XOR(mass[h], 1 << k);")
            self.line(f"const float scale = {'1 / mass[h]' if sweep.softmax else 1};")
            with self.block("if (own_row + 8 * h < rows)"):
                for s, w in enumerate(sweep.matrices):
                    name = f"result{s}"
                    self.line(f"float* own{s} = {name} + row[h] * {self.down(name)} + pair;")
                    with self.each(n=sweep.widths[w] // 8, e=2):
                        store = f"own{s}[n * 8 + e] = totals{s}[n][2 * h + e] * scale;"
                        self.line(f"if (n * 8 + e < {self.width(name)} - pair) {store}")
                if sweep.softmax:
                    self.line("if (pair == 0) tops[row[h]] = top[h], scales[row[h]] = scale;")
