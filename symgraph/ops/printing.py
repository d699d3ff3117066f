"""Print, the op that shows a value while a function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Cell, Op
from symgraph.ops.ifelse import as_host_variable
from symgraph.ops.methods import TensorLike
from symgraph.ops.tensor_op import Gradients


def print_attributes(op: Print, value: object) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(Op):
    """Pass a value on, and print `message` with each of its `attrs`, or call `global_fn(op, value)` instead.

    It runs only if the function needs its result, and hides its input from rewrites.
    """

    __props__ = ("message", "attrs", "global_fn")

    def __init__(
        self,
        message: str = "",
        attrs: Sequence[str] = ("__str__",),
        global_fn: Callable[..., object] = print_attributes,
    ) -> None:
        self.message = message
        self.attrs = tuple(attrs)
        self.global_fn = global_fn

    def __str__(self) -> str:
        return f"Print{{{self.message}}}"

    def make_node(self, x: TensorLike) -> Apply:
        variable = as_host_variable(x)
        return Apply(self, [variable], [variable.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        self.global_fn(self, inputs[0])
        output_storage[0][0] = inputs[0]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        return list(output_grads)
