"""Sparse matrices in the CSR and CSC formats, whose values are those of `scipy.sparse`."""

from symgraph.ops.sparse.elementwise import (
    arcsin,
    arcsinh,
    arctan,
    arctanh,
    ceil,
    deg2rad,
    expm1,
    floor,
    log1p,
    rad2deg,
    rint,
    sgn,
    sin,
    sinh,
    sqr,
    sqrt,
    structured_add,
    structured_exp,
    structured_log,
    structured_maximum,
    structured_minimum,
    structured_pow,
    structured_sigmoid,
    tan,
    tanh,
    trunc,
)
from symgraph.ops.sparse.functions import cast, diag, hstack, sp_ones_like, sp_zeros_like, square_diagonal, vstack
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
    csc_from_dense,
    csm_data,
    csm_indices,
    csm_indptr,
    csm_properties,
    csm_shape,
    csr_from_dense,
    dense_from_sparse,
    get_item_2lists,
    remove0,
    transpose,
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
csr_fmatrix = SparseType("csr", "float32")
csr_dmatrix = SparseType("csr", "float64")
csc_fmatrix = SparseType("csc", "float32")
csc_dmatrix = SparseType("csc", "float64")

__all__ = [
    "AddSS", "CSC", "CSM", "CSMProperties", "CSR", "DenseFromSparse", "Dot", "HStack", "Remove0", "SparseConstant",
    "SparseFromDense", "SparseTensorSharedVariable", "SparseType", "SparseVariable", "StructuredDot", "Transpose",
    "VStack", "add", "arcsin", "arcsinh", "arctan", "arctanh", "as_sparse", "as_sparse_or_tensor_variable",
    "as_sparse_variable", "cast", "ceil", "clean", "col_scale", "constant", "csc_dmatrix", "csc_fmatrix",
    "csc_from_dense", "csc_matrix", "csm_data", "csm_indices", "csm_indptr", "csm_properties", "csm_shape",
    "csr_dmatrix", "csr_fmatrix", "csr_from_dense", "csr_matrix", "deg2rad", "dense_from_sparse", "diag", "dot",
    "ensure_sorted_indices", "expm1", "floor", "get_item_2lists", "hstack", "log1p", "matrix", "mul", "mul_s_v", "neg",
    "rad2deg", "remove0", "rint", "row_scale", "sampling_dot", "sgn", "shared", "sin", "sinh", "sp_ones_like", "sp_sum",
    "sp_zeros_like", "sqr", "sqrt", "square_diagonal", "structured_add", "structured_add_s_v", "structured_dot",
    "structured_exp", "structured_log", "structured_maximum", "structured_minimum", "structured_pow",
    "structured_sigmoid", "sub", "tan", "tanh", "transpose", "true_dot", "trunc", "vstack",
]  # fmt: skip
