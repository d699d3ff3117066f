"""Theano's sparse ops that are not ops here. Calling one builds the same value from those that are."""

from __future__ import annotations

from dataclasses import dataclass

from symgraph import sparse
from symgraph import tensor as T
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike
from symgraph.ops.sparse import structure
from symgraph.ops.sparse.methods import Operand, Sparse, SparseLike
from symgraph.ops.type import dtype_name

__all__ = [
    "AddSSData", "Cast", "ConstructSparseFromList", "GetItem2Lists", "GetItemList", "SpSum", "add_s_s_data", "bcast",
    "cast", "ccast", "conj", "construct_sparse_from_list", "dcast", "fcast", "get_item_2lists", "get_item_list",
    "icast", "lcast", "wcast", "zcast",
]  # fmt: skip


@dataclass(frozen=True)
class AddSSData:
    """The sum of two matrices that store values in the same places."""

    def __call__(self, x: SparseLike, y: SparseLike) -> Sparse:
        x = sparse.as_sparse_variable(x)
        y = sparse.as_sparse_variable(y)
        if x.type != y.type:
            raise TypeError(f"add_s_s_data: the matrices must have one type, not {x.type} and {y.type}.")
        left, *left_places = sparse.csm_properties(x)
        right, *right_places = sparse.csm_properties(y)
        agree = [T.eq(a, b).all() for a, b in zip(left_places, right_places, strict=True)]
        check = T.opt.Assert("add_s_s_data: the matrices store values in different places.", ValueError)
        return structure.with_data(x, check(left + right, *agree))


@dataclass(frozen=True)
class Cast:
    """`cast` to one dtype."""

    out_type: DTypeLike

    def __call__(self, x: SparseLike) -> Sparse:
        return cast(x, self.out_type)


@dataclass(frozen=True)
class SpSum:
    """`sp_sum`, but its gradient is structured by default."""

    axis: Axes = None
    sparse_grad: bool = True

    def __call__(self, x: SparseLike) -> Tensor:
        return sparse.sp_sum(x, self.axis, self.sparse_grad)


@dataclass(frozen=True)
class GetItemList:
    """`x[index]`, for a vector of rows."""

    def __call__(self, x: SparseLike, index: TensorLike) -> Operand:
        return sparse.as_sparse_variable(x)[T.as_tensor_variable(index), :]


@dataclass(frozen=True)
class GetItem2Lists:
    """`x[ind1, ind2]`, for two vectors."""

    def __call__(self, x: SparseLike, ind1: TensorLike, ind2: TensorLike) -> Tensor:
        return sparse.get_item_2lists(x, ind1, ind2)


@dataclass(frozen=True)
class ConstructSparseFromList:
    """A "csc" matrix like the dense `x`, of zeros to whose rows `ilist` the rows of `values` are added."""

    def __call__(self, x: TensorLike, values: TensorLike, ilist: TensorLike) -> Sparse:
        x = T.as_tensor_variable(x)
        count = T.shape(ilist)[0]
        spread = sparse.CSC(T.ones([count], x.dtype), ilist, T.arange(count + 1), [x.shape[0], count])
        rows = T.specify_shape(T.cast(values, x.dtype), [count, x.shape[1]])
        return sparse.true_dot(spread, sparse.csc_from_dense(rows))


def cast(variable: SparseLike, dtype: DTypeLike) -> Sparse:
    """A sparse matrix converted to `dtype`. Its gradient is regular, where that of our own `cast` is structured."""
    x = sparse.as_sparse_variable(variable)
    return sparse.vstack([x], x.format, dtype_name(dtype))


def conj(x: SparseLike) -> Sparse:
    """The complex conjugate of each stored value."""
    x = sparse.as_sparse_variable(x)
    return structure.with_data(x, T.conj(sparse.csm_data(x)))


add_s_s_data = AddSSData()
construct_sparse_from_list = ConstructSparseFromList()
get_item_2lists = GetItem2Lists()
get_item_list = GetItemList()
bcast = Cast("int8")
wcast = Cast("int16")
icast = Cast("int32")
lcast = Cast("int64")
fcast = Cast("float32")
dcast = Cast("float64")
ccast = Cast("complex64")
zcast = Cast("complex128")
