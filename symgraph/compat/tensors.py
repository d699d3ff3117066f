"""The functions and ops of `theano.tensor` that only old programs need, built from ours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symgraph import tensor as T
from symgraph.compat.graphs import StandsForBase
from symgraph.graph.basic import Apply
from symgraph.graph.op import Cell, Op
from symgraph.ops import sort
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.type import dtype_name


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: None = None,
    aweights: None = None,
) -> Tensor:
    """`numpy.cov`, without weights: the covariances of the rows of `m` and `y`, or unless `rowvar` their columns."""
    if fweights is not None or aweights is not None:
        raise NotImplementedError("cov: fweights and aweights are not supported.")
    parts = [_as_rows(x, rowvar) for x in (m, y) if x is not None]
    data = T.concatenate(parts) if len(parts) > 1 else parts[0]
    if ddof is None:
        ddof = 0 if bias else 1
    centred = data - data.mean(axis=1, keepdims=True)
    return T.squeeze(T.dot(centred, centred.T) / (data.shape[1] - ddof))


def _as_rows(x: TensorLike, rowvar: bool) -> Tensor:
    x = T.as_tensor_variable(x)
    if x.ndim not in (1, 2):
        raise TypeError(f"cov: expected a vector or a matrix, but {x} is a {x.type}.")
    if x.ndim == 1:
        return T.shape_padleft(x)
    return x if rowvar else x.T


def divmod(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    """The floored quotient and the remainder."""
    return T.int_div(x, y), T.mod(x, y)


def is_flat(var: Tensor, ndim: int | None = None, outdim: int | None = None) -> bool:
    """Whether `var` has rank `ndim`, which was once called `outdim`, and is 1 by default."""
    return var.ndim == (ndim or outdim or 1)


def shape_i(var: TensorLike, i: int, fgraph: object = None) -> Tensor:
    """The size of axis `i`."""
    return T.opt.Shape_i(i)(var)


def scalar_constant(x: TensorLike, name: str | None = None, dtype: DTypeLike = None) -> Tensor:
    """`theano.scalar.constant`."""
    return T.constant(x, name, 0, dtype)


def asarray(a: ArrayLike, dtype: DTypeLike = None, order: Any = None) -> np.ndarray:
    """`numpy.asarray`, which also takes the dtype "floatX"."""
    return np.asarray(a, None if dtype is None else dtype_name(dtype), order)


class CpuContiguous(Op[Tensor]):
    """Its input, on the host and in C order, for an op that hands the memory to a library."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Apply:
        x = T.as_tensor_variable(x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], output_storage: Sequence[Cell]) -> None:
        output_storage[0][0] = np.array(inputs[0], order="C")

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Tensors:
        return output_grads


class SortOp(sort.SortOp, metaclass=StandsForBase):
    """Every kind sorts alike, but Theano's ops of different kinds are unequal."""

    __props__ = ("kind",)  # type: ignore[assignment]  # the base has none

    def __init__(self, kind: str = "quicksort", order: Sequence[str] | None = None) -> None:
        self.kind = kind
        super().__init__(kind, order)


class ArgSortOp(sort.ArgSortOp, metaclass=StandsForBase):
    """Likewise."""

    __props__ = ("kind",)  # type: ignore[assignment]  # the base has none

    def __init__(self, kind: str = "quicksort", order: Sequence[str] | None = None) -> None:
        self.kind = kind
        super().__init__(kind, order)


@dataclass(frozen=True)
class DiffOp:
    """`diff`, with its options fixed."""

    n: int = 1
    axis: int = -1

    def __call__(self, x: TensorLike) -> Tensor:
        return T.extra_ops.diff(x, self.n, self.axis)


@dataclass(frozen=True)
class RepeatOp:
    """`repeat` along one axis."""

    axis: int | None = None

    def __call__(self, x: TensorLike, repeats: TensorLike) -> Tensor:
        return T.repeat(x, repeats, self.axis)


@dataclass(frozen=True)
class ScalarFromTensor:
    """A scalar is a tensor of rank 0 already, so this only checks."""

    def __call__(self, x: TensorLike) -> Tensor:
        return T.as_tensor_variable(x, ndim=0)


class TensorFromScalar(ScalarFromTensor):
    """Likewise."""


cpu_contiguous = CpuContiguous()
scalar_from_tensor = ScalarFromTensor()
tensor_from_scalar = TensorFromScalar()
NoneConst = None  # Theano's stand-in for None among a node's inputs. Functions here take None itself.
