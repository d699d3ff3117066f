"""The Op base class."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from symgraph.config import config
from symgraph.errors import TestValueError, built_at
from symgraph.graph.basic import Apply, Constant, Variable, building
from symgraph.graph.shared import SharedVariable

__all__ = ["Op", "get_test_value"]


class PureOp:
    """What calling an op does. It is a class of its own because Theano programs call `super(Op, self).__call__`."""

    default_output: int | None = None
    make_node: Any

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return_list, name = options.pop("return_list", False), options.pop("name", None)
        node = self.make_node(*inputs, **options)
        if config.compute_test_value != "off" and not building.rewriting:
            compute_test_values(node)
        if self.default_output is None and len(node.outputs) != 1:
            return list(node.outputs)
        result = node.outputs[self.default_output or 0]
        if name is not None:
            result.name = name
        return [result] if return_list else result


class Op(PureOp):
    """An operation. `make_node` and `perform` are enough to run in every mode; the rest is optional.

    - `__props__` names the attributes that make two instances the same op.
    - `grad(inputs, output_grads)` or `L_op(inputs, outputs, output_grads)` gives one gradient for each input.
    - `infer_shape(node, input_shapes)` gives each output's shape, so that asking for it need not run the op.
    - `lower(ctx, node, *inputs)` describes the op as kernels, for every device (see `kernel.lowering`).
    """

    itypes: Sequence[Any] | None = None
    otypes: Sequence[Any] | None = None

    if TYPE_CHECKING:  # subclasses narrow these signatures to their own inputs
        __props__: tuple[str, ...]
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

    def prepare_node(self, node: Apply, storage_map: Any, compute_map: Any, impl: str | None) -> None:
        """Called once for each node, before it is first run."""

    def make_thunk(self, node: Apply, storage_map: Any, compute_map: Any, no_recycling: Any, impl: Any = None) -> Any:
        """A callable that runs the node, in place of `perform`. `storage_map[variable]` is a list of one value."""
        self.prepare_node(node, storage_map, compute_map, "py")
        params = [self.get_params(node)] if hasattr(self, "get_params") else []

        def thunk() -> None:
            inputs = [storage_map[variable][0] for variable in node.inputs]
            self.perform(node, inputs, [storage_map[variable] for variable in node.outputs], *params)
            for variable in node.outputs:
                compute_map[variable][0] = True

        return thunk

    make_py_thunk = make_thunk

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
        kind: Any = type(self)
        return _has_kernels(kind) and all(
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

    @staticmethod
    def _get_test_value(variable: Any) -> Any:
        """Private in Theano too, but its programs' ops call it."""
        return get_test_value(variable)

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


@cache
def _has_kernels(kind: type) -> bool:
    """Whether the class has a `lower` method that no user's subclass has since overruled with a body of its own."""
    for base in kind.__mro__:
        if "lower" in vars(base):
            return callable(vars(base)["lower"])  # in a factorisation, `lower` may be a flag
        if vars(base).keys() & {"perform", "make_thunk"} and not base.__module__.startswith("symgraph."):
            return False
    return False


@cache
def _needs_thunk(kind: type[Op]) -> bool:
    return (
        kind.make_thunk is not Op.make_thunk or kind.prepare_node is not Op.prepare_node or hasattr(kind, "get_params")
    )


class _Thunk:
    """A node's `make_thunk`, with the cells that it reads and writes."""

    def __init__(self, node: Apply) -> None:
        self.cells: dict[Variable, list[Any]] = {variable: [None] for variable in (*node.inputs, *node.outputs)}
        self.inputs, self.outputs, self.lock = list(node.inputs), list(node.outputs), threading.Lock()
        self.run = node.op.make_thunk(node, self.cells, {v: [v in node.inputs] for v in self.cells}, [])

    def __call__(self, inputs: Sequence[Any]) -> list[list[Any]]:
        with self.lock:
            try:
                for variable, value in zip(self.inputs, inputs, strict=True):
                    self.cells[variable][0] = value
                self.run()
                return [list(self.cells[variable]) for variable in self.outputs]
            finally:
                for cell in self.cells.values():
                    cell[0] = None


def _thunk_of(node: Any) -> _Thunk:
    if getattr(node, "thunk", None) is None or node.thunk.inputs != node.inputs:
        node.thunk = _Thunk(node)
    return node.thunk


def run_node(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Call the op's `perform`. An exception keeps its class and gains the op, the values and the user's line."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    inputs = list(inputs)
    for destroyed in getattr(node.op, "destroy_map", {}).values():  # the graph is pure, so such an op gets copies
        for k in destroyed:
            inputs[k] = node.inputs[k].type.copy_value(inputs[k])
    try:
        if _needs_thunk(node.op.__class__):
            storage = _thunk_of(node)(inputs)
        else:
            node.op.perform(node, inputs, storage)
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
        raise TestValueError(f"{variable} has no test value.{built_at(variable)}")
    return variable.type.filter(variable.tag.test_value)


def compute_test_values(node: Apply) -> None:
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
