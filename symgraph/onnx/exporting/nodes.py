"""The table of rules, and the ONNX nodes that they build.

A rule is a function of a `Call` and the node's inputs. It gives variables that equal the node's outputs, made of
`standard` nodes and of simpler ops, which have rules in turn. Its results are cast to the outputs' dtypes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

import numpy as np

import symgraph.tensor as T
from symgraph.dtype import as_dtype
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.onnx.pieces import Size
from symgraph.onnx.sizes import Sizes
from symgraph.onnx.standard import CODES
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Shape_i, make_vector

OPSET = 18
IR_VERSION = 8

OpT = TypeVar("OpT", bound=Op, covariant=True)
Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[type, Rule] = {}


def rule(*kinds: type) -> Callable[[RuleT], RuleT]:
    """Make a function the rule of these ops, and of their subclasses."""

    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclass
class Call(Generic[OpT]):
    """One node, as it is translated."""

    op: OpT
    outputs: Sequence[Tensor]
    known: Sizes

    @property
    def out(self) -> Tensor:
        return self.outputs[0]

    def size(self, x: Tensor, axis: int) -> Size:
        """A number if it is known, and else a scalar."""
        size = self.known.shape(x)[axis]
        return size if isinstance(size, int) else Shape_i(axis % x.ndim)(x)

    def sizes(self, x: Tensor) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.ndim)]

    def integer(self, x: Tensor) -> Size:
        value = self.known.value(x)
        return T.cast(x, "int64") if value is None else int(value)


@dataclass
class Subgraph:
    """A branch or a body. It may read the variables around it, and `bindings` gives some of its own their values."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    bindings: Mapping[Variable, Tensor] = field(default_factory=dict)


class Standard(Op):
    """A node of ONNX, which is written as it stands and never run here. Its subgraphs also read `captured`."""

    def __init__(self, kind: str, attributes: Mapping[str, object], captured: Sequence[Variable] = ()) -> None:
        self.kind = kind
        self.attributes = attributes
        self.captured = captured

    def __str__(self) -> str:
        return self.kind

    def on(self, inputs: Sequence[Tensor], models: Sequence[Tensor]) -> list[Tensor]:
        """Outputs of the same types as `models`."""
        outputs = [typed(x.dtype, x.broadcastable) for x in models]
        Apply(self, inputs, outputs)
        return outputs


def typed(dtype: str, axes: int | Sequence[bool]) -> Tensor:
    """A new variable of this rank or pattern."""
    return T.TensorVariable(T.TensorType(dtype, (False,) * axes if isinstance(axes, int) else axes))


def standard(kind: str, *inputs: Tensor, gives: Tensor | None = None, **attributes: object) -> Tensor:
    """A node with one output, whose type is that of `gives` or else of the first input."""
    return Standard(kind, attributes).on(inputs, [inputs[0] if gives is None else gives])[0]


def vector(sizes: Sequence[Size]) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return T.constant(np.array(sizes, "int64"), dtype="int64")
    return make_vector(*sizes)


def converted(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if isinstance(x, T.TensorConstant) and np.can_cast(x.data.dtype, dtype):
        return T.TensorType(dtype, x.broadcastable).make_constant(x.data.astype(dtype))
    return standard("Cast", x, gives=typed(dtype, x.broadcastable), to=CODES[dtype])


def working(dtype: str, signed: bool = True) -> str:
    """The dtype to compute in, since runtimes have few kernels for others. Unless `signed`, uint64 keeps its order."""
    element = as_dtype(dtype)
    if element.is_float:
        return "float32" if element.is_half else str(dtype)
    if dtype == "uint64" and not signed:
        return "uint64"
    return "int32" if element.bits < 32 or dtype == "int32" else "int64"


def worked(x: Tensor) -> Tensor:
    return converted(x, working(x.dtype))


def ordered(x: Tensor) -> Tensor:
    """`x` in a working dtype that sorts as it does."""
    return worked(x) + np.int64(-(2**63)) if x.dtype == "uint64" else worked(x)
