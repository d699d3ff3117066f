"""Routines that a GPU borrows from the CPU, for sizes that its own kernels would be slow on.

Sizes are not known when a node is placed. So an op whose kernels suit only small matrices goes to the GPU all the
same, and if its matrices turn out to be large, their routine's operands make a trip to the host.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.device.binders import REAL
from symgraph.device.cpu.device import CPU
from symgraph.kernel.decompositions import DECOMPOSITIONS
from symgraph.kernel.plan import ARENA, Invocation, Operand, Plan, Port, Region
from symgraph.kernel.routines import Getrf, Getrs, Potrf, Routine, Trsm
from symgraph.kernel.view import dense_strides

BORROWED = frozenset(
    (routine.name, dtype) for routine in (*DECOMPOSITIONS, Getrf, Getrs, Potrf, Trsm) for dtype in REAL
)


def is_borrowed(routine: Routine[Region]) -> bool:
    return (routine.name, routine.written()[0].dtype) in BORROWED


class OnHost:
    """A routine as the CPU runs it, in place on a dense NumPy array for each of its operands."""

    def __init__(self, call: Invocation[Routine[Region]]) -> None:
        operands = call.routine.operands()
        regions = {
            name: region._replace(at=Operand(base, slot=0, offset=0, strides=dense_strides(region.shape)))
            for base, (name, region) in enumerate(operands.items(), ARENA + 1)
        }
        ports: list[Port | None] = [Port(region.shape, region.dtype, on_host=True) for region in operands.values()]
        command = call._replace(routine=call.routine.with_operands(regions))
        plan = Plan([command], arena=0, inputs=ports, constants=[], outputs=[], slots=0, given_slots=0, failures=[])
        self._run = CPU.prepare(plan)

    def __call__(self, arrays: Sequence[np.ndarray]) -> None:
        self._run(arrays, ())
