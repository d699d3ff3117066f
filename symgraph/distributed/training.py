"""Data-parallel training."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol, Self, TypeVar

from symgraph.compile import Mode, function
from symgraph.distributed import job
from symgraph.distributed.collectives import AllReduce, broadcast
from symgraph.graph.shared import SharedVariable
from symgraph.ops import math
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.halves import widely
from symgraph.ops.join import concatenate
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import with_axes_of
from symgraph.ops.type import TensorSharedVariable

BUFFER_BYTES = 32 << 20  # enough to hide the latency of a message


class Sliceable(Protocol):
    """An array, or anything else that has a length and can be sliced."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Self: ...


RowsT = TypeVar("RowsT", bound=Sliceable)


def local_rows(array: RowsT) -> RowsT:
    """This rank's part of the rows of an array, as `numpy.array_split` divides them."""
    share, extra = divmod(len(array), job.size())

    def first_row(rank: int) -> int:
        return share * rank + min(rank, extra)

    return array[first_row(job.rank()) : first_row(job.rank() + 1)]


def synchronize(variables: Iterable[SharedVariable], root: int = 0) -> None:
    """Give shared variables the values that they have on the rank `root`."""
    updates = [(variable, broadcast(variable, root)) for variable in variables]
    function([], updates=updates, mode=Mode("py", None))()


def data_parallel(
    cost: Tensor,
    parameters: Iterable[TensorSharedVariable],
    weight: TensorLike | None = None,
    buffer_bytes: int = BUFFER_BYTES,
) -> list[Tensor]:
    """Use in place of `grad(cost, parameters)`: the gradients, averaged over the ranks.

    The parameters, which are shared variables, take rank 0's values now. If the ranks' batches differ in size, pass
    the size of this rank's as `weight`. Gradients travel together, in buffers of about `buffer_bytes`.
    """
    parameters = list(parameters)
    for parameter in parameters:
        if not isinstance(parameter, SharedVariable):
            raise TypeError(f"data_parallel: parameters must be shared variables, and {parameter} is not one.")
    gradients: list[Tensor] = grad(cost, parameters)
    if job.size() == 1:
        return gradients
    synchronize(parameters)
    for buffer in _buffers(parameters, gradients, buffer_bytes):
        flat = concatenate([gradients[k].flatten() for k in buffer.members])
        means = _unflatten(_average(flat, weight), [parameters[k] for k in buffer.members])
        for k, mean in zip(buffer.members, means, strict=True):
            gradients[k] = mean
    return gradients


class _Buffer:
    """Gradients of one dtype that travel together. `members` are their positions among all the gradients."""

    def __init__(self) -> None:
        self.members: list[int] = []
        self.bytes = 0


def _buffers(parameters: Sequence[SharedVariable], gradients: Tensors, limit: int) -> list[_Buffer]:
    buffers: list[_Buffer] = []
    filling: dict[str, _Buffer] = {}  # by dtype
    for k, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        size = parameter.get_value(borrow=True, return_internal_type=True).size * gradient.type.element.size
        buffer = filling.get(gradient.dtype)
        if buffer is None or buffer.bytes + size > limit:
            buffer = filling[gradient.dtype] = _Buffer()
            buffers.append(buffer)
        buffer.members.append(k)
        buffer.bytes += size
    return buffers


def _average(flat: Tensor, weight: TensorLike | None) -> Tensor:
    """The mean over the ranks. A weight travels as one more element, which stays on the end of the result.

    Gradients add up in their own dtype, since `all_reduce` would double the traffic for digits that are noise here.
    """
    if weight is None:
        return widely(lambda wide: AllReduce("sum")(wide) / job.size(), flat)
    weight = math.cast(weight, flat.dtype)
    weighted = math.switch(weight, weight * flat, 0)  # the mean over an empty batch may be NaN
    total = AllReduce("sum")(concatenate([weighted, weight.dimshuffle("x")]))
    return total / total[-1]


def _unflatten(flat: Tensor, parameters: Tensors) -> list[Tensor]:
    """Successive pieces of `flat`, in the shapes of the parameters."""
    pieces = []
    start: Tensor | int = 0
    for parameter in parameters:
        stop = start + parameter.size
        piece = flat[start:stop].reshape(parameter.shape, ndim=parameter.ndim)
        pieces.append(with_axes_of(piece, parameter.type))
        start = stop
    return pieces
