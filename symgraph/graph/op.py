"""The Op protocol: every hook through which the compiler asks something of an op."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

from symgraph import forks
from symgraph.config import config
from symgraph.dim import Dim
from symgraph.errors import TestValueError, built_at
from symgraph.graph.basic import Apply, Constant, Type, Variable, VariableT, building, dense_type
from symgraph.graph.batch import Batch
from symgraph.graph.shared import SharedVariable
from symgraph.graph.sizes import goes_by_value
from symgraph.graph.widening import has_halves, lower_widened, perform_widened
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View

__all__ = ["Op", "get_test_value"]

Cell: TypeAlias = list[Any]  # a list of one value, through which an op hands that value over
StorageMap: TypeAlias = Mapping[Variable, Cell]
ComputeMap: TypeAlias = Mapping[Variable, list[bool]]
Evaluator: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]  # from the values of inputs to those of outputs
Linker: TypeAlias = Callable[[Sequence[Variable], Sequence[Variable]], Evaluator]
SymbolicShape: TypeAlias = Sequence[Variable | int]


TheanoHook: TypeAlias = Literal["R_op", "connection_pattern", "destroy_map", "get_params", "grad", "infer_shape"]


class PureOp:
    """What calling an op does. It is a class of its own because Theano programs call `super(Op, self).__call__`."""

    default_output: int | None = None

    if TYPE_CHECKING:

        def make_node(self, *inputs: Any, **options: Any) -> Apply: ...

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """The output of a new node, or the list of them if there are several or `return_list` is set."""
        return_list = options.pop("return_list", False)
        name = options.pop("name", None)
        node = self.make_node(*inputs, **options)
        if config.compute_test_value != "off" and not building.rewriting:
            compute_test_values(node)
        if self.default_output is None and len(node.outputs) != 1:
            return list(node.outputs)
        result = node.outputs[self.default_output or 0]
        if name is not None:
            result.name = name
        return [result] if return_list else result


if TYPE_CHECKING:

    class _OfVariables(PureOp, Generic[VariableT]): ...

else:

    class _OfVariables(PureOp):
        """Lets `Op[Tensor]` be written. Python's own Generic would constrain the order of a user's bases."""

        def __class_getitem__(cls, _):
            return cls


class Op(_OfVariables[VariableT]):
    """An operation. `make_node` and `perform` are enough to run in every mode; every other hook is optional.

    This class declares all that the compiler ever asks of an op:

    - Identity: `__props__` names the attributes that make two instances the same op. See also `mergeable`.
    - Building: `make_node`, or `itypes` and `otypes`.
    - Running in Python: `perform` or `make_thunk`, with `prepare_node`, `get_params`, `destroy_map`, `lazy_inputs`
      and `do_constant_folding`.
    - Derivatives: `grad` or `L_op`, `connection_pattern`, `R_op`.
    - Many examples at once: `batch_node`, with `batches_size_inputs`.
    - Shapes: `infer_shape`. A `TensorOp` gives one shape rule instead, from which its types and checks follow too.
    - Kernels, for every device: `lower_to`, with `lowers`, `size_inputs` and `takes_halves`.
    - Arithmetic on sizes: `is_size_arithmetic`, `as_sizes`, `reads_shape_only`.
    - Facts for rewrites: `repeats_input`, `has_steady_shapes`.

    Theano's optional hooks are declared at the end, for readers and type checkers alone. Its programs tell by
    `hasattr` whether an op has one, and take them from mixins or through `__getattr__`. So we ask `has_hook`.

    Roles that bind the compiler are base classes, so that no attribute can claim one by accident: `Effect` and
    `InnerGraphOp`.
    """

    __props__: tuple[str, ...]  # an op that leaves it out equals only itself
    itypes: Sequence[Type] | None = None
    otypes: Sequence[Type] | None = None

    # Two nodes of equal ops on the same inputs may become one.
    mergeable: bool = True
    # The op needs the shape of its one input, which may be on any device and need never be computed.
    reads_shape_only: bool = False
    # The output holds only elements of the input at this position.
    repeats_input: int | None = None
    # Its kernels give outputs of the same sizes whenever the inputs' are the same, so that a loop could stack them.
    has_steady_shapes: bool = True
    # The kernels of this user's op are right for complex numbers. Otherwise those go to `perform`.
    takes_complex: bool = False
    # It is given float16 and bfloat16 as they are. Otherwise its kernels see float32, and their results are rounded.
    takes_halves: bool = False
    # The same goes for `perform`, unless that is a user's.
    _widens_perform: bool = False
    # `batch_node` is asked even when one of the `size_inputs` differs by example.
    batches_size_inputs: bool = False

    # Building

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        """Check the inputs and return the Apply node. The default needs `itypes` and `otypes`."""
        if self.itypes is None or self.otypes is None:
            raise NotImplementedError(f"{self} needs either a make_node method, or itypes and otypes.")
        if options:
            raise TypeError(f"{self}: unexpected keyword arguments {', '.join(options)}.")
        if len(inputs) != len(self.itypes):
            raise ValueError(f"{self}: expected {len(self.itypes)} inputs, got {len(inputs)}.")
        variables = [kind.filter_variable(value) for kind, value in zip(self.itypes, inputs, strict=True)]
        return Apply(self, variables, [kind() for kind in self.otypes])

    def _vouches_for_sizes(self) -> bool:
        """Whether to believe sizes in the outputs' types, when an input's has some too.

        Theano's ops give their outputs an input's type, as in `x.type()`, whatever they do to its shape.
        """
        return self.otypes is not None or not is_users_op(self)

    # Running in Python

    def perform(self, node: Apply[Op, VariableT], inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        """Compute with NumPy: put output `i` in `output_storage[i][0]`."""
        raise NotImplementedError(f"{self} has no perform method. (C code is never used.)")

    def _enforce_shape_rule(self, node: Apply[Op, VariableT], inputs: Sequence[Any]) -> None:
        """Called before each `perform`. An op with a shape rule applies it here."""

    def prepare_node(
        self, node: Apply[Op, VariableT], storage_map: StorageMap, compute_map: ComputeMap, impl: str | None
    ) -> None:
        """Called once for each node, before it is first run."""

    def make_thunk(
        self,
        node: Apply[Op, VariableT],
        storage_map: StorageMap,
        compute_map: ComputeMap,
        no_recycling: Sequence[Variable],
        impl: str | None = None,
    ) -> Callable[[], object]:
        """A callable that runs the node, in place of `perform`. `storage_map[variable]` is a list of one value."""
        self.prepare_node(node, storage_map, compute_map, "py")
        params = [self.get_params(node)] if has_hook(self, "get_params") else []

        def thunk() -> None:
            inputs = [storage_map[variable][0] for variable in node.inputs]
            self.perform(node, inputs, [storage_map[variable] for variable in node.outputs], *params)
            for variable in node.outputs:
                compute_map[variable][0] = True

        return thunk

    make_py_thunk = make_thunk

    def lazy_inputs(self, node: Apply[Op, VariableT], values: Sequence[Any]) -> Sequence[int]:
        """The positions of the inputs that are needed, given the values known so far, with None for the rest.

        The reference linker asks until it has them all, and computes no others.
        """
        return range(len(node.inputs))

    def do_constant_folding(self, node: Apply[Op, VariableT]) -> bool:
        """Whether to compute the node at compile time when all its inputs are constants."""
        return True

    # Derivatives

    def L_op(
        self, inputs: Sequence[VariableT], outputs: Sequence[VariableT], output_grads: Sequence[VariableT]
    ) -> Sequence[Variable | None]:
        """The gradient of the cost for each input, given that for each output. None stands for zero."""
        if not has_hook(self, "grad"):
            raise NotImplementedError(f"{self} has no gradient: give it a grad method.{built_at(outputs[0].owner)}")
        return self.grad(inputs, output_grads)

    # Many examples at once

    def batch_node(self, node: Apply[Op, VariableT], batch: Batch[VariableT]) -> Sequence[Variable] | None:
        """The stack of each output, for `vmap`, Jacobians and the rewrites of loops. None leaves the node to a loop.

        An output that is the same for all examples may be given as that one value, without the new axis.
        """
        return None

    # Kernels

    def lower_to(self, ctx: Lowering, node: Apply[Op, VariableT], *inputs: Any, **_: Any) -> View | Sequence[View]:
        """Describe the node to `ctx`, once for all devices, and return a view of each output.

        An op names its own inputs in place of `*inputs`. Each is a View, or None if it is among `size_inputs`.
        A method called `lower` is taken for this one.
        """
        raise NotImplementedError(f"{self} has no lower_to method.")

    def _lower_by_shape_rule(
        self, ctx: Lowering, node: Apply[Op, VariableT], *inputs: View | None
    ) -> View | Sequence[View]:
        """How the linker calls `lower_to`. An op with a shape rule applies it here."""
        return self.lower_to(ctx, node, *inputs)

    def lowers(self, node: Apply[Op, VariableT], device: Target) -> bool:
        """Whether `lower_to` can describe this node for `device`. If not, `perform` runs on the host."""
        variables = (*node.inputs, *node.outputs)
        if is_users_op(self) and not self.takes_complex and any(map(_is_complex, variables)):
            return False
        if not has_kernels(self):
            return False
        if all(fits(variable, device) for variable in variables):
            return True
        return self.is_size_arithmetic(node) and goes_by_value(node.outputs[0])  # as in the body of a loop

    def size_inputs(self, node: Apply[Op, VariableT]) -> Sequence[int]:
        """The positions of inputs whose values decide sizes or offsets, and so stay on the host."""
        return ()

    # Arithmetic on sizes

    def is_size_arithmetic(self, node: Apply[Op, VariableT]) -> bool:
        """Whether the node is cheap enough to work out with the sizes, should its inputs be sizes."""
        return False

    def as_sizes(self, node: Apply[Op, VariableT], inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim] | None:
        """The output's elements as Dims, given those of each input; None leaves it to `perform`.

        An op that `reads_shape_only` is given its input's shape.
        """
        return None

    if TYPE_CHECKING:  # Theano's optional hooks
        # For an output, the inputs that `perform` overwrites. The graph is pure, so the op is given copies of those.
        destroy_map: Mapping[int, Sequence[int]]

        def get_params(self, node: Apply[Op, VariableT]) -> object:
            """A further argument for `perform`."""

        def grad(self, inputs: Sequence[VariableT], output_grads: Sequence[VariableT]) -> Sequence[Variable | None]:
            """`L_op`, for a gradient that does not need the outputs."""

        def connection_pattern(self, node: Apply[Op, VariableT]) -> list[list[bool]]:
            """For each input and each output, whether the input's values affect the output's. Without it, all do."""

        def R_op(
            self, inputs: Sequence[VariableT], eval_points: Sequence[VariableT | None]
        ) -> Sequence[Variable | None]:
            """The Jacobian times `eval_points`. Without it, `Rop` differentiates the gradient."""

        def infer_shape(
            self, node: Apply[Op, VariableT], input_shapes: Sequence[SymbolicShape | None]
        ) -> Sequence[SymbolicShape | None]:
            """Each output's shape, so that asking for it need not run the op. None is for what is not a tensor."""

    # Identity

    def _props(self) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in self.__props__])

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return type(other) is type(self) and hasattr(self, "__props__") and self._props() == other._props()

    def __hash__(self) -> int:
        return hash((type(self), self._props())) if hasattr(self, "__props__") else id(self)

    def __str__(self) -> str:
        props = ", ".join(f"{name}={getattr(self, name)!r}" for name in getattr(self, "__props__", ()))
        return type(self).__name__ + (f"{{{props}}}" if props else "")

    def __repr__(self) -> str:
        return str(self)

    @staticmethod
    def _get_test_value(variable: object) -> object:
        """Private in Theano too, but its programs' ops call it."""
        return get_test_value(variable)


