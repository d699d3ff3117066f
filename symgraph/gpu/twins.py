"""Twins: the names that host ops take on a device. A twin inherits its shape, gradient and lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np

from symgraph.gpu.sparse import GpuSparse
from symgraph.gpu.transfers import in_context, type_in_context
from symgraph.gpu.type import UNSET, infer_context_name, tensor_type
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.op import Cell, InnerGraphOp, Linker, Op, is_users
from symgraph.link.thunks import Perform
from symgraph.ops import alloc, diagonal, dot, elemwise, join, reduce, shape, subtensor
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.nnet import softmax
from symgraph.ops.static import uniform_value
from symgraph.ops.tensor_op import Gradients, Node
from symgraph.ops.type import as_tensor_variable
from symgraph.opt.registry import DeviceOp

_TWINS: dict[type[Op], type[Twin]] = {}  # for a host op's class, the twin that placement uses


def _on_host(
    perform: Callable[..., None], node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]
) -> None:
    values = [x.to_scipy() if isinstance(x, GpuSparse) else np.asarray(x) for x in inputs]
    perform(node, values, output_storage)
    for out, cell in zip(node.outputs, output_storage, strict=True):
        cell[0] = out.type.filter(cell[0], allow_downcast=True)


class StandIn(DeviceOp[Tensor]):
    """An op that means on a device what the op `host` means on the host."""

    host: Op[Tensor]

    def perform(self, node: Node, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        _on_host(self.host.perform, node, inputs, output_storage)

    def linked(self, link: Linker) -> Perform:
        """As for a host op that has an inner graph, whose variables are the host's too."""
        assert isinstance(self.host, InnerGraphOp)
        return partial(_on_host, self.host.linked(link))

    def grad(self, inputs: Tensors, output_grads: Tensors) -> Gradients:
        """The host op's gradient, for a subclass to build on."""
        on_host = [as_tensor_variable(x) for x in inputs]
        outputs = [tensor_type(out).on_host().make_variable() for out in self.make_node(*inputs).outputs]
        Apply(self.host, on_host, outputs)
        return self.host.L_op(on_host, outputs, output_grads)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        if "grad" in self._overridden():
            return self.grad(inputs, output_grads)
        return self.host.L_op([*map(as_tensor_variable, inputs)], [*map(as_tensor_variable, outputs)], output_grads)

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def is_size_arithmetic(self, node: Node) -> bool:
        return False

    def _overridden(self) -> set[str]:
        """The names that a user's subclass defines. Those of a user's host op do not count."""
        subclasses = [base for base in type(self).__mro__ if is_users(base) and not isinstance(self.host, base)]
        return {name for base in subclasses for name in vars(base) if not name.startswith("__")}


class Twin(StandIn):
    """The op `host`, run in the context named `context_name`. Its arguments are those of the host op.

    A twin lists `Twin` and then its host op's class as its bases. A subclass of a twin has the same host op, and is
    also told apart by any `__props__` of its own.
    """

    host_class: ClassVar[type[Op[Tensor]]]
    context_name: str | None
    _own_props: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if Twin in cls.__bases__:
            cls.host_class = cls.__bases__[-1]
            if not is_users(cls):
                _TWINS.setdefault(cls.host_class, cls)
        if "__props__" in vars(cls):
            cls._own_props = tuple(vars(cls)["__props__"])

    def __init__(self, *args: Any, context_name: str | None = UNSET, **options: Any) -> None:
        self._become(self.host_class(*args, **options), context_name)

    def _become(self, host: Op, context_name: str | None) -> None:
        vars(self).update(vars(host), host=host, context_name=context_name)

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _is_for_placement(self) -> bool:
        return type(self) is _TWINS.get(self.host_class)

    def is_only_a_name(self) -> bool:
        """Whether `host` does all that this op does: no subclass has its own version of anything."""
        return not any(hasattr(self.host_class, name) for name in self._overridden())

    def _props(self) -> tuple[object, ...]:
        return self.host, self.context_name, *[getattr(self, name) for name in self._own_props]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash(self._props())

    def __str__(self) -> str:
        if self._is_for_placement():
            return f"Gpu{self.host}"
        return type(self).__name__ + str(self.host).removeprefix(self.host_class.__name__)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        if self._is_for_placement():  # its class may have been made on demand, and so have no name to be found by
            return twin_of, (self.host, self.context_name), vars(self)
        return super().__reduce_ex__(protocol)

    def make_node(self, *inputs: Any, **options: Any) -> Node:
        name = infer_context_name(*inputs) if self.context_name == UNSET else self.context_name
        node = self.host.make_node(*inputs, **options)
        sizes = node.op.size_inputs(node)
        moved = [x if k in sizes or isinstance(x, Constant) else in_context(x, name) for k, x in enumerate(node.inputs)]
        return node_on_device(self._settled(node.op, name), moved, node.outputs, name)

    def _settled(self, host: Op, context_name: str | None) -> Twin:
        """The op for a node. The context is known by now, and the host op may have filled in its defaults."""
        if host == self.host and context_name == self.context_name:
            return self
        if type(host) is not type(self.host):
            return twin_of(host, context_name)
        twin = self._copy()
        twin._become(host, context_name)
        return twin


def twin_class(host_class: type[Op]) -> type[Twin]:
    """The twin of an op class. Any op that has `lower_to` gets one, a user's too."""
    if host_class not in _TWINS:
        type(f"Gpu{host_class.__name__}", (Twin, host_class), {"__doc__": Twin.__doc__})  # which registers itself
    return _TWINS[host_class]


