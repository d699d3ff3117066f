"""Hand regions to a library, which takes fixed addresses and only some layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph.config import config
from symgraph.device.cuda.api import cu
from symgraph.device.cuda.replay import Replay, Uncaptured
from symgraph.device.gpu.queue import Action, CallState
from symgraph.errors import DeviceError
from symgraph.kernel import plan
from symgraph.kernel.plan import Invocation, Region
from symgraph.kernel.routines import Routine

Argument: TypeAlias = Region | np.ndarray | int  # of a library's function; an array is a number in the host's memory


class Staging:
    """Copies a region through the arena if its slot moves on the device, or if the caller finds it not `usable`."""

    def __init__(self, queue: Replay, call: Invocation[Routine[Region]]) -> None:
        self.queue = queue
        self.call = call
        self.before: list[Action] = []
        self.after: list[Action] = []

    def read(self, region: Region, usable: bool = True) -> Region:
        """What the library is to read in place of `region`."""
        if usable and region.at.slot not in self.queue.moving:
            return region
        dense = self.queue.scratch.dense(region.shape, region.dtype)
        self.before += self.queue.launch(plan.copy(region, dense, self.call.nodes))
        return dense

    def write(self, region: Region, usable: bool = True, read: bool = True) -> Region:
        """What the library is to write in place of `region`. With `read`, it starts with the same contents."""
        if usable and region.at.slot not in self.queue.moving:
            return region
        dense = self.read(region, usable=False) if read else self.queue.scratch.dense(region.shape, region.dtype)
        self.after += self.queue.launch(plan.copy(dense, region, self.call.nodes))
        return dense

    def values(self, state: CallState, arguments: Sequence[Argument]) -> list[int]:
        """The arguments, with an address in place of each region and array."""
        values = []
        for argument in arguments:
            if isinstance(argument, Region):
                values.append(self.queue.address(state, argument))
            elif isinstance(argument, np.ndarray):
                values.append(argument.ctypes.data)
            else:
                values.append(int(argument))
        return values

    def around(self, action: Action, capturable: bool = True) -> list[Action]:
        """`action` between the copies that it needs, and with its errors blamed on the routine's node."""
        context = self.queue.context
        name = self.call.routine.name
        nodes = self.call.nodes

        def checked(state: CallState) -> None:
            try:
                action(state)
                if config.gpuarray.sync and context.stream == context.compute_stream:
                    cu.StreamSynchronize(context.stream)
            except Exception as error:
                from_nvidia = type(error).__module__.startswith(("nvmath", "cuda"))
                if from_nvidia or isinstance(error, DeviceError):
                    raise context.failure(name, nodes, error) from None
                raise

        return [*self.before, checked if capturable else Uncaptured(checked), *self.after]