class Effect(Op[VariableT]):
    """An op that other processes can observe, such as a collective. All such nodes run, in the order of `turn`.

    Its last input and last output are a token. `function` passes one token through all of them and into a shared
    variable, which turns both demands into ordinary data flow.
    """

    turn: int
    mergeable = False

    def do_constant_folding(self, node: Apply[Op, VariableT]) -> bool:
        return False


class InnerGraphOp(Op[VariableT]):
    """An op that runs a graph of its own, such as a loop's body. Each mode links that graph in its own way."""

    takes_halves = True

    def linked(self, link: Linker) -> Callable[[Apply, Sequence[Any], Sequence[Cell]], None]:
        """A `perform` that runs the inner graph as `link` compiles it, for when Python has to drive the op."""
        raise NotImplementedError


def has_hook(op: Op, name: TheanoHook) -> bool:
    """Whether `op` has one of Theano's optional hooks."""
    return hasattr(op, name)


def defines(op: Op, hook: Callable[..., object]) -> bool:
    """Whether `op` has another version of a base class's method, as in `defines(op, Op.lazy_inputs)`."""
    name = hook.__name__
    return getattr(type(op), name) is not hook or name in vars(op)


def fits(variable: Variable, target: Target) -> bool:
    """Whether kernels on `target` can hold the variable."""
    kind = dense_type(variable)
    return kind is not None and kind.dtype in target.dtypes