def twin_of(host: Op, context_name: str | None) -> Twin:
    """The twin of an op."""
    twin = object.__new__(twin_class(type(host)))
    twin._become(host, context_name)
    return twin


def node_on_device(
    op: Op, inputs: Sequence[Variable], host_outputs: Sequence[Variable], context_name: str | None
) -> Node:
    """A node whose outputs are like `host_outputs`, but in the context named `context_name`."""
    outputs = [type_in_context(out, context_name).make_variable() for out in host_outputs]
    return Apply(op, inputs, outputs)  # type: ignore[arg-type]  # an op that lowers reads only tensors


def is_all_zero_bits(value: Variable) -> bool:
    """Whether it is a constant with no bit set. -0.0 equals 0, but has one."""
    element = uniform_value(value) if isinstance(value, Constant) else None
    return element is not None and not any(element.tobytes())


class GpuAlloc(Twin, alloc.Alloc):
    """`alloc` on a device. On a node, `memset_0` shows that every bit of the value is known to be 0."""

    memset_0 = False

    def __init__(self, context_name: str | None = None, memset_0: bool = False) -> None:
        super().__init__(context_name=context_name)
        self.memset_0 = memset_0

    def labelled(self, memset_0: bool) -> Self:
        op = self._copy()
        op.memset_0 = memset_0
        return op

    def _props(self) -> tuple[object, ...]:
        return *super()._props(), self.memset_0

    def __str__(self) -> str:
        name = f"{type(self).__name__}<{self.context_name}>"
        return f"{name}{{memset_0=True}}" if self.memset_0 else name

    def make_node(self, value: TensorLike, *shape: TensorLike) -> Node:
        node = super().make_node(value, *shape)
        if isinstance(node.op, GpuAlloc) and node.op.memset_0 and not is_all_zero_bits(node.inputs[0]):
            node.op = node.op.labelled(False)
        return node


class GpuAllocEmpty(Twin, alloc.AllocEmpty):
    """A device array whose contents are undefined."""

    def __init__(self, dtype: DTypeLike, context_name: str | None = None) -> None:
        super().__init__(dtype, context_name=context_name)


class GpuAllocDiag(Twin, diagonal.AllocDiag):
    """`AllocDiag` on a device. It takes that op's arguments, and `context_name`."""


class GpuExtractDiag(Twin, diagonal.ExtractDiag):
    """`ExtractDiag` on a device. It takes that op's arguments, and `context_name`."""


class GpuARange(Twin, alloc.ARange):
    """`ARange` on a device. It takes that op's arguments, and `context_name`."""


class GpuElemwise(Twin, elemwise.Elemwise):
    """`Elemwise` on a device. It takes that op's arguments, and `context_name`."""


class GpuDimShuffle(Twin, elemwise.DimShuffle):
    """`DimShuffle` on a device. It takes that op's arguments, and `context_name`."""


class GpuReshape(Twin, shape.Reshape):
    """`Reshape` on a device. It takes that op's arguments, and `context_name`."""


class GpuJoin(Twin, join.Join):
    """`Join` on a device. It takes that op's arguments, and `context_name`."""


class GpuSplit(Twin, join.Split):
    """`Split` on a device. It takes that op's arguments, and `context_name`."""


class GpuCAReduce(Twin, reduce.CAReduce):
    """`CAReduce` on a device. It takes that op's arguments, and `context_name`."""


class GpuSum(Twin, reduce.Sum):
    """`Sum` on a device. It takes that op's arguments, and `context_name`."""


class GpuArgmax(Twin, reduce.Argmax):
    """`Argmax` on a device. It takes that op's arguments, and `context_name`."""


class GpuSubtensor(Twin, subtensor.Subtensor):
    """`Subtensor` on a device. It takes that op's arguments, and `context_name`."""


class GpuIncSubtensor(Twin, subtensor.IncSubtensor):
    """`IncSubtensor` on a device. It takes that op's arguments, and `context_name`."""


class GpuAdvancedSubtensor(Twin, subtensor.AdvancedSubtensor):
    """`AdvancedSubtensor` on a device. It takes that op's arguments, and `context_name`."""


class GpuAdvancedSubtensor1(Twin, subtensor.AdvancedSubtensor1):
    """`AdvancedSubtensor1` on a device. It takes that op's arguments, and `context_name`."""


class GpuAdvancedIncSubtensor(Twin, subtensor.AdvancedIncSubtensor):
    """`AdvancedIncSubtensor` on a device. It takes that op's arguments, and `context_name`."""


class GpuAdvancedIncSubtensor1(Twin, subtensor.AdvancedIncSubtensor1):
    """`AdvancedIncSubtensor1` on a device. It takes that op's arguments, and `context_name`."""


class GpuDot(Twin, dot.Dot):
    """`Dot` on a device. It takes that op's arguments, and `context_name`."""


class GpuGemm(Twin, dot.Gemm):
    """`Gemm` on a device. It takes that op's arguments, and `context_name`."""


class GpuBatchedDot(Twin, dot.BatchedDot):
    """`BatchedDot` on a device. It takes that op's arguments, and `context_name`."""


class GpuSoftmax(Twin, softmax.Softmax):
    """`Softmax` on a device. It takes that op's arguments, and `context_name`."""


class GpuLogSoftmax(Twin, softmax.LogSoftmax):
    """`LogSoftmax` on a device. It takes that op's arguments, and `context_name`."""
