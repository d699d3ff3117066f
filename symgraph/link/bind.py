"""The half of binding that is done for each new set of sizes: fill in a segment's forms, which gives a plan.

Any size here may be a formula: see kernel/formulas.py.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgraph import dim
from symgraph.config import config
from symgraph.device.base import Arrays
from symgraph.dtype import DType
from symgraph.errors import node_error
from symgraph.graph.basic import Apply
from symgraph.graph.shared import SharedVariable
from symgraph.kernel.algorithms.matmul import tiled_launch, tiled_operands
from symgraph.kernel.expr import identity
from symgraph.kernel.formulas import Sheet, larger, smaller, steady, typical
from symgraph.kernel.plan import (
    ARENA,
    FIRST_INPUT,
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
    continues,
    fill,
)
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call, Gemm, Routine
from symgraph.kernel.steps import Chain, Kernel, Loop, Step
from symgraph.kernel.view import Buffer, dense_strides
from symgraph.link.arena import Arena, Block
from symgraph.link.code import Code
from symgraph.link.forms import Forms, KernelForm, OperandForm
from symgraph.link.host_fallback import report_fallback
from symgraph.link.unroll import LoopLaunch, unroll

# Offsets and counters are int64, and must not overflow even for an empty array.
MOST_ELEMENTS = 2**60
MOST_POINTS = 2**62
OFTEN = 4  # runs of a loop, which repay preparing a matrix for all of them
LONG_ROW = 8192  # points; a chain with more in a row takes further axes into its rows, if it can


class Planner:
    """Stands between a segment's `Code`, which serves any sizes, and its `Plan`s, which each serve one set.

    `evaluate(arrays)` makes the checks on sizes. It returns the sizes to `bind`, the slots to pass to the plan, and
    the values of the `atoms`, on which the others are only arithmetic.
    """

    def __init__(self, code: Code) -> None:
        self.code = code
        self.forms = forms = Forms(code)
        self.on_host_fallback = config.gpuarray.on_host_fallback
        self.constants = [buffer.data for buffer in forms.constants if buffer.data is not None]
        given = enumerate(zip(code.segment.inputs, code.inputs, strict=True))
        self._shared = [k for k, (x, buffer) in given if isinstance(x, SharedVariable) and buffer in forms.shapes]
        checks = list(code.facts.checks.values())
        evaluated = [*forms.dims, *forms.slot_starts, *(check.holds for check in checks)]
        self.atoms = dim.atoms(evaluated)
        self.evaluate = dim.evaluator([forms.dims, forms.slot_starts, self.atoms], checks)
        self.dynamic = any(map(dim.is_dynamic, evaluated))  # the inputs' values matter, and not only their layouts

    def check_shared(self, arrays: Arrays) -> None:
        """Raise if a borrowed value was given another rank or dtype in place. No filter sees that happen."""
        for k in self._shared:
            variable, buffer, array = self.code.segment.inputs[k], self.code.inputs[k], arrays[k]
            if array.ndim != len(buffer.shape) or array.dtype != buffer.dtype:
                found = f"{array.dtype} of shape {array.shape}"
                raise TypeError(f"Shared variable {variable} is {variable.type}, but its array was changed to {found}.")

    def bind(self, sizes: Sequence[int], sheet: Sheet | None = None) -> Plan:
        """The plan for one value of each of `forms.dims`. Some may be formulas of the `sheet`."""
        return _Binding(self, sizes, sheet).plan()


def _leading_axes_joined(launch: Launch) -> Launch | None:
    """The launch with axes 0 and 1 as one. None if some operand does not move evenly through them."""
    outer, inner, *others = launch.extents
    between, within = ([operand.strides[axis] for operand in launch.operands] for axis in (0, 1))
    if outer != 1 and not continues(between, inner, within):
        return None
    operands = [operand._replace(strides=operand.strides[1:]) for operand in launch.operands]
    return launch._replace(extents=(outer * inner, *others), operands=operands)


def _all_joined(launches: Sequence[Launch]) -> list[Launch]:
    """Empty unless the leading axes of every one can be joined."""
    joined = [launch for launch in map(_leading_axes_joined, launches) if launch is not None]
    return joined if len(joined) == len(launches) else []


class _Binding:
    """The making of one plan. It walks the steps in running order, and gives each temporary room as it is born.

    A kernel becomes a `Launch`, a chain `Rows`, a library call an `Invocation`, and a loop a `Repeat`.
    """

    def __init__(self, planner: Planner, sizes: Sequence[int], sheet: Sheet | None) -> None:
        self.code = planner.code
        self.forms = planner.forms
        self.constants = planner.constants
        self.on_host_fallback = planner.on_host_fallback
        self.sizes = sizes
        self.can_fail = bool(self.forms.failures)
        device = self.code.device
        self.most_bytes = device.largest_allocation or device.memory  # in one array
        self.arena = Arena(sheet, device.largest_allocation)
        self.blocks: dict[Buffer, Block] = {}  # where each temporary is in the arena
        self.innermost: Loop | None = None  # the loop around the steps that are being bound

    def plan(self) -> Plan:
        code = self.code
        forms = self.forms
        inputs: list[Port | None] = []
        for variable, buffer in zip(code.segment.inputs, code.inputs, strict=True):
            on_host = variable.type.device is None
            inputs.append(Port(self.shape(buffer), buffer.dtype, on_host) if buffer in forms.shapes else None)

        outputs = []
        for variable, buffer in zip(code.segment.outputs, code.outputs, strict=True):
            shape = self.shape(buffer)
            self.checked_bytes(buffer, shape)
            on_host = variable.type.device is None
            reuses = forms.bases[code.overwrites[buffer]] - FIRST_INPUT if buffer in code.overwrites else None
            outputs.append(Port(shape, buffer.dtype, on_host, reuses))

        saves = self.commands(code.undo.saves)
        commands = self.commands([step for step in code.steps if not step.commits])
        first_commit = len(commands) if code.overwrites else None
        commands += self.commands([step for step in code.steps if step.commits])
        restores = self.commands(code.undo.restores)
        return Plan(
            commands=commands,
            arena=self.arena.finish(),
            inputs=inputs,
            constants=self.constants,
            outputs=outputs,
            slots=forms.slots,
            given_slots=len(forms.slot_starts),
            failures=forms.failures,
            first_commit=first_commit,
            saves=saves,
            restores=restores,
            sheet=self.arena.sheet,
            annexes=self.arena.finish_annexes(),
        )

    # Memory

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple([self.sizes[k] for k in self.forms.shapes[buffer]])

    def checked_bytes(self, buffer: Buffer, shape: Sequence[int]) -> int:
        """The bytes of `shape`, which is all or a part of the buffer. MemoryError if the device cannot hold them."""
        size = math.prod(shape) * buffer.dtype.size
        if size > self.most_bytes or math.prod([larger(n, 1) for n in shape]) >= MOST_ELEMENTS:
            message = f"a {buffer.dtype} array of shape {self.shape(buffer)} is too large for {self.code.device}."
            raise node_error(MemoryError, buffer.node, message)
        return size

    def take(self, size: int) -> Block:
        """Room for a temporary that the device can hold, and for it to grow if its size moves."""
        room = steady(size)
        return self.arena.take(room if room is size else smaller(room, self.most_bytes))

    def base(self, block: Block) -> int:
        if block.bank == 0:
            return ARENA
        return len(self.code.inputs) + len(self.constants) + len(self.code.outputs) + block.bank

    def operand(self, form: OperandForm) -> Operand:
        root = form.root
        sizes = self.sizes
        offset = sizes[form.offset]
        if root is None:
            base = NO_MEMORY
        elif root.kind == "temporary":
            base = self.base(self.blocks[root])
            offset = offset + self.blocks[root].start // root.dtype.size
        else:
            base = self.forms.bases[root]
        return Operand(base, form.slot, offset, tuple([sizes[k] for k in form.strides]))

    # Steps

    def commands(self, steps: Sequence[Step]) -> list[Command]:
        commands: list[Command] = []
        for step in steps:
            # The steps of a fallback have no lifetimes: their temporaries live as long as the call.
            born, dead = self.forms.lifetimes.get(step, ((), ()))
            tiling, row_axes = self.tiling(step) if isinstance(step, Chain) else (None, 1)
            for buffer in born:
                shape = self.shape(buffer)
                if tiling and buffer in self.forms.tile_slots:  # it holds one tile for each chunk
                    chunks = -(-math.prod(shape[:row_axes]) // tiling.step)
                    shape = (tiling.rows * chunks, *shape[row_axes:])
                self.blocks[buffer] = self.take(self.checked_bytes(buffer, shape))

            if isinstance(step, Kernel):
                commands += self.kernel(step)
            elif isinstance(step, Chain):
                commands += self.chain(step, tiling, row_axes)
            elif isinstance(step, Call):
                commands += self.call(step)
            else:
                assert isinstance(step, Loop)
                commands += self.loop(step)

            for buffer in dead:
                self.arena.free(self.blocks[buffer])
        return commands

    def kernel(self, kernel: Kernel) -> list[Launch]:
        form = self.forms.kernels[kernel]
        extents = tuple([self.sizes[k] for k in form.extents])
        operands = list(map(self.operand, form.operands))
        if math.prod(extents) >= MOST_POINTS:
            raise node_error(MemoryError, kernel.nodes[-1], f"an array of shape {extents} is too large.")
        if 0 in extents:
            return self.empty_reductions(kernel, form, operands)
        launch = Launch(
            form.body,
            extents,
            operands,
            form.words,
            kernel.nodes,
            guarded=kernel.commits and self.can_fail,
            disjoint_axes=form.disjoint_axes,
            leading_disjoint=form.leading_disjoint,
            ordered=form.body.scatters and self.code.target.deterministic,
        )
        if form.trips is not None:
            launch = launch._replace(trips=self.sizes[form.trips])
        return [launch]

    def empty_reductions(self, kernel: Kernel, form: KernelForm, operands: Sequence[Operand]) -> list[Launch]:
        """A kernel with no points does nothing, but a reduction over nothing still has a result."""
        fills = []
        for k, reduction in form.body.reductions.items():
            root = form.operands[k].root
            assert root is not None
            if size := math.prod(self.shape(root)):
                whole = Region(operands[k]._replace(strides=(1,)), (size,), reduction.dtype)
                fills.append(fill(whole, identity(form.body.combine(k), reduction.dtype), kernel.nodes))
        return fills

    def tiling(self, chain: Chain) -> tuple[Tiling | None, int]:
        """Ask the device. Its answer decides how much room the buffers get, so it sees only extents and strides.

        The number is that of the leading axes that together count the rows.
        """
        sizes = self.sizes
        outlines = []
        for kernel in chain.kernels:
            form = self.forms.kernels[kernel]
            extents = tuple([sizes[k] for k in form.extents])
            if 0 not in extents:
                operands = [Operand(ARENA, 0, 0, tuple([sizes[k] for k in each.strides])) for each in form.operands]
                outlines.append(Launch(form.body, extents, operands, ()))
            elif form.body.reductions:  # it becomes a fill, which has other rows
                return None, 1
        if not outlines:
            return None, 1
        row_axes = 1
        while self.code.target.private_cache and row_axes < chain.row_axes:
            is_long = any(typical(math.prod(outline.extents[1:])) > LONG_ROW for outline in outlines)
            if not (is_long and (joined := _all_joined(outlines))):
                break
            outlines = joined
            row_axes += 1
        return self.code.device.tiling(outlines[0].extents[0], outlines), row_axes

    def chain(self, chain: Chain, tiling: Tiling | None, row_axes: int) -> Sequence[Command]:
        launches = [launch for kernel in chain.kernels for launch in self.kernel(kernel)]
        if tiling is None:
            return launches
        for _ in range(1, row_axes):
            launches = _all_joined(launches)
        private = []
        for buffer in chain.private:
            if buffer in self.forms.tile_slots:
                row_size = math.prod(self.shape(buffer)[row_axes:])
                private.append((self.forms.tile_slots[buffer], row_size))
        return [Rows(launches[0].extents[0], tiling, launches, private, chain.nodes)]

    def routine(self, call: Call) -> Routine[Region]:
        regions = {
            name: Region(self.operand(form.at), tuple([self.sizes[k] for k in form.shape]), form.dtype)
            for name, form in self.forms.calls[call].items()
        }
        return call.routine.with_operands(regions)

    def planning(self, call: Call, blocks: list[Block]) -> Planning:
        """The room that it lends is noted in `blocks`."""

        def room(shape: Sequence[int], dtype: DType) -> Region:
            size = math.prod(shape) * dtype.size
            if size > self.most_bytes:
                raise node_error(MemoryError, call.nodes[-1], f"its workspace is too large for {self.code.device}.")
            block = self.take(size)
            blocks.append(block)
            at = Operand(self.base(block), 0, block.start // dtype.size, dense_strides(shape))
            return Region(at, tuple(shape), dtype)

        return Planning(self.code.target, room, lambda: self.commands(call.fallback), call.nodes)

    def call(self, call: Call) -> list[Command]:
        routine = self.routine(call)
        if all(0 in region.shape for region in routine.written()):
            return []
        target = self.code.target
        if target.borrows(type(routine), routine.written()[0].dtype) and isinstance(node := call.nodes[-1], Apply):
            report_fallback(self.on_host_fallback, node, node.inputs, f"{target} has no {routine.name} for these sizes")
        blocks: list[Block] = []
        planning = self.planning(call, blocks)
        if isinstance(routine, Planned):
            commands = routine.commands(planning)
            for block in blocks:
                self.arena.free(block)
            return commands
        if isinstance(routine, Gemm) and not call.fallback:
            routine.y_is_steady = self.is_steady(self.forms.calls[call]["y"].at)
            return [Invocation(routine, lambda: [tiled_launch(planning, routine)], call.nodes)]
        return [Invocation(routine, planning.fallback, call.nodes)]

    def is_steady(self, operand: OperandForm) -> bool:
        """Whether the innermost loop runs often, and neither writes the operand nor moves it."""
        loop = self.innermost
        if loop is None or loop.parallel or operand.root is None:
            return False
        form = self.forms.loops[loop]
        if typical(self.sizes[form.times]) < OFTEN or operand.slot in form.advances:
            return False
        return operand.root.depth < loop.depth and all(buffer.root is not operand.root for buffer in loop.writes)

    def loop(self, loop: Loop) -> list[Command]:
        form = self.forms.loops[loop]
        times = self.sizes[form.times]
        if times <= 0:
            return []
        outer = self.innermost
        self.innermost = loop
        body = self.commands(loop.body)
        self.innermost = outer
        if times == 1 and form.stop is None:
            return body

        advances = [(slot, self.sizes[k]) for slot, k in form.advances.items()]
        stop = None if form.stop is None else self.operand(form.stop)
        self.can_fail |= stop is not None  # a GPU that runs such a loop by itself reports Ctrl-C as a failure
        repeat = Repeat(times, body, advances, stop, loop.nodes, parallel=loop.parallel)
        if loop.parallel or not (launches := self.only_launches(loop.body)):
            return [repeat]
        stop_root = None if form.stop is None else form.stop.root
        return unroll(repeat, launches, stop_root, loop.depth, self.code.target) or [repeat]

    def only_launches(self, steps: Sequence[Step]) -> list[LoopLaunch]:
        """The steps as one launch for each kernel, with fallbacks for library calls. Empty if they cannot be."""
        found: list[LoopLaunch] = []
        for step in steps:
            inner = []
            if isinstance(step, Kernel):
                form = self.forms.kernels[step]
                roots = [operand.root for operand in form.operands]
                inner = [LoopLaunch(launch, roots) for launch in self.kernel(step) if launch.body is form.body]
            elif isinstance(step, Chain):
                inner = self.only_launches(step.kernels)
            elif isinstance(step, Call):
                inner = self.only_launches(step.fallback) if step.fallback else self.product_in_loop(step)
            if not inner:
                return []
            found += inner
        return found

    def product_in_loop(self, call: Call) -> list[LoopLaunch]:
        """A product as one launch. Empty for any other call."""
        routine = self.routine(call)
        if not isinstance(routine, Gemm) or 0 in routine.out.shape:
            return []
        planning = self.planning(call, [])
        forms = self.forms.calls[call]
        roots = [None if name is None else forms[name].at.root for name in tiled_operands(planning, routine)]
        return [LoopLaunch(tiled_launch(planning, routine), roots)]
