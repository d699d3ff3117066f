"""The visible GPU vocabulary: types, transfers, twins and placement."""

from symgraph.device.registry import get_context, list_contexts, reg_context
from symgraph.errors import ContextNotDefined, DeviceError
from symgraph.gpu import blas, gpuarray, substitutes  # noqa: F401 (it registers rewrites)
from symgraph.gpu.devices import init_dev, use
from symgraph.gpu.gpuarray import GpuKernel
from symgraph.gpu.kernels import GpuContiguous, GpuKernelOp, gpu_contiguous
from symgraph.gpu.linalg import (
    GpuCholesky,
    GpuCublasTriangularSolve,
    GpuCusolverSolve,
    GpuMagmaEigh,
    gpu_cholesky,
    gpu_matrix_inverse,
    gpu_qr,
    gpu_solve,
    gpu_solve_lower_triangular,
    gpu_solve_upper_triangular,
    gpu_svd,
)
from symgraph.gpu.twins import (
    GpuAdvancedIncSubtensor,
    GpuAdvancedIncSubtensor1,
    GpuAdvancedSubtensor,
    GpuAdvancedSubtensor1,
    GpuAlloc,
    GpuAllocDiag,
    GpuAllocEmpty,
    GpuARange,
    GpuArgmax,
    GpuBatchedDot,
    GpuCAReduce,
    GpuDimShuffle,
    GpuDot,
    GpuElemwise,
    GpuExtractDiag,
    GpuGemm,
    GpuIncSubtensor,
    GpuJoin,
    GpuLogSoftmax,
    GpuReshape,
    GpuSoftmax,
    GpuSplit,
    GpuSubtensor,
    GpuSum,
)
from symgraph.gpu.type import (
    GpuArrayConstant,
    GpuArraySharedVariable,
    GpuArrayType,
    GpuArrayVariable,
    GpuFromHost,
    GpuToGpu,
    HostFromGpu,
    as_gpuarray_variable,
    gpuarray_shared_constructor,
    host_from_gpu,
    infer_context_name,
)

__all__ = [
    "ContextNotDefined", "DeviceError", "GpuARange", "GpuAdvancedIncSubtensor", "GpuAdvancedIncSubtensor1",
    "GpuAdvancedSubtensor", "GpuAdvancedSubtensor1", "GpuAlloc", "GpuAllocDiag", "GpuAllocEmpty", "GpuArgmax",
    "GpuArrayConstant", "GpuArraySharedVariable", "GpuArrayType", "GpuArrayVariable", "GpuBatchedDot", "GpuCAReduce",
    "GpuCholesky", "GpuContiguous", "GpuCublasTriangularSolve", "GpuCusolverSolve", "GpuDimShuffle", "GpuDot",
    "GpuElemwise", "GpuExtractDiag", "GpuFromHost", "GpuGemm", "GpuIncSubtensor", "GpuJoin", "GpuKernel", "GpuKernelOp",
    "GpuLogSoftmax", "GpuMagmaEigh", "GpuReshape", "GpuSoftmax", "GpuSplit", "GpuSubtensor", "GpuSum", "GpuToGpu",
    "HostFromGpu", "as_gpuarray_variable", "blas", "get_context", "gpu_cholesky", "gpu_contiguous",
    "gpu_matrix_inverse", "gpu_qr", "gpu_solve", "gpu_solve_lower_triangular", "gpu_solve_upper_triangular", "gpu_svd",
    "gpuarray", "gpuarray_shared_constructor", "host_from_gpu", "infer_context_name", "init_dev", "list_contexts",
    "reg_context", "use",
]  # fmt: skip
