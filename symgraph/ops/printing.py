"""Print, the op that shows a value while a function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.ops.type import as_tensor_variable


def print_attributes(op: Print, value: Any) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(Op):
    """Pass a value on, and print `message` with each of its `attrs`, or call `global_fn(op, value)` instead.

    It runs only if the function needs its result, and hides its input from rewrites.
    """

    __props__ = ("message", "attrs", "global_fn")

    def __init__(
        self, message: str = "", attrs: Sequence[str] = ("__str__",), global_fn: Callable[..., Any] = print_attributes
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def __str__(self) -> str:
        return f"Print{{{self.message}}}"

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) and x.type.device is None else as_tensor_variable(x)
        return Apply(self, [x], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        self.global_fn(self, inputs[0])
        output_storage[0][0] = inputs[0]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return list(output_grads)
