"""Stand-ins that `L_op` returns where an input has no gradient."""

from __future__ import annotations

from symgraph.graph.basic import Variable
from symgraph.graph.shared import Generic


class DisconnectedType(Generic):
    """The type of the gradient of an input that does not affect the outputs' values, such as a size."""


class NullType(Generic):
    """The type of a gradient that is undefined or not implemented. Asking for one raises NullTypeGradError."""

    def __init__(self, why_null: str = "(no reason given)") -> None:
        self.why_null = why_null


def disconnected() -> Variable:
    """The gradient of an input that does not affect the outputs' values."""
    return DisconnectedType()()


def is_disconnected(gradient: Variable) -> bool:
    return isinstance(gradient.type, DisconnectedType)


def grad_undefined(op: object, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """The gradient for input `x_pos` of `op` where it does not exist."""
    return NullType(f"{op}: the gradient for input {x_pos} ({x}) is undefined. {comment}".strip())()


def grad_not_implemented(op: object, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """The gradient for input `x_pos` of `op` where it exists but has not been written."""
    return NullType(f"{op}: the gradient for input {x_pos} ({x}) is not implemented. {comment}".strip())()
