"""Sparse matrices on a device: their values, their type, and the ops that move them there and back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import get_context
from symgraph.gpu.type import UNSET, GpuArrayType, GpuFromHost, HostFromGpu, Transfer
from symgraph.graph.basic import Apply, ArrayType, Variable
from symgraph.graph.compound import Arrays, parts_fit
from symgraph.graph.op import Cell
from symgraph.graph.shared import shared_constructor
from symgraph.kernel.target import Target
from symgraph.ops.methods import DTypeLike
from symgraph.ops.sparse.methods import OperandLike, Sparse, SparseLike
from symgraph.ops.sparse.op import SparseTransfer
from symgraph.ops.sparse.type import (
    SparseTensorSharedVariable,
    SparseType,
    as_sparse_variable,
    is_sparse,
    outline,
    scipy_matrix,
    sparse_constructor,
    type_of,
)

if TYPE_CHECKING:
    from scipy.sparse import spmatrix


class GpuSparse:
    """A compressed matrix on a device. Its indices are in bounds, sorted and distinct, and nothing changes it."""

    ndim = 2

    def __init__(self, format: str, shape: tuple[int, int], parts: Sequence[GpuArray]) -> None:
        self.format = format
        self.shape = shape
        self.parts = tuple(parts)  # data, indices and indptr
        self.dtype = parts[0].dtype
        self.context = parts[0].context

    @classmethod
    def from_host(cls, context: GpuContext, matrix: spmatrix) -> Self:
        """A copy of a "csr" or "csc" matrix on the device. ValueError if it is malformed."""
        sound = type_of(matrix).sound_copy(matrix)
        positions = "int32" if max(sound.nnz, *sound.shape) < 2**31 else "int64"  # kernels refuse such sizes
        parts = sound.data, np.asarray(sound.indices, positions), np.asarray(sound.indptr, positions)
        return cls(sound.format, sound.shape, [GpuArray.from_host(context, part) for part in parts])

    def to_scipy(self) -> spmatrix:
        """A copy on the host."""
        matrix = scipy_matrix(self.format)(tuple(map(np.asarray, self.parts)), self.shape)
        matrix.has_canonical_format = True
        return matrix

    def toarray(self) -> np.ndarray:
        """A dense copy on the host."""
        return np.asarray(self.to_scipy().toarray())

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.toarray(), dtype)

    def __reduce__(self) -> tuple[Callable[[GpuContext, spmatrix], Self], tuple[GpuContext, spmatrix]]:
        return self.from_host, (self.context, self.to_scipy())

    def __repr__(self) -> str:
        return f"<{self.format} matrix of {self.dtype} and shape {self.shape} on {self.context}>"


class GpuSparseType(SparseType):
    """Like SparseType, for GpuSparse values in the context named `context_name`. SciPy's matrices are uploaded."""

    device: GpuContext

    def __init__(self, format: str, dtype: DTypeLike, context_name: str | None = None) -> None:
        super().__init__(format, dtype)
        self.context_name = context_name
        self.device = get_context(context_name)
        if self.dtype not in self.device.dtypes:
            raise TypeError(f"{self.device} has no arrays of dtype {self.dtype}.")

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, GpuSparseType) and super().__eq__(other)):
            return False
        return self.context_name == other.context_name and self.device == other.device

    __hash__ = SparseType.__hash__

    def __repr__(self) -> str:
        return f"GpuSparse<{self.context_name}>[{self.dtype}, {self.format}]"

    def on_host(self) -> SparseType:
        return SparseType(self.format, self.dtype)

    def to_host(self, variable: Variable) -> Sparse:
        return as_sparse_variable(SparseFromGpu()(variable))

    def filter(self, value: OperandLike, strict: bool = False, allow_downcast: bool | None = None) -> GpuSparse:
        if isinstance(value, GpuSparse):
            if value.context is self.device and value.format == self.format and value.dtype == self.dtype:
                return value
            value = value.to_scipy()
        return GpuSparse.from_host(self.device, self.on_host().filter(value, strict, allow_downcast))

    def convert_variable(self, variable: Variable) -> Variable | None:
        if not is_sparse(variable) or variable.type.on_host() != self.on_host():
            return None
        return as_gpu_sparse_variable(variable, self.context_name)

    def filter_variable(self, other: object, allow_convert: bool = True) -> Variable:
        """A plain value becomes a constant on the host, and is moved like any other variable."""
        variable = other if isinstance(other, Variable) else self.on_host().make_constant(other)
        return super().filter_variable(variable, allow_convert or variable is not other)

    def part_types(self) -> Sequence[ArrayType]:
        *stored, rows, columns = super().part_types()
        return *[GpuArrayType(kind.dtype, kind.broadcastable, self.context_name) for kind in stored], rows, columns

    def split(self, value: GpuSparse) -> Arrays:
        return *value.parts, *map(outline, value.shape)

    def join(self, parts: Arrays) -> GpuSparse:
        *stored, rows, columns = parts
        return GpuSparse(self.format, (rows.shape[1], columns.shape[1]), stored)

    def copy_value(self, value: GpuSparse) -> GpuSparse:
        return value

    def signature(self, value: GpuSparse) -> Hashable:
        return super().signature(value.to_scipy())


