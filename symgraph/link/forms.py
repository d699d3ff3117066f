"""The half of binding that is done once: a segment's steps as forms, with a numbered blank for each size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel import opcodes
from symgraph.kernel.body import Body, flatten
from symgraph.kernel.expr import Affine
from symgraph.kernel.plan import FIRST_INPUT
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Failure, Kernel, Loop, Step, leaves
from symgraph.kernel.view import Buffer, View
from symgraph.link.code import Code

Blank: TypeAlias = int  # a position in `Forms.dims`, and so among the sizes that a bind is given


class OperandForm(NamedTuple):
    """An `Operand` before its sizes are known. `root` is the buffer that gets memory, or None for an index."""

    root: Buffer | None
    slot: int
    offset: Blank
    strides: tuple[Blank, ...]


class RegionForm(NamedTuple):
    """A library routine's `Region` before its sizes are known."""

    at: OperandForm
    shape: tuple[Blank, ...]
    dtype: DType


class KernelForm(NamedTuple):
    """What a `Kernel` is flattened to: a `Launch` before its sizes are known."""

    body: Body
    extents: tuple[Blank, ...]
    operands: list[OperandForm]
    words: list[int]
    disjoint_axes: list[int]
    leading_disjoint: int
    trips: Blank | None


class LoopForm(NamedTuple):
    """A `Repeat` before its sizes are known. `advances` says, by slot, how far each run moves it."""

    times: Blank
    stop: OperandForm | None
    advances: dict[int, Blank]


class Lifetimes(NamedTuple):
    """The temporaries that a step is the first, and the last, to touch."""

    born: list[Buffer]
    dead: list[Buffer]


class _Motion(NamedTuple):
    """The part of an offset that changes while a plan stays the same. Operands that move alike share a slot."""

    start: Dim  # what a call's values give
    steps: tuple[tuple[Loop, Blank], ...]  # what each run of a loop adds


