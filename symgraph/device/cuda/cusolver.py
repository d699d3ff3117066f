"""The routines of kernel/algorithms/factor.py on CUDA: cuSOLVER, which stays outside graphs, and cuBLAS for triangles.

Workspaces lie in the arena, so a call allocates nothing. A kernel checks `info`, so the host need not wait.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.device.cuda.api import INSTALL, bindings
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Staging
from symgraph.device.gpu.queue import Action, Bound
from symgraph.errors import DeviceError
from symgraph.kernel.plan import Routine, Tensor, blas_layout

LOWER, UPPER = 0, 1
RIGHT = 1
NON_UNIT = 0


def _function(library: str, name: str, tensor: Tensor) -> Any:
    return getattr(bindings(f"nvmath.bindings.{library}"), ("s" if tensor.dtype == "float32" else "d") + name)


def _handle(context: CudaContext) -> int:
    if "cusolver" not in context.handles:
        cusolver = bindings("nvmath.bindings.cusolverDn")
        try:
            handle = cusolver.create()
        except (OSError, RuntimeError) as error:
            raise DeviceError(f"cuSOLVER cannot be loaded ({str(error).splitlines()[0]}): {INSTALL}") from None
        cusolver.set_stream(handle, context.compute_stream)
        context.handles["cusolver"] = handle
    return context.handles["cusolver"]


def _workspace(queue: Replay, name: str, a: Tensor, first: int) -> Tensor:
    """Room for the routine `name`, whose first argument is `first`, to factor `a`."""
    with queue.context.current:
        count = _function("cusolverDn", f"{name}_buffer_size", a)(
            _handle(queue.context), first, a.shape[0], 0, a.shape[0]
        )
    return queue.temporary([max(count, 1)], a.dtype)


def _addresses(queue: Replay, bound: Bound, *arguments: Any) -> list[Any]:
    return [queue.address(bound, value) if isinstance(value, Tensor) else value for value in arguments]


def _action(queue: Replay, name: str, a: Tensor, *arguments: Any) -> Action:
    function = _function("cusolverDn", name, a)
    return lambda bound: function(_handle(queue.context), *_addresses(queue, bound, *arguments))


def getrf(queue: Replay, call: Routine) -> list[Action]:
    staging, failed = Staging(queue, call), call.tensors[0]
    a, pivots, info = map(staging.write, call.tensors[1:])
    n = a.shape[0]
    factor = _action(queue, "getrf", a, n, n, a, n, _workspace(queue, "getrf", a, n), pivots, info)
    if failed is None:
        return staging.around(factor, capturable=False)
    failed = staging.read(failed)

    def if_failed(bound: Bound) -> None:
        flag, memory = np.zeros(1, "int32"), bound.bases[failed.at.base][0]
        queue.context.download([(flag, memory, queue.address(bound, failed) - memory.handle)])
        if flag[0]:
            factor(bound)

    return staging.around(if_failed, capturable=False)


def getrs(queue: Replay, call: Routine) -> list[Action]:
    staging = Staging(queue, call)
    (lu, pivots), b = map(staging.read, call.tensors[:2]), staging.write(call.tensors[2])
    (count, n), trans = b.shape, int(not call.options["transposed"])
    info = queue.temporary([1], "int32")  # it reports only bad arguments, as the status does
    return staging.around(_action(queue, "getrs", b, trans, n, count, lu, n, pivots, b, n, info), capturable=False)


def potrf(queue: Replay, call: Routine) -> list[Action]:
    staging = Staging(queue, call)
    a, info = map(staging.write, call.tensors)
    n, work = a.shape[0], _workspace(queue, "potrf", a, UPPER)
    return staging.around(_action(queue, "potrf", a, UPPER, n, a, n, work, work.shape[0], info), capturable=False)


def trsm(queue: Replay, call: Routine) -> list[Action] | None:
    """cuBLAS is asked for x.T a.T = b.T."""
    staging = Staging(queue, call)
    a, b = staging.read(call.tensors[0]), staging.write(call.tensors[1])
    if (layout := blas_layout(a)) is None:
        return None
    (n, count), (turned, lead) = b.shape, layout
    form = RIGHT, LOWER if call.options["lower"] == turned else UPPER, int(turned), NON_UNIT
    function, one = _function("cublas", "trsm", b), np.ones(1, b.dtype)

    def action(bound: Bound) -> None:
        operands = _addresses(queue, bound, a, lead, b, count)
        function(queue.context.blas(), *form, count, n, one.ctypes.data, *operands)

    return staging.around(action)


ROUTINES: dict[str, Callable[..., Any]] = {"getrf": getrf, "getrs": getrs, "potrf": potrf, "trsm": trsm}
