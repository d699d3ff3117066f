"""Move a variable between the host and devices, whether it is a tensor or a sparse matrix."""

from __future__ import annotations

from symgraph.gpu.sparse import GpuSparseType, as_gpu_sparse_variable
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable, tensor_type
from symgraph.graph.basic import Type, Variable
from symgraph.ops.sparse.type import as_sparse_or_tensor_variable, is_sparse


def on_host(x: Variable) -> Variable:
    return as_sparse_or_tensor_variable(x)


def in_context(x: Variable, context_name: str | None) -> Variable:
    """`x` in the context named `context_name`, through a transfer if need be."""
    return as_gpu_sparse_variable(x, context_name) if is_sparse(x) else as_gpuarray_variable(x, context_name)


def type_in_context(x: Variable, context_name: str | None) -> Type:
    """The type that `in_context` would give."""
    if is_sparse(x):
        return GpuSparseType(x.format, x.dtype, context_name)
    return GpuArrayType.like(tensor_type(x), context_name)