def _is_complex(variable: Variable) -> bool:
    kind = dense_type(variable)
    return kind is not None and kind.element.is_complex


def is_users(kind: type) -> bool:
    return not kind.__module__.startswith("symgraph.")


@cache
def _derives_from_users_op(kind: type) -> bool:
    return any(is_users(base) for base in kind.__mro__ if issubclass(base, Op))


def is_users_op(op: Op) -> bool:
    """Whether any of the op's behaviour may be a user's, as it is in the twin of a user's op too."""
    kind: type = type(op)
    return _derives_from_users_op(kind)


@cache
def _kernel_hook(kind: type) -> str | None:
    """The method that gives a class's kernels. None if it has none, or a user's subclass has since overruled it."""
    for base in kind.__mro__:
        own = vars(base)
        if "lower_to" in own and base is not Op:
            return "_lower_by_shape_rule"
        if is_users(base) and callable(own.get("lower")):  # in a factorisation, `lower` may be a flag
            return "lower"
        if is_users(base) and ("perform" in own or "make_thunk" in own):
            return None
    return None


def has_kernels(op: Op) -> bool:
    """Whether the op can describe itself as kernels, for some nodes and devices at least."""
    kind: type = type(op)
    return _kernel_hook(kind) is not None


def lower_node(ctx: Lowering, node: Apply, inputs: Sequence[View | None]) -> object:
    """Whatever the op's `lower_to` returns, which the caller must check."""
    kind: type = type(node.op)
    hook = _kernel_hook(kind) or "_lower_by_shape_rule"
    lower = getattr(node.op, hook)
    return lower_widened(lower, ctx, node, inputs) if _is_widened(node) else lower(ctx, node, *inputs)


