"""Symbolic differentiation."""

from symgraph.compile.verify import verify_grad
from symgraph.errors import DisconnectedInputError, GradientError, NullTypeGradError
from symgraph.ops.autodiff.derivatives import Lop, Rop, subgraph_grad
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.autodiff.gradient_ops import (
    DisconnectedGrad,
    GradClip,
    GradScale,
    UndefinedGrad,
    ZeroGrad,
    disconnected_grad,
    grad_clip,
    grad_scale,
    undefined_grad,
    zero_grad,
)
from symgraph.ops.autodiff.jacobians import hessian, jacobian
from symgraph.ops.autodiff.markers import DisconnectedType, NullType, grad_not_implemented, grad_undefined

consider_constant = zero_grad
disconnected_type = DisconnectedType()

__all__ = [
    "DisconnectedGrad", "DisconnectedInputError", "DisconnectedType", "GradClip", "GradScale", "GradientError", "Lop",
    "NullType", "NullTypeGradError", "Rop", "UndefinedGrad", "ZeroGrad", "consider_constant", "disconnected_grad",
    "disconnected_type", "grad", "grad_clip", "grad_not_implemented", "grad_scale", "grad_undefined", "hessian",
    "jacobian", "subgraph_grad", "undefined_grad", "verify_grad", "zero_grad",
]  # fmt: skip
