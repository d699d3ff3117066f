"""Matrix products through cuBLAS. It is column-major, so it is asked for out' = y' x'; transposes are flags."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.device.cuda.api import bindings
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Staging
from symgraph.device.gpu.queue import Action, Bound
from symgraph.kernel.plan import Routine, Tensor, blas_layout

HOST_POINTERS, DEVICE_POINTERS = 0, 1


def _transposed(tensor: Tensor) -> Tensor:
    (batch, rows, columns), (a, b, c) = tensor.shape, tensor.at.strides
    return Tensor(tensor.at._replace(strides=(a, c, b)), (batch, columns, rows), tensor.dtype)


def _usable(tensor: Tensor) -> bool:
    return blas_layout(tensor) is not None and (tensor.shape[0] == 1 or tensor.at.strides[0] >= 0)


def _layout(tensor: Tensor) -> tuple[int, int]:
    """The transpose flag and the leading dimension."""
    layout = blas_layout(tensor)
    assert layout is not None
    return int(layout[0]), layout[1]


def _step(column: Tensor) -> int:
    return column.at.strides[1] if column.shape[1] > 1 else 1


def gemm(queue: Replay, call: Routine) -> list[Action] | None:
    """out = alpha * x @ y, plus out itself with the option `add`. Arrays are (batch, rows, columns)."""
    x, y, alpha, out = call.tensors
    if not x.shape[2] or max(*x.shape, *y.shape) >= 2**31:
        return None
    staging, add = Staging(queue, call), call.options["add"]
    x, y = staging.read(x, _usable(x)), staging.read(y, _usable(y))
    out = staging.write(out, _usable(out), read=add)
    name, arguments = _routine(x, y, out)
    cublas = bindings("nvmath.bindings.cublas")
    function = getattr(cublas, ("s" if out.dtype == "float32" else "d") + name)
    if alpha is None:
        scales: Any = np.array([1, add], out.dtype)
        arguments = arguments(scales[:1], scales[1:])
    else:  # it stays on the device, so beta must be there too
        arguments = arguments(staging.read(alpha), queue.constant(np.array(add, out.dtype)))

    def action(bound: Bound) -> None:
        handle = queue.context.blas()
        values = [
            queue.address(bound, a) if isinstance(a, Tensor) else a.ctypes.data if isinstance(a, np.ndarray) else a
            for a in arguments
        ]
        if alpha is None:
            return function(handle, *values)
        cublas.set_pointer_mode(handle, DEVICE_POINTERS)
        try:
            return function(handle, *values)
        finally:
            cublas.set_pointer_mode(handle, HOST_POINTERS)

    return staging.around(action)


def _routine(x: Tensor, y: Tensor, out: Tensor) -> tuple[str, Any]:
    """The routine's name, and its arguments as a function of alpha and beta."""
    batch, m, n = out.shape
    vector = batch == 1 and 1 in (m, n)
    if n != 1 if vector else _layout(out)[0]:
        x, y, out, m, n = _transposed(y), _transposed(x), _transposed(out), n, m
    k, (x_turned, x_lead) = x.shape[2], _layout(x)
    if vector:
        shape = (0, m, k) if x_turned else (1, k, m)
        return "gemv", lambda alpha, beta: (*shape, alpha, x, x_lead, y, _step(y), beta, out, _step(out))
    (y_turned, y_lead), out_lead = _layout(y), _layout(out)[1]
    head = y_turned, x_turned, n, m, k
    if batch == 1:
        return "gemm", lambda alpha, beta: (*head, alpha, y, y_lead, x, x_lead, beta, out, out_lead)
    operands = y, y_lead, y.at.strides[0], x, x_lead, x.at.strides[0]
    result = out, out_lead, out.at.strides[0], batch
    return "gemm_strided_batched", lambda alpha, beta: (*head, alpha, *operands, beta, *result)


ROUTINES: dict[str, Callable[..., Any]] = {"gemm": gemm}
