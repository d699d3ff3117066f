"""Sparse: the operators and methods of symbolic sparse matrices."""

from __future__ import annotations

import builtins
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from symgraph.graph.basic import Variable
from symgraph.ops import sparse
from symgraph.ops.methods import Axes, DTypeLike, Index, Tensor, TensorLike

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

    from symgraph.ops.sparse.type import SparseType

    _Mixin = Variable
else:
    _Mixin = object  # so that a user's class can list it before or after its other bases

SparseLike: TypeAlias = "Variable | spmatrix"
OperandLike: TypeAlias = "TensorLike | spmatrix"  # sparse or dense


class Sparse(_Mixin):
    """A symbolic sparse matrix: what SparseVariable, SparseConstant and SparseTensorSharedVariable have in common."""

    __array_ufunc__ = None  # so that NumPy leaves `ndarray + Sparse` to this class
    type: SparseType
    ndim = 2
    broadcastable = (False, False)

    def __array_function__(
        self,
        function: object,
        types: Collection[builtins.type],
        arguments: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        from symgraph.ops.numpy_functions import apply_to_sparse

        return apply_to_sparse(function, arguments, options)

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def format(self) -> str:
        return self.type.format

    @property
    def T(self) -> Sparse:
        return sparse.structure.transpose(self)

    @property
    def shape(self) -> Tensor:
        return sparse.structure.shape(self)

    @property
    def size(self) -> Tensor:
        """The number of stored values, as in SciPy."""
        return sparse.structure.csm_data(self).size

    def astype(self, dtype: DTypeLike) -> Sparse:
        return sparse.functions.cast(self, dtype)

    def dot(self, y: OperandLike) -> Operand:
        """`structured_dot`. The operator `@` is `dot`, whose gradients are regular."""
        return sparse.math.structured_dot(self, y)

    def sum(self, axis: Axes = None, sparse_grad: bool = False) -> Tensor:
        return sparse.math.sp_sum(self, axis, sparse_grad)

    def toarray(self) -> Tensor:
        return sparse.structure.dense_from_sparse(self)

    def zeros_like(self) -> Sparse:
        return sparse.functions.sp_zeros_like(self)

    def __getitem__(self, key: Index) -> Operand:
        return sparse.functions.getitem(self, key)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"Cannot iterate over the sparse matrix {self}: use slices.")

    def __neg__(self) -> Sparse:
        return sparse.math.neg(self)

    def __add__(self, other: OperandLike) -> Operand:
        return sparse.math.add(self, other)

    def __radd__(self, other: OperandLike) -> Operand:
        return sparse.math.add(other, self)

    def __sub__(self, other: OperandLike) -> Operand:
        return sparse.math.sub(self, other)

    def __rsub__(self, other: OperandLike) -> Operand:
        return sparse.math.sub(other, self)

    def __mul__(self, other: OperandLike) -> Sparse:
        return sparse.math.mul(self, other)

    def __rmul__(self, other: OperandLike) -> Sparse:
        return sparse.math.mul(other, self)

    def __matmul__(self, other: OperandLike) -> Tensor:
        return sparse.math.dot(self, other)

    def __rmatmul__(self, other: OperandLike) -> Tensor:
        return sparse.math.dot(other, self)

    # `symgraph.dot` calls these two.

    def __dot__(self, other: OperandLike) -> Operand:
        return sparse.math.structured_dot(self, other)

    def __rdot__(self, other: OperandLike) -> Operand:
        return sparse.math.structured_dot(other, self)


Operand: TypeAlias = Sparse | Tensor
