"""Products with a bias and an activation through cuBLASLt. Like cuBLAS, it is asked for the transpose of the result.

Its choice of algorithm depends on how the operands are aligned, which only a call knows. Where it has none, or one
whose activation is not the graph's, the call runs the product and the kernel apart.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from symgraph.device.binders import Binders
from symgraph.device.cuda.api import bindings, new_handle
from symgraph.device.cuda.context import CudaContext
from symgraph.device.cuda.cublas import DATA_TYPES, compute_type, transpose_flag, workspace_of
from symgraph.device.cuda.replay import Replay
from symgraph.device.cuda.staging import Staging
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.pool import Memory
from symgraph.device.gpu.queue import Action, CallState
from symgraph.dtype import BFLOAT16, FLOAT16, FLOAT32, DType, convert
from symgraph.kernel.algorithms.tensor_cores import Activation, FinishedGemm
from symgraph.kernel.plan import BlasLayout, Invocation, Region, blas_layout

CUBLASLT = "nvmath.bindings.cublasLt"

# The values of its enumerations.
TRANSA = 3
TRANSB = 4
EPILOGUE = 7
BIAS_POINTER = 8
MAX_WORKSPACE_BYTES = 1
REDUCTION_SCHEME_MASK = 3
MIN_ALIGNMENTS = (5, 6, 7, 8)  # of A, B, C and D
IN_COMPUTE_TYPE = 2  # the one way to split a sum that does not round its parts to the result's type
BIAS = 4
ACTIVATIONS = {Activation.NONE: 0, Activation.RELU: 2, Activation.RELU_WITHOUT_NAN: 2, Activation.GELU: 32}
NOT_SUPPORTED = 15

MOST_ALIGNED = 256  # bytes
MOST_KEPT = 1024  # problems, with their descriptors
TRIAL = np.array([np.nan, -2.75, -1.5, -0.625, 0.375, 0.875, 1.25, 2.5])  # arguments on which to try an activation
ERRORS = {FLOAT32: 2.0**-20, FLOAT16: 2.0**-9, BFLOAT16: 2.0**-7}  # allowed in it, as a share of the argument

ONE = np.array(1, FLOAT32)
ZERO = np.array(0, FLOAT32)
NEXT_TO_NOTHING = np.array(1e-30, FLOAT32)  # an alpha of 0 might take another path


class _Matrix(NamedTuple):
    """An operand as it is stored, column by column, and the largest power of two that divides its address."""

    dtype: DType
    rows: int
    columns: int
    lead: int
    turned: bool
    alignment: int


class _Problem(NamedTuple):
    """All that the choice of algorithm depends on."""

    a: _Matrix
    b: _Matrix
    d: _Matrix
    bias_alignment: int | None
    activation: Activation
    compute: int


class _Addresses(NamedTuple):
    a: int
    b: int
    d: int
    bias: int | None


def _set(function: str, descriptor: int, attribute: int, value: np.generic) -> None:
    array = np.array(value)
    getattr(bindings(CUBLASLT), function)(descriptor, attribute, array.ctypes.data, array.nbytes)


class _Matmul:
    """A problem's descriptors, and the library's first choice of algorithm for it if it has one."""

    def __init__(self, library: _Library, problem: _Problem, bias: int | None) -> None:
        lt = bindings(CUBLASLT)
        self.library = library
        self.description = self._owned(lt.matmul_desc_create(problem.compute, DATA_TYPES[FLOAT32]), "matmul_desc")
        self.layouts = [
            self._owned(lt.matrix_layout_create(DATA_TYPES[x.dtype], x.rows, x.columns, x.lead), "matrix_layout")
            for x in (problem.a, problem.b, problem.d)
        ]
        self._describe(TRANSA, np.int32(transpose_flag(problem.a.turned)))
        self._describe(TRANSB, np.int32(transpose_flag(problem.b.turned)))
        self._describe(EPILOGUE, np.uint32(ACTIVATIONS[problem.activation] | (0 if bias is None else BIAS)))
        if bias is not None:  # the search reads its alignment
            self._describe(BIAS_POINTER, np.uint64(bias))
        self.choice = np.zeros(1, lt.matmul_heuristic_result_dtype)  # it starts with the algorithm
        self.is_usable = self._search(problem)

    def _owned(self, descriptor: int, kind: str) -> int:
        """Descriptors are only memory of the host's, which queued work does not need."""
        weakref.finalize(self, getattr(bindings(CUBLASLT), f"{kind}_destroy"), descriptor).atexit = False
        return descriptor

    def _describe(self, attribute: int, value: np.generic) -> None:
        _set("matmul_desc_set_attribute", self.description, attribute, value)

    def _search(self, problem: _Problem) -> bool:
        lt = bindings(CUBLASLT)
        wishes: dict[int, np.generic] = {
            MAX_WORKSPACE_BYTES: np.uint64(self.library.workspace.size),
            REDUCTION_SCHEME_MASK: np.uint32(IN_COMPUTE_TYPE),
        }
        for attribute, matrix in zip(MIN_ALIGNMENTS, (problem.a, problem.b, problem.d, problem.d), strict=True):
            wishes[attribute] = np.uint32(matrix.alignment)
        preference = self._owned(lt.matmul_preference_create(), "matmul_preference")
        for attribute, value in wishes.items():
            _set("matmul_preference_set_attribute", preference, attribute, value)
        a, b, d = self.layouts
        found = np.zeros(1, "int32")
        results = self.choice.ctypes.data, found.ctypes.data
        try:
            lt.matmul_algo_get_heuristic(self.library.handle, self.description, a, b, d, d, preference, 1, *results)
        except lt.cuBLASLtError as error:
            if error.status != NOT_SUPPORTED:
                raise
            return False
        return bool(found[0] and self.choice["state"][0] == 0)

    def run(self, at: _Addresses, stream: int, alpha: np.ndarray = ONE, beta: np.ndarray = ZERO) -> None:
        if at.bias is not None:
            self._describe(BIAS_POINTER, np.uint64(at.bias))
        a, b, d = self.layouts
        workspace = self.library.workspace
        operands = alpha.ctypes.data, at.a, a, at.b, b, beta.ctypes.data, at.d, d, at.d, d
        means = self.choice.ctypes.data, workspace.handle, workspace.size, stream
        bindings(CUBLASLT).matmul(self.library.handle, self.description, *operands, *means)


