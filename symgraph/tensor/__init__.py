"""Symbolic tensors: `import symgraph.tensor as T`."""

import sys as _sys

import numpy as _np

from symgraph import dtype as _dtype
from symgraph.compile.verify import verify_grad
from symgraph.errors import NotScalarConstantError, ShapeError
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.op import Op
from symgraph.ops import arrays as _arrays
from symgraph.ops import constructors as _constructors
from symgraph.ops import methods as _methods
from symgraph.ops.alloc import (
    Alloc,
    AllocEmpty,
    ARange,
    alloc,
    arange,
    eye,
    identity_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from symgraph.ops.arrange import (
    bartlett,
    fill_diagonal,
    fill_diagonal_offset,
    mgrid,
    ogrid,
    repeat,
    roll,
    tile,
    tri,
    tril,
    triu,
)
from symgraph.ops.arrays import *  # noqa: F403  # the functions of NumPy's that Theano lacks
from symgraph.ops.arrays.elementwise import clip, round
from symgraph.ops.arrays.padding import pad
from symgraph.ops.autodiff.derivatives import Lop, Rop
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.autodiff.gradient_ops import zero_grad as consider_constant
from symgraph.ops.autodiff.jacobians import hessian, jacobian
from symgraph.ops.constructors import *  # noqa: F403  # `matrix`, `ivector`, `dscalars` and the rest
from symgraph.ops.cumulative import cumprod, cumsum
from symgraph.ops.diagonal import AllocDiag, ExtractDiag, alloc_diag, diag, diagonal
from symgraph.ops.dot import BatchedDot, Dot, Gemm, batched_dot, batched_tensordot, dot, matmul, outer, tensordot
from symgraph.ops.einsum import einsum
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.indexing import (
    Nonzero,
    flatnonzero,
    inc_subtensor,
    nonzero,
    nonzero_values,
    set_subtensor,
    take,
    take_along_axis,
)
from symgraph.ops.join import Join, Split, concatenate, horizontal_stack, join, split, stack, stacklists, vertical_stack
from symgraph.ops.math import (
    abs_,
    add,
    allclose,
    and_,
    angle,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cast,
    ceil,
    ceil_intdiv,
    complex,
    complex_from_polar,
    conj,
    cos,
    cosh,
    deg2rad,
    eq,
    exp,
    exp2,
    expm1,
    floor,
    ge,
    gt,
    hypot,
    imag,
    int_div,
    inv,
    invert,
    iround,
    isclose,
    isinf,
    isnan,
    largest,
    le,
    log,
    log1p,
    log2,
    log10,
    lt,
    maximum,
    minimum,
    mod,
    mul,
    neg,
    neq,
    or_,
    pow,
    rad2deg,
    real,
    round_half_away_from_zero,
    round_half_to_even,
    second,
    sgn,
    sin,
    sinh,
    smallest,
    sqr,
    sqrt,
    sub,
    switch,
    tan,
    tanh,
    true_div,
    trunc,
    xor,
)
from symgraph.ops.math import identity as tensor_copy
from symgraph.ops.nnet.softmax import logsumexp
from symgraph.ops.positions import (
    bincount,
    choose,
    inverse_permutation,
    permute_row_elements,
    ravel_multi_index,
    unravel_index,
)
from symgraph.ops.reduce import (
    All,
    Argmax,
    CAReduce,
    Max,
    Min,
    Prod,
    Sum,
    all,
    any,
    argmax,
    argmin,
    max,
    max_and_argmax,
    mean,
    min,
    prod,
    ptp,
    std,
    sum,
    var,
)
from symgraph.ops.reduce import Any_ as Any
from symgraph.ops.shape import (
    Rebroadcast,
    Reshape,
    Shape,
    SpecifyShape,
    addbroadcast,
    flatten,
    patternbroadcast,
    reshape,
    shape,
    shape_padaxis,
    shape_padleft,
    shape_padright,
    specify_shape,
    squeeze,
    swapaxes,
    transpose,
    unbroadcast,
)
from symgraph.ops.sort import argsort, argtopk, searchsorted, sort, topk, topk_and_argtopk
from symgraph.ops.special import (
    chi2sf,
    erf,
    erfc,
    erfcinv,
    erfcx,
    erfinv,
    gamma,
    gammainc,
    gammaincc,
    gammal,
    gammaln,
    gammau,
    i0,
    i1,
    iv,
    j0,
    j1,
    jv,
    log_erfc,
    polygamma,
    psi,
    tri_gamma,
)
from symgraph.ops.stable.functions import log1mexp, logaddexp
from symgraph.ops.static import get_scalar_constant_value, get_vector_length
from symgraph.ops.subtensor import (
    AdvancedIncSubtensor,
    AdvancedIncSubtensor1,
    AdvancedSubtensor,
    AdvancedSubtensor1,
    IncSubtensor,
    Subtensor,
    advanced_inc_subtensor1,
    advanced_set_subtensor1,
    advanced_subtensor1,
)
from symgraph.ops.type import (
    TensorConstant,
    TensorSharedVariable,
    TensorType,
    TensorVariable,
    all_dtypes,
    as_tensor_variable,
    complex_dtypes,
    constant,
    continuous_dtypes,
    discrete_dtypes,
    float_dtypes,
    int_dtypes,
    integer_dtypes,
    tensor,
    uint_dtypes,
)
from symgraph.tensor import (
    extra_ops,
    fft,
    linalg,
    nlinalg,
    nnet,
    opt,
    raw_random,
    rng_mrg,
    shared_randomstreams,
    signal,
    slinalg,
    special,
    vision,
    xlogx,
)

# Other names for the same things.
Tensor = TensorType
as_tensor = as_tensor_variable
abs = abs_
fill = second
floor_div = int_div
power = pow
square = sqr
where = switch
bitwise_and = and_
bitwise_or = or_
bitwise_xor = xor
bitwise_not = invert

# These stay out of `__all__`. A program that imports everything from here and from NumPy means NumPy's, or Python's.
array = asarray = _arrays.creation.asarray
from_dlpack = _arrays.creation.from_dlpack
e = _np.e
inf = _np.inf
nan = _np.nan
newaxis = None
pi = _np.pi
bool = _dtype.BOOL
int8 = _dtype.INT8
int16 = _dtype.INT16
int32 = _dtype.INT32
int64 = _dtype.INT64
uint8 = _dtype.UINT8
uint16 = _dtype.UINT16
uint32 = _dtype.UINT32
uint64 = _dtype.UINT64
float16 = _dtype.FLOAT16
bfloat16 = _dtype.BFLOAT16
float32 = _dtype.FLOAT32
float64 = _dtype.FLOAT64
complex64 = _dtype.COMPLEX64
complex128 = _dtype.COMPLEX128

_here = _sys.modules[__name__]
_methods.COUNTERPARTS["numpy"] = _methods.COUNTERPARTS["numpy.lib.stride_tricks"] = [_here]
_methods.COUNTERPARTS["numpy.fft"] = [fft]
_methods.COUNTERPARTS["numpy.linalg"] = [linalg]
_methods.COUNTERPARTS["scipy.special"] = [special, _here]

__all__ = [
    "ARange", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", "AdvancedSubtensor", "AdvancedSubtensor1", "All",
    "Alloc", "AllocDiag", "AllocEmpty", "Any", "Apply", "Argmax", "BatchedDot", "CAReduce", "Constant", "DimShuffle",
    "Dot", "Elemwise", "ExtractDiag", "Gemm", "IncSubtensor", "Join", "Lop", "Max", "Min", "Nonzero",
    "NotScalarConstantError", "Op", "Prod", "Rebroadcast", "Reshape", "Rop", "Shape", "ShapeError", "SpecifyShape",
    "Split", "Subtensor", "Sum", "Tensor", "TensorConstant", "TensorSharedVariable", "TensorType", "TensorVariable",
    "Variable", "abs", "abs_", "add", "addbroadcast", "advanced_inc_subtensor1", "advanced_set_subtensor1",
    "advanced_subtensor1", "all", "all_dtypes", "allclose", "alloc", "alloc_diag", "and_", "angle", "any", "arange",
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "argtopk",
    "as_tensor", "as_tensor_variable", "bartlett", "batched_dot", "batched_tensordot", "bincount", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil", "ceil_intdiv", "chi2sf", "choose", "clip", "complex",
    "complex_dtypes", "complex_from_polar", "concatenate", "conj", "consider_constant", "constant", "continuous_dtypes",
    "cos", "cosh", "cumprod", "cumsum", "deg2rad", "diag", "diagonal", "discrete_dtypes", "dot", "einsum", "eq", "erf",
    "erfc", "erfcinv", "erfcx", "erfinv", "exp", "exp2", "expm1", "extra_ops", "eye", "fft", "fill", "fill_diagonal",
    "fill_diagonal_offset", "flatnonzero", "flatten", "float_dtypes", "floor", "floor_div", "gamma", "gammainc",
    "gammaincc", "gammal", "gammaln", "gammau", "ge", "get_scalar_constant_value", "get_vector_length", "grad", "gt",
    "hessian", "horizontal_stack", "hypot", "i0", "i1", "identity_like", "imag", "inc_subtensor", "int_div",
    "int_dtypes", "integer_dtypes", "inv", "inverse_permutation", "invert", "iround", "isclose", "isinf", "isnan", "iv",
    "j0", "j1", "jacobian", "join", "jv", "largest", "le", "linalg", "log", "log10", "log1mexp", "log1p", "log2",
    "log_erfc", "logaddexp", "logsumexp", "lt", "matmul", "max", "max_and_argmax", "maximum", "mean", "mgrid", "min",
    "minimum", "mod", "mul", "neg", "neq", "nlinalg", "nnet", "nonzero", "nonzero_values", "ogrid", "ones", "ones_like",
    "opt", "or_", "outer", "pad", "patternbroadcast", "permute_row_elements", "polygamma", "pow", "power", "prod",
    "psi", "ptp", "rad2deg", "ravel_multi_index", "raw_random", "real", "repeat", "reshape", "rng_mrg", "roll", "round",
    "round_half_away_from_zero", "round_half_to_even", "searchsorted", "second", "set_subtensor", "sgn", "shape",
    "shape_padaxis", "shape_padleft", "shape_padright", "shared_randomstreams", "signal", "sin", "sinh", "slinalg",
    "smallest", "sort", "special", "specify_shape", "split", "sqr", "sqrt", "square", "squeeze", "stack", "stacklists",
    "std", "sub", "sum", "swapaxes", "switch", "take", "take_along_axis", "tan", "tanh", "tensor", "tensor_copy",
    "tensordot", "tile", "topk", "topk_and_argtopk", "transpose", "tri", "tri_gamma", "tril", "triu", "true_div",
    "trunc", "uint_dtypes", "unbroadcast", "unravel_index", "var", "verify_grad", "vertical_stack", "vision", "where",
    "xlogx", "xor", "zeros", "zeros_like",
]  # fmt: skip
__all__ += _arrays.__all__
__all__ += _constructors.__all__
