"""The table of rules, and what a rule is given.

A rule is a function of a `Call`, then of the node's inputs by position, then of its attributes by name. It returns a
variable or a list of them. An input that is left out is None. What one opset has as an attribute and another as an
input is one parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from onnx import GraphProto

import symgraph.tensor as T
from symgraph.dim import Dims, is_natural
from symgraph.graph.basic import Variable
from symgraph.onnx.pieces import Size, scalar
from symgraph.onnx.sizes import Sizes
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import MakeVector, Shape_i
from symgraph.ops.tensor_op import made_by

Ints: TypeAlias = Tensor | Sequence[int]  # an input, or the attribute that it was in an older opset
Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[RuleT], RuleT]:
    """Make a function the rule of these ops."""

    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class NotKnown(UnsupportedError):
    """A rank or the like depends on the values of the model's `inputs`, or if there are none, on its free sizes."""

    def __init__(self, message: str, variable: Variable | None = None) -> None:
        super().__init__(message)
        self.variable = variable
        self.inputs: list[str] = []


@dataclass
class Call:
    """One node, as it is translated."""

    op: str
    opset: int
    outputs: int  # how many the node lists
    known: Sizes
    stored: dict[Variable, np.ndarray]  # the weights' values
    subgraph: Callable[[GraphProto, Sequence[Tensor]], list[Tensor]]  # a branch or a body, on these inputs
    in_loop: bool

    def shape(self, x: Tensor) -> Dims:
        """Formulas, for comparing."""
        return self.known.shape(x)

    def size(self, x: Tensor, axis: int) -> Size:
        """A number if it is known, and else a scalar."""
        size = self.shape(x)[axis]
        return size if isinstance(size, int) else Shape_i(axis % x.ndim)(x)

    def sizes(self, x: Tensor) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.ndim)]

    def setting(self, x: Tensor) -> Tensor:
        """An input that is never trained: if it is an initializer, as a constant."""
        return T.constant(self.stored[x], dtype=x.dtype) if x in self.stored else x

    def value(self, x: Tensor) -> np.ndarray:
        """The value of an input that decides what graph is built."""
        found = self.known.value(self.setting(x))
        if found is None:
            raise NotKnown("one of its inputs decides what graph is built, so must be known as the model is loaded.", x)
        return found

    def ints(self, x: Ints) -> list[int]:
        return [int(n) for n in (self.value(x).flat if isinstance(x, Tensor) else x)]

    def axes(self, x: Ints, rank: int) -> list[int]:
        return [axis_of(axis, rank) for axis in self.ints(x)]

    def elements(self, x: Ints) -> list[Size]:
        """Those of a scalar or a vector of integers. Only their number must be known."""
        if not isinstance(x, Tensor):
            return list(x)
        found = self.known.elements(x)
        if found is None:
            return list(self.ints(x))
        if packed := made_by(x, MakeVector):
            scalars = list(packed.inputs)
        else:
            scalars = [x[k] for k in range(len(found))] if x.ndim else [x]
        pairs = zip(found, scalars, strict=True)
        return [size if isinstance(size, int) else T.cast(scalar, "int64") for size, scalar in pairs]

    def is_natural(self, x: Size) -> bool:
        """Whether no element can be negative."""
        elements = (x,) if isinstance(x, int) else self.known.elements(x)
        return elements is not None and all(map(is_natural, elements))

    def integer(self, x: Tensor | int) -> Size:
        """The one element of a tensor."""
        return x if isinstance(x, int) else self.elements(T.cast(scalar(self.setting(x)), "int64"))[0]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of bounds for rank {rank}.")
    return axis % rank
