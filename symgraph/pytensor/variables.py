"""What stands for each of PyTensor's variables: a tensor for a dense tensor or a scalar, and else an opaque value."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import pytensor.graph.basic as theirs
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

import symgraph.tensor as T
from symgraph.graph.basic import Constant, Variable
from symgraph.graph.shared import Generic
from symgraph.ops.methods import Tensor
from symgraph.ops.static import uniform_value
from symgraph.ops.type import is_tensor

ValueT = TypeVar("ValueT")


class Opaque(Generic):
    """A value that only PyTensor's ops understand, such as a random generator. PyTensor says when to copy one."""

    def copy_value(self, value: ValueT) -> ValueT:
        return value


def is_scalar(x: theirs.Variable) -> bool:
    """Whether its value is a NumPy number, and not an array."""
    return isinstance(x.type, ScalarType)


def is_dense(x: theirs.Variable) -> bool:
    return isinstance(x.type, DenseTensorType | ScalarType)


def stand_in(x: theirs.Variable, with_sizes: bool = True) -> Variable:
    """A new variable, or a constant, of the same type."""
    if not is_dense(x):
        return Constant(Opaque(), x.data) if isinstance(x, theirs.Constant) else Opaque().make_variable(x.name)
    if isinstance(x, theirs.Constant):
        return T.constant(np.asarray(x.data, x.type.dtype))
    shape = () if is_scalar(x) else x.type.shape
    pattern = [size == 1 for size in shape]
    return T.TensorType(x.type.dtype, pattern, shape=shape if with_sizes else None).make_variable(x.name)


def conformed(value: Variable, x: theirs.Variable) -> Variable:
    """`value` with the dtype and the broadcastable axes of `x`. What stands for a scalar may have any rank."""
    if not is_tensor(value):
        return value
    value = T.cast(value, x.type.dtype)
    return value if is_scalar(x) else T.patternbroadcast(value, x.type.broadcastable)


def number(x: Tensor) -> int | float | None:
    """What all the elements of `x` are, if that is one constant."""
    value = uniform_value(x)
    return None if value is None else value.item()
