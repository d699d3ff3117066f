"""Turn shape-free code into a plan for one set of sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph import dim
from symgraph.dim import Dim
from symgraph.errors import node_error
from symgraph.kernel import plan
from symgraph.kernel.body import Body, flatten
from symgraph.kernel.expr import ITEMSIZE, Affine, identity
from symgraph.kernel.plan import (
    ARENA,
    NO_MEMORY,
    Command,
    Invocation,
    Launch,
    Operand,
    Plan,
    Port,
    Region,
    Repeat,
    Rows,
    Tiling,
)
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Chain, Failure, Kernel, Loop, Step, leaves
from symgraph.kernel.view import Buffer
from symgraph.link.arena import Arena
from symgraph.link.code import Code
from symgraph.link.unroll import LoopLaunch, unroll


class Place(NamedTuple):
    """An operand before its sizes are known. Each int is a position among the sizes that a bind is given."""

    root: Buffer | None
    slot: int
    offset: int
    strides: tuple[int, ...]


class Form(NamedTuple):
    """A kernel, likewise."""

    body: Body
    extents: tuple[int, ...]
    places: list[Place]
    words: list[int]
    leading_disjoint: int
    disjoint_axes: list[int]


class Binder:
    """Gathers the Dims that a plan needs: `sizes`, which are its cache key, and `offsets`, which go into slots."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.failures: list[Failure] = []
        self._sizes: dict[Dim, int] = {}
        self.slots: dict[Any, int] = {}
        self.forms: dict[Step, Any] = {}
        self.shapes: dict[Buffer, tuple[int, ...]] = {}
        self.advances: dict[Loop, dict[int, int]] = {}
        self.row_slots: dict[Buffer, int] = {}
        self._offsets: list[Dim] = []  # what each slot starts a call with
        self._describe(code.steps, [])
        for buffer in (*code.outputs, *code.overwrites.values()):  # even one that no step reads
            self._shape(buffer)
        self.bases = {buffer: k for k, buffer in enumerate(code.inputs, 1)}
        self.constants = [buffer for buffer in self.shapes if buffer.kind == "constant"]
        self.bases |= {b: k for k, b in enumerate([*self.constants, *code.outputs], 1 + len(code.inputs))}
        self.lifetimes = self._lifetimes(code.steps, 0)
        while self._offsets and self._offsets[-1] == 0:
            self._offsets.pop()
        checks = list(code.facts.checks.values())
        self.dims = list(self._sizes)
        self.evaluate = dim.evaluator([self.dims, self._offsets], checks)
        self.given_slots = len(self._offsets)
        self.dynamic = any(map(dim.is_dynamic, [*self._sizes, *self._offsets, *(check.holds for check in checks)]))

    def _size(self, size: Dim) -> int:
        return self._sizes.setdefault(self.code.facts.find(size), len(self._sizes))

    def _shape(self, buffer: Buffer) -> None:
        if buffer not in self.shapes:
            self.shapes[buffer] = tuple(map(self._size, buffer.shape))

    def _place(self, buffer: Buffer | None, flat: Affine, rank: int, loops: list[Loop]) -> Place:
        root = None if buffer is None else buffer.root
        if root is not None:
            self._shape(root)
        steps, start, slot = dict(flat.terms), self.code.facts.find(flat.start), 0
        counters = tuple((loops[-axis - 1], self._size(step)) for axis, step in flat.terms if axis < 0)
        moving, start = (start, 0) if dim.is_dynamic(start) else (0, start)
        if root in self.row_slots:
            slot = self.row_slots[root]
        elif counters or moving != 0:
            slot = self._slot((moving, counters), moving)
            for loop, step in counters:
                self.advances[loop][slot] = step
        return Place(root, slot, self._size(start), tuple([self._size(steps.get(axis, 0)) for axis in range(rank)]))

    def _slot(self, key: Any, start: Dim = 0) -> int:
        if key not in self.slots:
            self._offsets.append(start)
            self.slots[key] = len(self._offsets)
        return self.slots[key]

    def _describe(self, steps: Sequence[Step], loops: list[Loop]) -> None:
        for step in steps:
            if isinstance(step, Kernel):
                self.forms[step] = self._form(step, loops)
            elif isinstance(step, Call):
                self.forms[step] = {
                    name: (
                        self._place(view.buffer, view.access.flat(), view.ndim, loops),
                        [*map(self._size, view.shape)],
                    )
                    for name, view in step.views.items()
                }
                self._describe(step.fallback, loops)
            elif isinstance(step, Chain):
                self.row_slots |= {b.root: self._slot(b.root) for b in step.private if self._is_still(step, b)}
                self._describe(step.kernels, loops)
            elif isinstance(step, Loop):
                self.advances[step] = {}
                stop = step.stop and self._place(step.stop.buffer, step.stop.access.flat(), 0, loops)
                self.forms[step] = self._size(step.count), stop
                self._describe(step.body, [*loops, step])

    @staticmethod
    def _is_still(chain: Chain, buffer: Buffer) -> bool:
        """Whether no access to the buffer needs its slot for something else."""
        flats = [a.flat() for kernel in chain.kernels for a, _ in kernel.touches() if a.buffer is buffer]
        return not any(dim.is_dynamic(flat.start) or flat.terms[0][0] < 0 for flat in flats)

    def _form(self, kernel: Kernel, loops: list[Loop]) -> Form:
        body, operands, words = flatten(kernel)
        for position, word in enumerate(words):
            if isinstance(word, Failure):
                self.failures.append(word)
                words[position] = len(self.failures)
        rank = len(kernel.extents)
        places = [self._place(buffer, flat, rank, loops) for buffer, flat in operands]
        own = [store.attr.access.own_axes() for store in kernel.stores if store.op == "scatter"]
        free = [axis for axis in range(rank) if all(axis in axes for axes in own)]
        leading = next((axis for axis in range(rank) if axis not in free), rank)
        return Form(body, tuple(map(self._size, kernel.extents)), places, words, leading, free)

    def _lifetimes(self, steps: Sequence[Step], depth: int) -> dict[Step, tuple[list[Buffer], list[Buffer]]]:
        """The temporaries that each step is the first, and the last, to touch."""
        lifetimes: dict[Step, tuple[list[Buffer], list[Buffer]]] = {step: ([], []) for step in steps}
        last: dict[Buffer, Step] = {}
        for step in steps:
            inner = leaves(step.fallback) if isinstance(step, Call) else []
            for buffer in (b.root for part in (step, *inner) for b in (*part.reads, *part.writes)):
                if buffer.kind == "temporary" and buffer.depth == depth:
                    self._shape(buffer)
                    if buffer not in last:
                        lifetimes[step][0].append(buffer)
                    last[buffer] = step
            if isinstance(step, Loop):
                lifetimes |= self._lifetimes(step.body, step.depth)
        for buffer, step in last.items():
            lifetimes[step][1].append(buffer)
        return lifetimes

    def bind(self, sizes: Sequence[int]) -> Plan:
        return Binding(self, sizes).plan()