class GpuSparseSharedVariable(SparseTensorSharedVariable):
    """A shared sparse matrix that lives on a device."""

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> spmatrix:
        """A copy of the value, as a SciPy matrix."""
        return self.container.value.to_scipy()


@shared_constructor
def gpu_sparse_constructor(
    value: spmatrix,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
    target: str | None = UNSET,
) -> SparseTensorSharedVariable:
    """A shared sparse matrix in the context named `target`, or for "cpu" on the host. By default, where arrays go."""
    own = type_of(value)
    if target == UNSET:
        target = None if config.device != "cpu" and config.gpuarray.move_shared else "cpu"
    if target == "cpu":
        return sparse_constructor(value, name, strict, allow_downcast, borrow, format)
    kind = GpuSparseType(format or own.format, own.dtype, target)
    return GpuSparseSharedVariable(name, kind, value, strict, allow_downcast)


class _SparseTransfer(SparseTransfer, Transfer):
    def _node(self, x: Variable, kind: SparseType) -> Apply[Any, Any]:
        return Apply(self, [x], [kind.make_variable()])

    def lowers(self, node: Apply, device: Target) -> bool:
        return parts_fit(node.inputs[0], device)

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        [value] = inputs
        output_storage[0][0] = node.outputs[0].type.filter(value.to_scipy() if isinstance(value, GpuSparse) else value)


class SparseToGpu(_SparseTransfer, GpuFromHost):
    """Move a sparse matrix to the context named `context_name`. From another device it goes by way of the host."""

    def make_node(self, x: SparseLike) -> Apply[Any, Any]:
        x = x if is_sparse(x) else as_sparse_variable(x)
        return self._node(x, GpuSparseType(x.format, x.dtype, self.context_name))


class SparseFromGpu(_SparseTransfer, HostFromGpu):
    """Download a sparse matrix."""

    def make_node(self, x: SparseLike) -> Apply[Any, Any]:
        if not (is_sparse(x) and x.type.device is not None):
            raise TypeError(f"{self}: expected a sparse matrix on a device, not {x}.")
        return self._node(x, x.type.on_host())


def as_gpu_sparse_variable(x: Sparse, context_name: str | None) -> Variable:
    """`x` in the context named `context_name`, through a transfer if need be."""
    source = x.owner.inputs[0] if x.owner is not None and isinstance(x.owner.op, SparseFromGpu) else x
    if source.type == GpuSparseType(x.format, x.dtype, context_name):
        return source
    return SparseToGpu(context_name)(source)
