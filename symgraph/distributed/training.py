"""Data-parallel training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.compile import Mode, function
from symgraph.distributed import job
from symgraph.distributed.collectives import all_reduce, broadcast
from symgraph.graph.shared import SharedVariable
from symgraph.ops import math
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.join import concatenate
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.type import as_tensor_variable

BUFFER_BYTES = 32 << 20  # enough to hide the latency of a message


def local_rows(array: Any) -> Any:
    """This rank's part of the rows of an array, as `numpy.array_split` divides them."""
    share, extra = divmod(len(array), job.size())
    start, stop = (share * rank + min(rank, extra) for rank in (job.rank(), job.rank() + 1))
    return array[start:stop]


def synchronize(variables: Sequence[Any], root: int = 0) -> None:
    """Give shared variables the values that they have on the rank `root`."""
    function([], updates=[(variable, broadcast(variable, root)) for variable in variables], mode=Mode("py", None))()


def data_parallel(
    cost: Any, parameters: Sequence[Any], weight: Any = None, buffer_bytes: int = BUFFER_BYTES
) -> list[Any]:
    """Use in place of `grad(cost, parameters)`: the gradients, averaged over the ranks.

    The parameters, which are shared variables, take rank 0's values now. If the ranks' batches differ in size, pass
    the size of this rank's as `weight`. Gradients travel together, in buffers of about `buffer_bytes`.
    """
    parameters = list(parameters)
    for parameter in parameters:
        if not isinstance(parameter, SharedVariable):
            raise TypeError(f"data_parallel: parameters must be shared variables, and {parameter} is not one.")
    gradients = grad(cost, parameters)
    if job.size() == 1:
        return gradients
    synchronize(parameters)
    for members in _buffers(parameters, gradients, buffer_bytes):
        means = _average([gradients[k] for k in members], [parameters[k] for k in members], weight)
        for k, mean in zip(members, means, strict=True):
            gradients[k] = mean
    return gradients


def _buffers(parameters: Sequence[Any], gradients: Sequence[Any], limit: int) -> list[list[int]]:
    """The positions of the gradients in each buffer. A buffer holds one dtype."""
    buffers: list[list[int]] = []
    latest: dict[str, tuple[list[int], int]] = {}
    for k, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        size = parameter.get_value(borrow=True, return_internal_type=True).size * np.dtype(gradient.dtype).itemsize
        members, used = latest.get(gradient.dtype, ([], 0))
        if not members or used + size > limit:
            members, used = [], 0
            buffers.append(members)
        members.append(k)
        latest[gradient.dtype] = members, used + size
    return buffers


def _average(gradients: Sequence[Any], parameters: Sequence[Any], weight: Any) -> list[Any]:
    flat = concatenate([gradient.flatten() for gradient in gradients])
    if weight is None:
        mean = all_reduce(flat, "mean")
    else:
        weight = math.cast(as_tensor_variable(weight), flat.dtype)
        weighted = math.switch(weight, weight * flat, 0)  # the mean over an empty batch may be NaN
        total = all_reduce(concatenate([weighted, weight.dimshuffle("x")]))
        mean = total / total[-1]
    means, start = [], 0
    for parameter in parameters:
        part = mean[start : start + parameter.size].reshape(parameter.shape, ndim=parameter.ndim)
        means.append(patternbroadcast(part, parameter.broadcastable))
        start = start + parameter.size
    return means