class Binding:
    def __init__(self, binder: Binder, sizes: Sequence[int]) -> None:
        self.binder, self.code, self.sizes = binder, binder.code, sizes
        self.arena = Arena()
        self.blocks: dict[Buffer, tuple[int, int]] = {}

    def plan(self) -> Plan:
        binder, code, segment = self.binder, self.code, self.code.segment
        inputs = [
            Port(self.shape(buffer), buffer.dtype, variable.type.device is None) if buffer in binder.shapes else None
            for variable, buffer in zip(segment.inputs, code.inputs, strict=True)
        ]
        outputs = []
        for variable, buffer in zip(segment.outputs, code.outputs, strict=True):
            self.bytes(buffer, self.shape(buffer))
            reuses = binder.bases[code.overwrites[buffer]] - 1 if buffer in code.overwrites else None
            outputs.append(Port(self.shape(buffer), buffer.dtype, variable.type.device is None, reuses))
        commands = self.commands([step for step in code.steps if not step.commits])
        first_commit, constants = len(commands) if code.overwrites else None, [b.data for b in binder.constants]
        commands += self.commands([step for step in code.steps if step.commits])
        slots = len(binder.slots), binder.given_slots
        return Plan(commands, self.arena.size, inputs, constants, outputs, *slots, binder.failures, first_commit)

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple([self.sizes[k] for k in self.binder.shapes[buffer]])

    def bytes(self, buffer: Buffer, shape: Sequence[int]) -> int:
        size = math.prod(shape) * ITEMSIZE[buffer.dtype]
        if size > self.code.device.memory or math.prod(n or 1 for n in shape) >= 2**60:
            message = f"a {buffer.dtype} array of shape {self.shape(buffer)} is too large for {self.code.device}."
            raise node_error(MemoryError, buffer.node, message)
        return size

    def operand(self, place: Place) -> Operand:
        root, sizes = place.root, self.sizes
        offset, strides = sizes[place.offset], tuple([sizes[k] for k in place.strides])
        if root is not None and root.kind == "temporary":
            return Operand(ARENA, place.slot, offset + self.blocks[root][0] // ITEMSIZE[root.dtype], strides)
        return Operand(NO_MEMORY if root is None else self.binder.bases[root], place.slot, offset, strides)

    def commands(self, steps: Sequence[Step]) -> list[Command]:
        commands: list[Command] = []
        for step in steps:
            born, dead = self.binder.lifetimes.get(step, ((), ()))
            tiling = self.tiling(step) if isinstance(step, Chain) else None
            for buffer in born:
                shape = self.shape(buffer)
                if tiling and buffer in self.binder.row_slots:
                    shape = (tiling.rows * -(-shape[0] // tiling.step), *shape[1:])
                self.blocks[buffer] = self.arena.take(self.bytes(buffer, shape))
            commands += self.command(step, tiling)
            for buffer in dead:
                self.arena.free(self.blocks[buffer])
        return commands

    def tiling(self, chain: Chain) -> Tiling | None:
        outlines = []
        for form in map(self.binder.forms.__getitem__, chain.kernels):
            operands = [Operand(ARENA, 0, 0, tuple([self.sizes[k] for k in p.strides])) for p in form.places]
            outlines.append(Launch(form.body, tuple([self.sizes[k] for k in form.extents]), operands, ()))
        empty = any(0 in launch.extents for launch in outlines)
        return None if empty else self.code.device.tiling(outlines[0].extents[0], outlines)

    def command(self, step: Step, tiling: Tiling | None) -> Sequence[Command]:
        binder, sizes = self.binder, self.sizes
        if isinstance(step, Kernel):
            return self.launches(step)
        if isinstance(step, Chain):
            launches = [launch for kernel in step.kernels for launch in self.launches(kernel)]
            if tiling is None:
                return launches
            private = [
                (binder.row_slots[b], math.prod(self.shape(b)[1:])) for b in step.private if b in binder.row_slots
            ]
            return [Rows(launches[0].extents[0], tiling, launches, private, step.nodes)]
        if isinstance(step, Call):
            regions = {
                name: Region(self.operand(place), tuple([sizes[k] for k in shape]), step.views[name].dtype)
                for name, (place, shape) in binder.forms[step].items()
            }
            routine = step.routine.with_operands(regions)
            if all(0 in region.shape for region in routine.written()):
                return []
            return [Invocation(routine, lambda: self.commands(step.fallback), step.nodes)]
        assert isinstance(step, Loop)
        count, stop = binder.forms[step]
        advances = [(slot, sizes[k]) for slot, k in binder.advances[step].items()]
        if sizes[count] <= 0:
            return []
        loop = Repeat(sizes[count], self.commands(step.body), advances, stop and self.operand(stop), step.nodes)
        if loop.times == 1 and stop is None:
            return loop.body
        if step.parallel:
            return [loop._replace(parallel=True)]
        placed = self.placed(step.body)
        return (placed and unroll(loop, placed, stop and stop.root, step.depth, self.code.target.launch_cost)) or [loop]

    def placed(self, steps: Sequence[Step]) -> list[LoopLaunch] | None:
        """The steps as one launch for each kernel, with no library calls; None if they cannot be."""
        found: list[LoopLaunch] = []
        inner: list[LoopLaunch] | None
        for step in steps:
            if isinstance(step, Kernel):
                form, launches = self.binder.forms[step], self.launches(step)
                inner = [
                    LoopLaunch(x, [place.root for place in form.places]) for x in launches if x.body is form.body
                ] or None
            else:
                inner = self.placed(step.kernels if isinstance(step, Chain) else getattr(step, "fallback", []))
            if not inner:
                return None
            found += inner
        return found

    def launches(self, kernel: Kernel) -> list[Launch]:
        form: Form = self.binder.forms[kernel]
        extents, operands = tuple([self.sizes[k] for k in form.extents]), list(map(self.operand, form.places))
        if math.prod(extents) >= 2**62:
            raise node_error(MemoryError, kernel.nodes[-1], f"an array of shape {extents} is too large.")
        if 0 not in extents:
            guarded = kernel.commits and bool(self.binder.failures)
            ordered = form.body.scatters and self.code.target.deterministic
            return [
                Launch(
                    form.body,
                    extents,
                    operands,
                    form.words,
                    kernel.nodes,
                    guarded=guarded,
                    leading_disjoint=form.leading_disjoint,
                    disjoint_axes=form.disjoint_axes,
                    ordered=ordered,
                )
            ]
        fills = []  # a reduction over nothing still has a result
        for k, instr in form.body.reductions.items():
            root = form.places[k].root
            assert root is not None and instr.combine is not None
            if size := math.prod(self.shape(root)):
                whole = Region(operands[k]._replace(strides=(1,)), (size,), instr.dtype)
                fills.append(plan.fill(whole, identity(instr.combine, instr.dtype), kernel.nodes))
        return fills