def _is_widened(node: Apply) -> bool:
    op = node.op
    only_moves = op.reads_shape_only or op.repeats_input is not None
    return not (op.takes_halves or only_moves) and has_halves(node)


_MEANING = ("make_node", "perform", "make_thunk", "grad", "L_op")


@cache
def _has_batch_rule(kind: type) -> bool:
    for base in kind.__mro__:
        if "batch_node" in vars(base):
            return base is not Op
        if is_users(base) and not vars(base).keys().isdisjoint(_MEANING):
            return False
    return False


def has_batch_rule(op: Op) -> bool:
    """Whether `batch_node` describes the op. A user's subclass that changes the op's meaning does not inherit it."""
    kind: type = type(op)
    return _has_batch_rule(kind)


@cache
def _needs_thunk(kind: type) -> bool:
    overrides = any(getattr(kind, hook.__name__) is not hook for hook in (Op.make_thunk, Op.prepare_node))
    return overrides or hasattr(kind, "get_params")


class NodeThunk:
    """A node's `make_thunk`, with the cells that it reads and writes."""

    def __init__(self, node: Apply) -> None:
        self.inputs = list(node.inputs)
        self.outputs = list(node.outputs)
        self.cells: dict[Variable, Cell] = {variable: [None] for variable in (*self.inputs, *self.outputs)}
        self.lock = forks.renewed_lock()
        computed = {variable: [variable in self.inputs] for variable in self.cells}
        self.run = node.op.make_thunk(node, self.cells, computed, [])

    def __call__(self, inputs: Sequence[object]) -> list[Cell]:
        with self.lock:
            try:
                for variable, value in zip(self.inputs, inputs, strict=True):
                    self.cells[variable][0] = value
                self.run()
                return [list(self.cells[variable]) for variable in self.outputs]
            finally:
                for cell in self.cells.values():
                    cell[0] = None


def _thunk_of(node: Apply) -> NodeThunk:
    if node.thunk is None or node.thunk.inputs != node.inputs:
        node.thunk = NodeThunk(node)
    return node.thunk


def run_node(node: Apply, inputs: Sequence[object]) -> list[Any]:
    """Call the op's `perform`. An exception keeps its class and gains the op, the values and the user's line."""
    op = node.op
    kind: type = type(op)
    storage: list[Cell] = [[None] for _ in node.outputs]
    inputs = list(inputs)
    if has_hook(op, "destroy_map"):
        for k in {k for destroyed in op.destroy_map.values() for k in destroyed}:
            inputs[k] = node.inputs[k].type.copy_value(inputs[k])
    try:
        op._enforce_shape_rule(node, inputs)
        if _needs_thunk(kind):
            storage = _thunk_of(node)(inputs)
        elif op._widens_perform and _is_widened(node) and not is_users_op(op):
            perform_widened(node, inputs, storage)
        else:
            op.perform(node, inputs, storage)
    except Exception as error:
        shapes = ", ".join(str(getattr(value, "shape", type(value).__name__)) for value in inputs)
        add_context(error, f"In {op}, on inputs of shapes {shapes}.{built_at(node)}")
        raise
    return [cell[0] for cell in storage]


def add_context(error: Exception, context: str) -> None:
    """Add a line to an exception's message, or as a note if its class builds the message itself."""
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{error}\n{context}",)
    else:
        error.add_note(context)


def get_test_value(variable: object) -> Any:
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
        message = f"{node.op}: cannot compute a test value: {error}"
        if config.compute_test_value == "raise":
            raise ValueError(message) from None
        if config.compute_test_value == "warn":
            warnings.warn(message, stacklevel=3)
        return
    for output, value in zip(node.outputs, run_node(node, values), strict=True):
        output.tag.test_value = value
