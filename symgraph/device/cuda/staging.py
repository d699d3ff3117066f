"""Hand tensors to a library, which takes fixed addresses and only some layouts."""

from __future__ import annotations

from typing import Any

from symgraph.config import config
from symgraph.device.cuda.api import cu
from symgraph.device.cuda.replay import Replay, Uncaptured
from symgraph.device.gpu.queue import Action, Bound
from symgraph.errors import DeviceError
from symgraph.kernel import plan
from symgraph.kernel.plan import Routine, Tensor


class Staging:
    """Copies a tensor through the arena if its slot moves on the device, or if the caller finds it not `usable`."""

    def __init__(self, queue: Replay, call: Routine) -> None:
        self.queue, self.call = queue, call
        self.before: list[Action] = []
        self.after: list[Action] = []

    def read(self, tensor: Tensor, usable: bool = True) -> Tensor:
        if usable and tensor.at.slot not in self.queue.moving:
            return tensor
        dense = self.queue.temporary(tensor.shape, tensor.dtype)
        self.before += self.queue.launch(plan.copy(tensor, dense, self.call.nodes))
        return dense

    def write(self, tensor: Tensor, usable: bool = True, read: bool = True) -> Tensor:
        if usable and tensor.at.slot not in self.queue.moving:
            return tensor
        dense = self.read(tensor, False) if read else self.queue.temporary(tensor.shape, tensor.dtype)
        self.after += self.queue.launch(plan.copy(dense, tensor, self.call.nodes))
        return dense

    def around(self, action: Action, capturable: bool = True) -> list[Any]:
        """`action` between the copies that it needs, and with its errors blamed on the routine's node."""
        context, name, nodes = self.queue.context, self.call.name, self.call.nodes

        def checked(bound: Bound) -> None:
            try:
                action(bound)
                if config.gpuarray.sync and context.stream == context.compute_stream:
                    cu.StreamSynchronize(context.stream)
            except Exception as error:
                if isinstance(error, DeviceError) or type(error).__module__.startswith(("nvmath", "cuda")):
                    raise context.failure(name, nodes, error) from None
                raise

        return [*self.before, checked if capturable else Uncaptured(checked), *self.after]
