"""Hand dense regions to a library that loads vectors, and so needs more alignment than a view of an array has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from symgraph.device.cuda.api import cu
from symgraph.device.cuda.staging import Staging
from symgraph.device.gpu.queue import CallState
from symgraph.dtype import UINT8
from symgraph.kernel.plan import FIRST_INPUT, Region
from symgraph.kernel.view import dense_strides

VECTOR_BYTES = 16
ALLOCATION_BYTES = 256  # the alignment of the driver's allocations, which libraries expect of a workspace

Address: TypeAlias = Callable[[CallState], int]  # it may queue a copy, so is asked just before the library's call


def is_dense(region: Region) -> bool:
    """Whether its elements lie in C order, with no gaps."""
    axes = zip(region.shape, region.strides, dense_strides(region.shape), strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in axes)


class AlignedStaging(Staging):
    """Gives the addresses of regions in C order that start at a multiple of VECTOR_BYTES."""

    def is_aligned(self, region: Region) -> bool:
        """Whether it is so in every call. An input that is on the device may start anywhere."""
        plan = self.queue.plan
        first_output = FIRST_INPUT + len(plan.inputs) + len(plan.constants)
        given = [base for base, port in enumerate(plan.inputs, FIRST_INPUT) if port and not port.on_host]
        given += [base for base, port in enumerate(plan.outputs, first_output) if port.reuses is not None]
        at = region.at
        return at.base not in given and at.slot == 0 and at.offset * region.dtype.size % VECTOR_BYTES == 0

    def source(self, region: Region) -> Address:
        """What the library is to read. A region that may be aligned is copied only in the calls in which it is not."""
        queue = self.queue
        dense = self.read(region, is_dense(region))
        if self.is_aligned(dense):
            return lambda state: queue.address(state, dense)
        spare = queue.scratch.dense(dense.shape, dense.dtype)

        def address(state: CallState) -> int:
            own = queue.address(state, dense)
            if own % VECTOR_BYTES == 0:
                return own
            copy = queue.address(state, spare)
            cu.MemcpyDtoDAsync(copy, own, int(math.prod(dense.shape)) * dense.dtype.size, queue.context.stream)
            return copy

        return address

    def is_usable(self, region: Region) -> bool:
        """Whether the library can write it where it lies."""
        return is_dense(region) and self.is_aligned(region)

    def workspace(self, size: int) -> Address:
        """Room for `size` bytes in the arena."""
        room = self.queue.scratch.dense([size + ALLOCATION_BYTES], UINT8)
        return lambda state: -(-self.queue.address(state, room) // ALLOCATION_BYTES) * ALLOCATION_BYTES
