"""Products and triangular solves through cuBLAS.

It is column-major, so it is asked for the transpose of each result. The operands' own transposes are flags.
"""

from __future__ import annotations

import numpy as np

from symgraph.device.binders import REAL, Binders, blas_name
from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Argument, Staging
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32
from symgraph.kernel.algorithms.tensor_cores import TensorGemm
from symgraph.kernel.plan import BlasLayout, Invocation, Region, blas_layout
from symgraph.kernel.routines import Gemm, Trsm

CUBLAS = "nvmath.bindings.cublas"

# The values of cuBLAS's enumerations.
HOST_POINTERS = 0
DEVICE_POINTERS = 1
AS_IT_IS = 0
TRANSPOSE = 1
LOWER = 0
UPPER = 1
RIGHT = 1
NON_UNIT = 0
DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, BFLOAT16: 14}
COMPUTE_32F = 68
COMPUTE_32F_FAST_TF32 = 77
DEFAULT_ALGORITHM = -1
DISALLOW_REDUCED_PRECISION_REDUCTION = 16

AMPERE = (8, 0)  # the first capability with bfloat16 and TF32


def workspace_of(context: CudaContext) -> Memory[int]:
    """For `context.kept`. cuBLAS and cuBLASLt share it, since their calls take turns on one stream."""
    megabytes = 32 if context.capability >= (9, 0) else 4
    return context.take(megabytes << 20)


def compute_type(context: CudaContext, tf32: bool) -> int:
    """That of a product with sums in float32."""
    return COMPUTE_32F_FAST_TF32 if tf32 and context.capability >= AMPERE else COMPUTE_32F


class _Library:
    """A context's handle. Without a workspace of its own, cuBLAS would allocate during a capture."""

    def __init__(self, context: CudaContext) -> None:
        self.handle = new_handle(bindings(CUBLAS), "cuBLAS")
        bindings(CUBLAS).set_math_mode(self.handle, DISALLOW_REDUCED_PRECISION_REDUCTION)
        self.workspace = context.kept(workspace_of)
        self.stream: int | None = None  # that it is set to


def handle_of(context: CudaContext) -> int:
    """The cuBLAS handle, set to the present stream."""
    own = context.kept(_Library)
    if own.stream != context.stream:
        cublas = bindings(CUBLAS)
        cublas.set_stream(own.handle, context.stream)  # which discards the workspace
        cublas.set_workspace(own.handle, own.workspace.handle, own.workspace.size)
        own.stream = context.stream
    return own.handle


def transpose_flag(transposed: bool) -> int:
    return TRANSPOSE if transposed else AS_IT_IS


def _usable(matrices: Region) -> bool:
    """Whether cuBLAS can take a batch of matrices where it lies."""
    return blas_layout(matrices) is not None and (matrices.shape[0] == 1 or matrices.at.strides[0] >= 0)


def _layout(usable: Region) -> BlasLayout:
    layout = blas_layout(usable)
    assert layout is not None
    return layout


def _step(column: Region) -> int:
    """The stride of a batch of one column."""
    return column.at.strides[1] if column.shape[1] > 1 else 1


def gemm(queue: Replay, call: Invocation[Gemm[Region]]) -> list[Action] | None:
    routine = call.routine
    if routine.any_alpha:
        return None
    compute = compute_type(queue.context, routine.tf32 and routine.out.dtype is FLOAT32)
    return _multiply(queue, call, None if compute == COMPUTE_32F else compute)


def tensor_gemm(queue: Replay, call: Invocation[TensorGemm[Region]]) -> list[Action] | None:
    return _multiply(queue, call, COMPUTE_32F)


