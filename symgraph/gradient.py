"""Symbolic differentiation."""

from symgraph.compile.verify import verify_grad
from symgraph.errors import DisconnectedInputError, GradientError, NullTypeGradError
from symgraph.ops.grad import grad
from symgraph.ops.markers import DisconnectedType, NullType, grad_not_implemented, grad_undefined

__all__ = [
    "DisconnectedInputError", "DisconnectedType", "GradientError", "NullType", "NullTypeGradError", "grad",
    "grad_not_implemented", "grad_undefined", "verify_grad",
]  # fmt: skip
