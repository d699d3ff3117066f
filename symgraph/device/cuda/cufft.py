"""Fourier transforms through cuFFT, which is given dense lines along one axis.

Its real transforms have only one direction each, and none is scaled. Kernels before and after it make up for that.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from symgraph.device.binders import REAL, Binders
from symgraph.device.cuda.alignment import Address, AlignedStaging
from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext, Resource
from symgraph.device.cuda.replay import Replay
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType
from symgraph.kernel.algorithms.fourier import BACKWARD, FORWARD, Fourier
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.expr import pair
from symgraph.kernel.plan import Invocation, Launch, Region, fill

CUFFT = "nvmath.bindings.cufft"


class _Kind(NamedTuple):
    """A type of transform: its value in cuFFT's enumeration, and the function that runs it."""

    code: int
    function: str


# By the dtypes of the input and the output.
_KINDS = {
    (FLOAT32, COMPLEX64): _Kind(0x2A, "exec_r2c"),
    (COMPLEX64, FLOAT32): _Kind(0x2C, "exec_c2r"),
    (COMPLEX64, COMPLEX64): _Kind(0x29, "exec_c2c"),
    (FLOAT64, COMPLEX128): _Kind(0x6A, "exec_d2z"),
    (COMPLEX128, FLOAT64): _Kind(0x6C, "exec_z2d"),
    (COMPLEX128, COMPLEX128): _Kind(0x69, "exec_z2z"),
}


class _Plan:
    """cuFFT's plan for `count` lines of length `n`. Each run gives it a stream and a work area."""

    def __init__(self, context: CudaContext, kind: _Kind, n: int, count: int) -> None:
        cufft = bindings(CUFFT)
        self.resource = Resource(context, new_handle(cufft, "cuFFT"), cufft.destroy)
        self.handle = self.resource.handle
        cufft.set_auto_allocation(self.handle, 0)
        # With no embedding the lines are dense, and the strides and distances are not read.
        self.work_size: int = cufft.make_plan_many64(self.handle, 1, [n], 0, 1, 1, 0, 1, 1, kind.code, count)


class _Plans:
    """A context's plans. Equal transforms share one, for as long as any of them is bound."""

    def __init__(self, context: CudaContext) -> None:
        self.context = context
        self._alive: WeakValueDictionary[tuple[_Kind, int, int], _Plan] = WeakValueDictionary()

    def get(self, kind: _Kind, n: int, count: int) -> _Plan:
        context = self.context
        with context.current:
            plan = self._alive.get((kind, n, count))
            if plan is None:
                plan = self._alive[kind, n, count] = context.making_room(lambda: _Plan(context, kind, n, count))
            return plan


@cache
def _moving(source: DType, target: DType, imaginary_sign: int, is_scaled: bool) -> Body:
    """operand 1 = operand 0, perhaps times operand 2. An `imaginary_sign` of -1 conjugates it, and 0 makes it real."""
    k = BodyBuilder()
    value = k.operand(source)[0]
    out = k.operand(target)
    parts = [value.real if source.is_complex else value]
    if source.is_complex and imaginary_sign:
        parts.append(value.imag if imaginary_sign > 0 else -value.imag)
    if is_scaled:
        scale = k.operand(source.part)[0]
        parts = [part * scale for part in parts]
    k.store(out, 0, pair(*parts) if len(parts) == 2 else parts[0].cast(target))
    return k.body()


def _move(staging: AlignedStaging, x: Region, out: Region, imaginary_sign: int = 1, scale: float = 1) -> list[Action]:
    if 0 in out.shape:
        return []
    operands = [x.at, out.at]
    if scale != 1:
        operands.append(staging.queue.constant(np.array(scale, x.dtype.part)).walked(0, 0, 0))
    body = _moving(x.dtype, out.dtype, imaginary_sign, scale != 1)
    return staging.queue.launch(Launch(body, out.shape, operands, [], staging.call.nodes))


def _resized(staging: AlignedStaging, x: Region, length: int, imaginary_sign: int = 1) -> Region:
    """A dense copy of the lines, cut or padded with zeros."""
    queue = staging.queue
    lines = queue.scratch.dense([*x.shape[:2], length], x.dtype)
    kept = min(x.shape[2], length)
    staging.before += _move(staging, x, lines.narrowed(2, 0, kept), imaginary_sign)
    if kept < length:
        staging.before += queue.launch(fill(lines.narrowed(2, kept, length - kept), 0, staging.call.nodes))
    return lines


def _source(staging: AlignedStaging, routine: Fourier[Region], n: int) -> Address:
    x = routine.x
    if routine.out.dtype.is_complex:
        return staging.source(x.narrowed(2, 0, n) if x.shape[2] >= n else _resized(staging, x, n))
    # cuFFT overwrites a half spectrum, and its result is undefined unless the ends of that are real.
    half = _resized(staging, x, n // 2 + 1, 1 if routine.sign == BACKWARD else -1)
    ends = half.narrowed(2, 0, 1 if n % 2 else 2, step=n // 2)
    staging.before += _move(staging, ends, ends, imaginary_sign=0)
    return staging.source(half)


def fourier(queue: Replay, call: Invocation[Fourier[Region]]) -> list[Action]:
    routine = call.routine
    x, out = routine.x, routine.out
    n = int(routine.signal.shape[2])  # a plan is for one length and one count, so a class of sizes has just these
    staging = AlignedStaging(queue, call)
    if n == 1:  # each line is its own transform
        first = _resized(staging, x, 1)
        return staging.before + _move(staging, first, out, imaginary_sign=int(out.dtype.is_complex))

    kind = _KINDS[x.dtype, out.dtype]
    plan = queue.context.kept(_Plans).get(kind, n, int(out.shape[0] * out.shape[1]))
    source = _source(staging, routine, n)
    result = out if staging.is_usable(out) else queue.scratch.dense(out.shape, out.dtype)
    work = staging.workspace(plan.work_size)
    conjugates = not x.dtype.is_complex and routine.sign != FORWARD
    if conjugates or routine.power or result is not out:
        staging.after += _move(staging, result, out, -1 if conjugates else 1, n**-routine.power)

    cufft = bindings(CUFFT)
    execute = getattr(cufft, kind.function)
    direction = [routine.sign] if x.dtype == out.dtype else []  # cuFFT's constants are the signs too

    def action(state: CallState) -> None:
        cufft.set_stream(plan.handle, queue.context.stream)
        cufft.set_work_area(plan.handle, work(state))
        execute(plan.handle, source(state), queue.address(state, result), *direction)

    return staging.around(action)


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(Fourier, (*REAL, COMPLEX64, COMPLEX128), fourier)
