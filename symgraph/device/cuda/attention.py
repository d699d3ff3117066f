"""Launch attention's sweeps on tensor cores. sweep_template.py has the kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgraph.device.binders import Binders
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.sweep_template import STEP, Extra, Sweep
from symgraph.device.gpu.queue import Action
from symgraph.device.gpu.schedule import GridLaunch
from symgraph.device.gpu.template import STRIDED
from symgraph.dtype import FLOAT32
from symgraph.kernel.algorithms.tensor_sweep import MOST_DEPTH, ROWS, TensorSweep
from symgraph.kernel.formulas import smaller, typical
from symgraph.kernel.plan import Invocation, Launch, Region

MOST_GROUPS = 2**16


def _padded(matrices: Region) -> int:
    """Their width, in whole steps of the instruction."""
    return int((matrices.shape[-1] + STEP - 1) // STEP) * STEP


def _stride_class(stride: int) -> int:
    return int(stride) if typical(stride) in (0, 1) else STRIDED


def _grid(call: Invocation[TensorSweep[Region]], sums: Sequence[int]) -> GridLaunch:
    """The launch for some of the sums, with only the operands that those need."""
    routine = call.routine
    formulas = tuple([routine.formulas[s] for s in sums])
    read = {k for formula in formulas for k in formula.dtypes}
    pairs = [p for p in range(len(routine.lefts)) if p in read]
    extras = {k: x for k, x in enumerate(routine.extras, len(routine.lefts)) if k in read}
    walked = sorted({*[routine.rights[p] for p in pairs], *[routine.matrices[s] for s in sums]})
    results = routine.results if routine.softmax else [routine.results[s] for s in sums]
    *batch, rows, _ = results[0].shape
    sweep = Sweep(
        half=routine.lefts[0].dtype,
        batch_axes=len(batch),
        widths=tuple([_padded(routine.walked[w]) for w in walked]),
        pairs=tuple([(p, walked.index(routine.rights[p])) for p in pairs]),
        matrices=tuple([walked.index(routine.matrices[s]) for s in sums]),
        extras=tuple([Extra(k, x.dtype, *map(_stride_class, x.strides[-2:])) for k, x in extras.items()]),
        has_reach=bool(routine.reach),
        softmax=routine.softmax,
    )

    regions = [routine.lefts[p] for p in pairs] + [routine.walked[w] for w in walked]
    regions += [*extras.values(), *routine.reach, *results]
    words = [rows, routine.walked[0].shape[-2], *batch]
    slots = []
    for region in regions:
        slots.append(len(words))
        words += [region.at.slot, region.at.offset, region.shape[-1], *region.strides]
    groups = smaller(math.prod(batch) * ((rows + ROWS - 1) // ROWS), MOST_GROUPS)
    launch = Launch(formulas[0], (*batch, rows), [], [], call.nodes)
    return GridLaunch((formulas, sweep), groups, [region.at.base for region in regions], words, slots, launch)


def tensor_sweep(queue: Replay, call: Invocation[TensorSweep[Region]]) -> list[Action]:
    """Sums share a launch as long as their totals fit the registers."""
    routine = call.routine
    launches: list[list[int]] = []
    room = 0
    for s, matrix in enumerate(routine.matrices):
        width = _padded(routine.walked[matrix])
        if width > room or len(launches[-1]) == 2:
            launches.append([])
            room = MOST_DEPTH
        launches[-1].append(s)
        room -= width
    return queue.actions_of([_grid(call, sums) for sums in launches])


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(TensorSweep, [FLOAT32], tensor_sweep)