def _multiply(
    queue: Replay, call: Invocation[Gemm[Region] | TensorGemm[Region]], compute: int | None
) -> list[Action] | None:
    """With a `compute` type, through the functions that are told each operand's type."""
    routine = call.routine
    terms = routine.x.shape[2]
    if terms == 0 or max(*routine.x.shape, *routine.y.shape) >= 2**31:
        return None
    staging = Staging(queue, call)
    x = staging.read(routine.x, _usable(routine.x))
    y = staging.read(routine.y, _usable(routine.y))
    out = staging.write(routine.out, _usable(routine.out), read=routine.add)
    beta = np.array(routine.add, out.dtype.compute)
    if routine.alpha is None:
        name, arguments = _product(x, y, out, np.ones_like(beta), beta, compute)
    else:  # it stays on the device, so beta must be there too
        name, arguments = _product(x, y, out, staging.read(routine.alpha), queue.constant(beta), compute)
    queue.context.kept(_Library)  # now, since a branch may first run in a capture
    cublas = bindings(CUBLAS)
    function = getattr(cublas, name)

    def action(state: CallState) -> None:
        handle = handle_of(queue.context)
        values = staging.values(state, arguments)
        if routine.alpha is None:
            function(handle, *values)
            return
        cublas.set_pointer_mode(handle, DEVICE_POINTERS)
        try:
            function(handle, *values)
        finally:
            cublas.set_pointer_mode(handle, HOST_POINTERS)

    return staging.around(action)


def _product(
    x: Region, y: Region, out: Region, alpha: Argument, beta: Argument, compute: int | None
) -> tuple[str, list[Argument]]:
    """The function that suits these shapes, and its arguments."""
    batch, m, n = out.shape
    is_vector = batch == 1 and 1 in (m, n) and not x.dtype.is_half
    wrong_way = (n != 1) if is_vector else _layout(out).turned  # a vector must be a column, and a matrix row-major
    if wrong_way:
        x, y = y.transposed(), x.transposed()
        out = out.transposed()
        m, n = n, m
    k = x.shape[2]
    x_turned, x_lead = _layout(x)
    if is_vector:
        form = (AS_IT_IS, m, k) if x_turned else (TRANSPOSE, k, m)
        return blas_name(out.dtype, "gemv"), [*form, alpha, x, x_lead, y, _step(y), beta, out, _step(out)]
    stem = "gemm" if batch == 1 else "gemm_strided_batched"

    def described(matrices: Region) -> list[Argument]:
        kind = [] if compute is None else [DATA_TYPES[matrices.dtype]]
        step = [] if stem == "gemm" else [matrices.strides[0]]
        return [matrices, *kind, _layout(matrices).lead, *step]

    arguments: list[Argument] = [transpose_flag(_layout(y).turned), transpose_flag(x_turned), n, m, k]
    arguments += [alpha, *described(y), *described(x), beta, *described(out)]
    if stem != "gemm":
        arguments.append(batch)
    if compute is None:
        return blas_name(out.dtype, stem), arguments
    return f"{stem}_ex", [*arguments, compute, DEFAULT_ALGORITHM]


def trsm(queue: Replay, call: Invocation[Trsm[Region]]) -> list[Action] | None:
    """cuBLAS is asked for x.T a.T = b.T."""
    staging = Staging(queue, call)
    a = staging.read(call.routine.a)
    b = staging.write(call.routine.b)
    layout = blas_layout(a)
    if layout is None:
        return None
    n, count = b.shape
    triangle = LOWER if call.routine.lower == layout.turned else UPPER
    arguments: list[Argument] = [RIGHT, triangle, transpose_flag(layout.turned), NON_UNIT]
    arguments += [count, n, np.array(1, b.dtype), a, layout.lead, b, count]
    queue.context.kept(_Library)
    function = getattr(bindings(CUBLAS), blas_name(b.dtype, "trsm"))

    def action(state: CallState) -> None:
        function(handle_of(queue.context), *staging.values(state, arguments))

    return staging.around(action)


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(Gemm, (*REAL, COMPLEX64, COMPLEX128), gemm)
BINDERS.add(TensorGemm, DATA_TYPES, tensor_gemm)
BINDERS.add(Trsm, REAL, trsm)
