"""Symbolic tensors: `import symgraph.tensor as T`."""

from typing import TYPE_CHECKING
from typing import Any as _Any

from symgraph.compile.verify import verify_grad
from symgraph.errors import NotScalarConstantError, ShapeError
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.op import Op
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
from symgraph.ops.constructors import CONSTRUCTORS as _CONSTRUCTORS
from symgraph.ops.diagonal import AllocDiag, ExtractDiag, alloc_diag, diag, diagonal
from symgraph.ops.dot import BatchedDot, Dot, Gemm, batched_dot, batched_tensordot, dot, matmul, outer, tensordot
from symgraph.ops.elemwise import DimShuffle, Elemwise
from symgraph.ops.grad import grad
from symgraph.ops.indexing import Nonzero, inc_subtensor, nonzero, set_subtensor, take
from symgraph.ops.join import Join, Split, concatenate, horizontal_stack, join, split, stack, stacklists, vertical_stack
from symgraph.ops.math import (
    abs_,
    add,
    allclose,
    and_,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cast,
    ceil,
    clip,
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
    int_div,
    inv,
    invert,
    iround,
    isclose,
    isinf,
    isnan,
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
    round,
    round_half_away_from_zero,
    round_half_to_even,
    second,
    sgn,
    sin,
    sinh,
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
from symgraph.ops.softmax import logsumexp
from symgraph.ops.static import get_scalar_constant_value, get_vector_length
from symgraph.ops.subtensor import (
    AdvancedIncSubtensor,
    AdvancedIncSubtensor1,
    AdvancedSubtensor,
    AdvancedSubtensor1,
    IncSubtensor,
    Subtensor,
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
from symgraph.tensor import fft, nlinalg, nnet, opt, signal, slinalg

Tensor, as_tensor = TensorType, as_tensor_variable
abs, fill, floor_div, power, square, where = abs_, second, int_div, pow, sqr, switch
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = and_, or_, xor, invert

__all__ = [
    "ARange", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", "AdvancedSubtensor", "AdvancedSubtensor1", "All",
    "Alloc", "AllocDiag", "AllocEmpty", "Any", "Apply", "Argmax", "BatchedDot", "CAReduce", "Constant", "DimShuffle",
    "Dot", "Elemwise", "ExtractDiag", "Gemm", "IncSubtensor", "Join", "Max", "Min", "Nonzero", "NotScalarConstantError",
    "Op", "Prod", "Rebroadcast", "Reshape", "Shape", "ShapeError", "SpecifyShape", "Split", "Subtensor", "Sum",
    "Tensor", "TensorConstant", "TensorSharedVariable", "TensorType", "TensorVariable", "Variable", "abs", "abs_",
    "add", "addbroadcast", "all", "all_dtypes", "allclose", "alloc", "alloc_diag", "and_", "any", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "as_tensor",
    "as_tensor_variable", "batched_dot", "batched_tensordot", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor",
    "cast", "ceil", "clip", "complex_dtypes", "concatenate", "constant", "continuous_dtypes", "cos", "cosh", "deg2rad",
    "diag", "diagonal", "discrete_dtypes", "dot", "eq", "exp", "exp2", "expm1", "eye", "fft", "fill", "flatten",
    "float_dtypes", "floor", "floor_div", "ge", "get_scalar_constant_value", "get_vector_length", "grad", "gt",
    "horizontal_stack", "identity_like", "inc_subtensor", "int_div", "int_dtypes", "integer_dtypes", "inv", "invert",
    "iround", "isclose", "isinf", "isnan", "join", "le", "log", "log10", "log1p", "log2", "logsumexp", "lt", "matmul",
    "max", "max_and_argmax", "maximum", "mean", "min", "minimum", "mod", "mul", "neg", "neq", "nlinalg", "nnet",
    "nonzero", "ones", "ones_like", "opt", "or_", "outer", "patternbroadcast", "pow", "power", "prod", "ptp", "rad2deg",
    "reshape", "round", "round_half_away_from_zero", "round_half_to_even", "second", "set_subtensor", "sgn", "shape",
    "shape_padaxis", "shape_padleft", "shape_padright", "signal", "sin", "sinh", "slinalg", "specify_shape", "split",
    "sqr", "sqrt", "square", "squeeze", "stack", "stacklists", "std", "sub", "sum", "swapaxes", "switch", "take", "tan",
    "tanh", "tensor", "tensordot", "transpose", "true_div", "trunc", "uint_dtypes", "unbroadcast", "var", "verify_grad",
    "vertical_stack", "where", "xor", "zeros", "zeros_like",
]  # fmt: skip

globals().update(_CONSTRUCTORS)
__all__ += list(_CONSTRUCTORS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
