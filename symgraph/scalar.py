"""Scalar ops, which `tensor.Elemwise` applies to every element, and the means to write one in Python.

Each built-in op is here under its own name (`exp`) and as a class (`Exp`). Calling one applies it to tensors.
"""

from typing import TYPE_CHECKING, Any

from symgraph import tensor as _tensor
from symgraph.ops.elemwise import Elemwise as _Elemwise
from symgraph.ops.math import cast
from symgraph.ops.scalar import Composite
from symgraph.ops.type import as_tensor_variable as as_scalar
from symgraph.ops.type import constant, upcast
from symgraph.ops.user_scalar import (
    BinaryScalarOp,
    Scalar,
    UnaryScalarOp,
    all_types,
    complex_types,
    continuous_types,
    discrete_types,
    float_types,
    int_out,
    int_types,
    integer_types,
    same_out,
    same_out_min8,
    same_out_nobool,
    specific_out,
    transfer_type,
    uint_types,
    upcast_out,
    upcast_out_min8,
    upcast_out_nobool,
    upgrade_to_float,
    upgrade_to_float64,
    upgrade_to_float_no_complex,
)
from symgraph.ops.user_scalar import PythonScalarOp as ScalarOp
from symgraph.ops.user_scalar import class_of as _class_of

get_scalar_type = Scalar

__all__ = [
    "BinaryScalarOp", "Composite", "Scalar", "ScalarOp", "UnaryScalarOp", "all_types", "as_scalar", "cast",
    "complex_types", "constant", "continuous_types", "discrete_types", "float_types", "get_scalar_type", "int_out",
    "int_types", "integer_types", "same_out", "same_out_min8", "same_out_nobool", "specific_out", "transfer_type",
    "uint_types", "upcast", "upcast_out", "upcast_out_min8", "upcast_out_nobool", "upgrade_to_float",
    "upgrade_to_float64", "upgrade_to_float_no_complex",
]  # fmt: skip

# The class names that are not simply the op's name in CamelCase.
_SPELLINGS = """AND ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh Chi2SF Deg2Rad EQ GE GT GammaInc GammaIncC
    GammaLn IsInf IsNan LE LT NEQ OR Rad2Deg XOR"""


def _members() -> dict[str, object]:
    members: dict[str, object] = {kind.dtype: kind for kind in all_types}
    spelling = {name.lower(): name for name in _SPELLINGS.split()}
    for name in _tensor.__all__:
        function = getattr(_tensor, name)
        if isinstance(function, _Elemwise):
            op = function.scalar_op
            camel_case = "".join(word.capitalize() for word in op.name.split("_"))
            class_name = spelling.get(op.name.strip("_"), camel_case)
            members[name] = op
            members[class_name] = _class_of(op, class_name)
    return members


_MEMBERS = _members()
globals().update(_MEMBERS)
__all__ += list(_MEMBERS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
