"""Sparse matrices in the CSR and CSC formats, whose values are those of `scipy.sparse`."""

from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING
from typing import Any as _Any

from symgraph.ops.sparse import methods as _methods  # noqa: F401
from symgraph.ops.sparse.math import ELEMENTWISE as _ELEMENTWISE
from symgraph.ops.sparse.math import (
    AddSS,
    Dot,
    StructuredDot,
    add,
    dot,
    mul,
    neg,
    row_scale,
    sampling_dot,
    sp_sum,
    structured_add_s_v,
    structured_dot,
    sub,
    true_dot,
)
from symgraph.ops.sparse.structure import (
    CSC,
    CSM,
    CSR,
    CSMProperties,
    DenseFromSparse,
    HStack,
    Remove0,
    SparseFromDense,
    Transpose,
    VStack,
    cast,
    csc_from_dense,
    csm_data,
    csm_indices,
    csm_indptr,
    csm_properties,
    csm_shape,
    csr_from_dense,
    dense_from_sparse,
    diag,
    get_item_2lists,
    hstack,
    remove0,
    sp_ones_like,
    sp_zeros_like,
    square_diagonal,
    transpose,
    vstack,
)
from symgraph.ops.sparse.type import (
    SparseConstant,
    SparseTensorSharedVariable,
    SparseType,
    SparseVariable,
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    constant,
    csc_matrix,
    csr_matrix,
    matrix,
)
from symgraph.ops.sparse.type import is_sparse as _is_sparse_variable  # noqa: F401
from symgraph.ops.sparse.type import sparse_constructor as shared

as_sparse = ensure_sorted_indices = as_sparse_variable
clean = remove0
col_scale = mul_s_v = mul
csr_fmatrix, csr_dmatrix = SparseType("csr", "float32"), SparseType("csr", "float64")
csc_fmatrix, csc_dmatrix = SparseType("csc", "float32"), SparseType("csc", "float64")

__all__ = [
    "AddSS", "CSC", "CSM", "CSMProperties", "CSR", "DenseFromSparse", "Dot", "HStack", "Remove0", "SparseConstant",
    "SparseFromDense", "SparseTensorSharedVariable", "SparseType", "SparseVariable", "StructuredDot", "Transpose",
    "VStack", "add", "as_sparse", "as_sparse_or_tensor_variable", "as_sparse_variable", "cast", "clean", "col_scale",
    "constant", "csc_dmatrix", "csc_fmatrix", "csc_from_dense", "csc_matrix", "csm_data", "csm_indices", "csm_indptr",
    "csm_properties", "csm_shape", "csr_dmatrix", "csr_fmatrix", "csr_from_dense", "csr_matrix", "dense_from_sparse",
    "diag", "dot", "ensure_sorted_indices", "get_item_2lists", "hstack", "matrix", "mul", "mul_s_v", "neg", "remove0",
    "row_scale", "sampling_dot", "shared", "sp_ones_like", "sp_sum", "sp_zeros_like", "square_diagonal",
    "structured_add_s_v", "structured_dot", "sub", "transpose", "true_dot", "vstack",
]  # fmt: skip

globals().update(_ELEMENTWISE)
__all__ += list(_ELEMENTWISE)

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Callable[..., _Any]: ...