class Forms:
    """A form for each step of a `Code`, and the Dims that a call must work out to fill them in.

    Those Dims are of two kinds. The values of `dims` go into the blanks, so each set of them needs a plan of its own.
    The values of `slot_starts`, such as a minibatch's offset, go into slots, which a call passes to an unchanged plan.
    """

    def __init__(self, code: Code) -> None:
        self.kernels: dict[Kernel, KernelForm] = {}
        self.calls: dict[Call, dict[str, RegionForm]] = {}  # by the operand's name in the routine
        self.loops: dict[Loop, LoopForm] = {}
        self.shapes: dict[Buffer, tuple[Blank, ...]] = {}  # of each root buffer whose memory is needed
        self.tile_slots: dict[Buffer, int] = {}  # of each buffer of which a chain may keep only a tile
        self.lifetimes: dict[Step, Lifetimes] = {}
        self.failures: list[Failure] = []
        self.slot_starts: list[Dim] = []  # from slot 1 on; the slots past its end start at 0
        self._facts = code.facts
        self._blanks: dict[Dim, Blank] = {}
        self._slots: dict[_Motion | Buffer, int] = {}

        steps = [*code.undo.saves, *code.steps, *code.undo.restores]
        self._add_steps(steps, [])
        for buffer in (*code.outputs, *code.overwrites.values()):  # even one that no step reads
            self._add_shape(buffer)
        self._add_lifetimes(steps, 0)

        self.dims = list(self._blanks)
        self.slots = len(self._slots)
        while self.slot_starts and self.slot_starts[-1] == 0:
            self.slot_starts.pop()
        self.constants = [buffer for buffer in self.shapes if buffer.kind == "constant"]
        in_order = [*code.inputs, *self.constants, *code.outputs]
        self.bases = {buffer: base for base, buffer in enumerate(in_order, FIRST_INPUT)}

    def lengths(self) -> set[Blank]:
        """The blanks that count elements, points or runs, as opposed to offsets and strides."""
        found = {form.times for form in self.loops.values()}
        return found.union(*self.shapes.values(), *(form.extents for form in self.kernels.values()))

    def _blank(self, size: Dim) -> Blank:
        return self._blanks.setdefault(self._facts.find(size), len(self._blanks))

    def _slot(self, key: _Motion | Buffer, start: Dim = 0) -> int:
        if key not in self._slots:
            self.slot_starts.append(start)
            self._slots[key] = len(self.slot_starts)
        return self._slots[key]

    def _add_shape(self, buffer: Buffer) -> None:
        if buffer not in self.shapes:
            self.shapes[buffer] = tuple(map(self._blank, buffer.shape))

    def _add_steps(self, steps: Sequence[Step], loops: list[Loop]) -> None:
        """`loops` are those around the steps, outermost first."""
        for step in steps:
            if isinstance(step, Kernel):
                self.kernels[step] = self._kernel(step, loops)
            elif isinstance(step, Call):
                self.calls[step] = {name: self._region(view, loops) for name, view in step.views.items()}
                self._add_steps(step.fallback, loops)
            elif isinstance(step, Chain):
                for buffer in step.private:
                    if not _moves(buffer, step):
                        self.tile_slots[buffer.root] = self._slot(buffer.root)
                self._add_steps(step.kernels, loops)
            elif isinstance(step, Loop):
                stop = None
                if step.stop is not None:
                    stop = self._operand(step.stop.buffer, step.stop.access.flat(), 0, loops)
                self.loops[step] = LoopForm(self._blank(step.count), stop, {})
                self._add_steps(step.body, [*loops, step])

    def _kernel(self, kernel: Kernel, loops: list[Loop]) -> KernelForm:
        flat = flatten(kernel)
        words = []
        for word in flat.words:
            if isinstance(word, Failure):
                self.failures.append(word)
                word = len(self.failures)  # its code
            words.append(word)

        rank = len(kernel.extents)
        operands = [self._operand(buffer, offset, rank, loops) for buffer, offset in flat.operands]
        disjoint = set(range(rank))
        for store in kernel.stores:
            if store.op is opcodes.SCATTER:
                disjoint &= store.access.own_axes()
        leading = 0
        while leading in disjoint:
            leading += 1
        extents = tuple(map(self._blank, kernel.extents))
        trips = None if kernel.trips is None else self._blank(kernel.trips)
        return KernelForm(flat.body, extents, operands, words, sorted(disjoint), leading, trips)

    def _region(self, view: View, loops: list[Loop]) -> RegionForm:
        at = self._operand(view.buffer, view.access.flat(), view.ndim, loops)
        return RegionForm(at, tuple(map(self._blank, view.shape)), view.dtype)

    def _operand(self, buffer: Buffer | None, offset: Affine, rank: int, loops: list[Loop]) -> OperandForm:
        root = None
        if buffer is not None:
            root = buffer.root
            self._add_shape(root)

        fixed = self._facts.find(offset.start)
        moving: Dim = 0
        if dim.is_dynamic(fixed):
            moving = fixed
            fixed = 0
        # Axis -1 is the counter of the outermost loop, -2 that of the next, and so on.
        steps = tuple([(loops[-axis - 1], self._blank(step)) for axis, step in offset.terms if axis < 0])

        slot = 0
        if root in self.tile_slots:
            slot = self.tile_slots[root]
        elif steps or moving != 0:
            slot = self._slot(_Motion(moving, steps), moving)
            for loop, step in steps:
                self.loops[loop].advances[slot] = step

        by_axis = dict(offset.terms)
        start = self._blank(fixed)
        return OperandForm(root, slot, start, tuple([self._blank(by_axis.get(axis, 0)) for axis in range(rank)]))

    def _add_lifetimes(self, steps: Sequence[Step], depth: int) -> None:
        """`depth` loops enclose the steps. Temporaries that were made outside the innermost outlive them all."""
        last: dict[Buffer, Step] = {}
        for step in steps:
            born: list[Buffer] = []
            self.lifetimes[step] = Lifetimes(born, [])
            parts = [step, *leaves(step.fallback)] if isinstance(step, Call) else [step]
            for root in [buffer.root for part in parts for buffer in (*part.reads, *part.writes)]:
                if root.kind == "temporary" and root.depth == depth:
                    if root not in last:
                        self._add_shape(root)
                        born.append(root)
                    last[root] = step
            if isinstance(step, Loop):
                self._add_lifetimes(step.body, step.depth)
        for root, step in last.items():
            self.lifetimes[step].dead.append(root)


def _moves(buffer: Buffer, chain: Chain) -> bool:
    """Whether the chain touches the buffer at an offset that needs a slot, which leaves none for its tiles."""
    for kernel in chain.kernels:
        for touch in kernel.loads_and_stores:
            if touch.access.buffer is buffer:
                offset = touch.access.flat()
                if dim.is_dynamic(offset.start) or any(axis < 0 for axis, _ in offset.terms):
                    return True
    return False