class _Library:
    """A context's handle, with what has been learnt of problems and algorithms."""

    def __init__(self, context: CudaContext) -> None:
        self.context = context
        self.handle = new_handle(bindings(CUBLASLT), "cuBLASLt")
        self.workspace = context.kept(workspace_of)
        self._matmuls: dict[_Problem, _Matmul] = {}
        self._is_faithful: dict[tuple[bytes, Activation, DType], bool] = {}  # by algorithm

    def matmul(self, problem: _Problem, at: _Addresses, result: Memory[int]) -> _Matmul | None:
        """What solves the problem, if anything does. It may write to the result, which lies in that memory."""
        if problem not in self._matmuls:
            if len(self._matmuls) >= MOST_KEPT:
                del self._matmuls[next(iter(self._matmuls))]
            self._matmuls[problem] = _Matmul(self, problem, at.bias)
        matmul = self._matmuls[problem]
        if not matmul.is_usable:
            return None
        if problem.activation is Activation.NONE:
            return matmul
        key = matmul.choice["algo"].tobytes(), problem.activation, problem.d.dtype
        if key not in self._is_faithful:
            if self.context.stream != self.context.compute_stream:  # a capture cannot wait for a trial
                return None
            self._is_faithful[key] = self._passes_trial(matmul, problem, at, result)
        return matmul if self._is_faithful[key] else None

    def _passes_trial(self, matmul: _Matmul, problem: _Problem, at: _Addresses, result: Memory[int]) -> bool:
        """The manual does not say what ReLU makes of NaN, nor how exact GELU is. So an algorithm is tried once."""
        context = self.context
        dtype = problem.d.dtype
        values = convert(TRIAL, dtype).copy()
        context.upload(result, at.d - result.handle, values)
        zeros = GpuArray.from_host(context, np.zeros(problem.d.rows, dtype.numpy))
        bias = None if at.bias is None else zeros.memory.handle
        matmul.run(at._replace(bias=bias), context.stream, alpha=NEXT_TO_NOTHING, beta=ONE)
        context.download([(values, result, at.d - result.handle)])
        return problem.activation.fits(TRIAL, values.astype("float64"), ERRORS[dtype])


def _alignment(address: int) -> int:
    address |= MOST_ALIGNED
    return address & -address


def _matrix(region: Region, layout: BlasLayout, address: int) -> _Matrix:
    down, across = map(int, region.shape)
    rows, columns = (down, across) if layout.turned else (across, down)
    return _Matrix(region.dtype, rows, columns, int(layout.lead), layout.turned, _alignment(address))


def finished_gemm(queue: Replay, call: Invocation[FinishedGemm[Region]]) -> list[Action] | None:
    routine = call.routine
    x, y, bias, out = routine.x, routine.y, routine.bias, routine.out
    if any(region.at.slot in queue.moving for region in routine.operands().values()):
        return None
    if x.shape[1] == 0 or out.shape[0] == 0 or out.shape[1] < len(TRIAL) or (bias is not None and bias.strides[0] != 1):
        return None
    x_layout, y_layout, out_layout = map(blas_layout, (x, y, out))
    if x_layout is None or y_layout is None or out_layout is None:
        return None
    context = queue.context
    library = context.kept(_Library)
    compute = compute_type(context, routine.tf32)
    apart = queue.encode(call.fallback())

    def action(state: CallState) -> None:
        a, b, d = (int(queue.address(state, region)) for region in (y, x, out))
        at = _Addresses(a, b, d, None if bias is None else int(queue.address(state, bias)))
        matrices = _matrix(y, y_layout, a), _matrix(x, x_layout, b), _matrix(out, out_layout, d)
        problem = _Problem(*matrices, None if at.bias is None else _alignment(at.bias), routine.activation, compute)
        result, _ = state.bases[out.at.base]
        matmul = library.matmul(problem, at, result)
        if matmul is not None:
            matmul.run(at, context.stream)
            return
        for step in apart:
            step(state)

    return Staging(queue, call).around(action)


BINDERS: Binders[Replay, Action] = Binders()
BINDERS.add(FinishedGemm, DATA_TYPES, finished_gemm)
