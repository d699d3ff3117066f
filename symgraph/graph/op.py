"""The Op base class."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from symgraph.config import config
from symgraph.errors import built_at
from symgraph.graph.basic import Apply, Constant, Variable, building
from symgraph.graph.shared import SharedVariable

__all__ = ["Op", "get_test_value"]


class Op:
    """An operation. `make_node` and `perform` are enough to run in every mode; the rest is optional.

    - `__props__` names the attributes that make two instances the same op.
    - `grad(inputs, output_grads)` or `L_op(inputs, outputs, output_grads)` gives one gradient for each input.
    - `infer_shape(node, input_shapes)` gives each output's shape, so that asking for it need not run the op.
    - `lower(ctx, node, *inputs)` describes the op as kernels, for every device (see `kernel.lowering`).
    """

    default_output: int | None = None
    itypes: Sequence[Any] | None = None
    otypes: Sequence[Any] | None = None

    if TYPE_CHECKING:  # subclasses narrow these signatures to their own inputs
        __props__: tuple[str, ...]
        make_node: Any
        lower: Any
    else:

        def make_node(self, *inputs):
            """Check the inputs and return the Apply node. The default needs `itypes` and `otypes`."""
            if self.itypes is None or self.otypes is None:
                raise NotImplementedError(f"{self} needs either a make_node method, or itypes and otypes.")
            if len(inputs) != len(self.itypes):
                raise ValueError(f"{self}: expected {len(self.itypes)} inputs, got {len(inputs)}.")
            inputs = [kind.filter_variable(value) for kind, value in zip(self.itypes, inputs, strict=True)]
            return Apply(self, inputs, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Sequence[list[Any]]) -> None:
        """Compute with NumPy: put output `i` in `output_storage[i][0]`."""
        raise NotImplementedError(f"{self} has no perform method. (C code is never used.)")

    def L_op(self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        """The gradient of the cost for each input, given that for each output."""
        if not hasattr(self, "grad"):
            raise NotImplementedError(f"{self} has no gradient: give it a grad method.{built_at(outputs[0].owner)}")
        return self.grad(inputs, output_grads)

    def do_constant_folding(self, node: Apply) -> bool:
        """Whether to compute the node at compile time when all its inputs are constants."""
        return True

    def lowers(self, node: Apply, device: Any) -> bool:
        """Whether `lower` can describe this node on `device`. If not, `perform` runs on the host."""
        return callable(getattr(self, "lower", None)) and all(  # in a factorisation, `lower` may be a flag
            getattr(v.type, "dense", False) and v.type.dtype in device.dtypes for v in (*node.inputs, *node.outputs)
        )

    def size_inputs(self, node: Apply) -> Sequence[int]:
        """The positions of inputs whose values decide sizes or offsets, and so stay on the host."""
        return ()

    def is_size_arithmetic(self, node: Apply) -> bool:
        """Whether the node is cheap enough to work out with the sizes, should its inputs be sizes."""
        return False

    def as_sizes(self, node: Apply, inputs: Sequence[Sequence[Any]]) -> Sequence[Any] | None:
        """The output's elements as Dims, given those of each input; None leaves it to `perform`."""
        return None

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return_list, name = options.pop("return_list", False), options.pop("name", None)
        node = self.make_node(*inputs, **options)
        if config.compute_test_value != "off" and not building.rewriting:
            _compute_test_values(node)
        if self.default_output is None and len(node.outputs) != 1:
            return list(node.outputs)
        result = node.outputs[self.default_output or 0]
        if name is not None:
            result.name = name
        return [result] if return_list else result

    def _props(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__props__])

    def __eq__(self, other: Any) -> bool:
        return self is other or (
            type(self) is type(other) and hasattr(self, "__props__") and self._props() == other._props()
        )

    def __hash__(self) -> int:
        return hash((type(self), self._props())) if hasattr(self, "__props__") else id(self)

    def __str__(self) -> str:
        props = ", ".join(f"{name}={getattr(self, name)!r}" for name in getattr(self, "__props__", ()))
        return type(self).__name__ + (f"{{{props}}}" if props else "")

    def __repr__(self) -> str:
        return str(self)


def run_node(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Call the op's `perform`. An exception keeps its class and gains the op, the values and the user's line."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, list(inputs), storage)
    except Exception as error:
        shapes = ", ".join(str(getattr(value, "shape", type(value).__name__)) for value in inputs)
        context = f"In {node.op}, on inputs of shapes {shapes}.{built_at(node)}"
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"{error}\n{context}",)
        else:
            error.add_note(context)
        raise
    return [cell[0] for cell in storage]


def get_test_value(variable: Any) -> Any:
    """The value that stands for `variable` under `compute_test_value`. AttributeError if it has none."""
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.container.value
    if not isinstance(variable, Variable):
        return variable
    if not hasattr(variable.tag, "test_value"):
        raise AttributeError(f"{variable} has no test value.{built_at(variable)}")
    return variable.type.filter(variable.tag.test_value)


def _compute_test_values(node: Apply) -> None:
    try:
        values = [get_test_value(variable) for variable in node.inputs]
    except AttributeError as error:
        if config.compute_test_value == "raise":
            raise ValueError(f"{node.op}: cannot compute a test value: {error}") from None
        if config.compute_test_value == "warn":
            warnings.warn(f"{node.op}: cannot compute a test value: {error}", stacklevel=3)
        return
    for output, value in zip(node.outputs, run_node(node, values), strict=True):
        output.tag.test_value = value
