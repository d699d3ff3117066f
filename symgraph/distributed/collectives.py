"""Ops that every rank runs together. They run on the host; values on a GPU are copied there and back.

The gradients are those of the sum of all the ranks' costs.
"""

from __future__ import annotations

import itertools
import operator

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.distributed import job
from symgraph.graph.op import Effect
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.halves import widely
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable

_turns = itertools.count()


class Collective(TensorOp, Effect[Tensor]):
    """One use of a collective. Each is an op of its own, whose `turn` fixes its order (see `compile/effects.py`)."""

    default_output = 0

    def __init__(self, setting: str | int | None = None) -> None:
        self.setting = setting
        self.turn = next(_turns)

    def __str__(self) -> str:
        name = type(self).__name__
        return name if self.setting is None else f"{name}{{{self.setting}}}"

    def make_node(self, x: TensorLike, token: TensorLike | None = None) -> Node:
        x = as_tensor_variable(x)
        token = as_tensor_variable(np.int64(0) if token is None else token)
        return self.apply_to([x, token], x.dtype, token.dtype)

    def shapes(self, require: Require, x: Dims, token: Dims) -> Shapes:
        return [x, token]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        value = np.asarray(inputs[0], order="C")
        result = self.empty_result(value)
        if job.current is None:
            result[...] = value
        else:
            job.current.agree(f"{self} on {value.dtype} of shape {value.shape}")
            self.communicate(job.current, value.reshape(-1), result.reshape(-1))
        output_storage[0][0] = result
        output_storage[1][0] = inputs[1].copy()

    def empty_result(self, value: np.ndarray) -> np.ndarray:
        return np.empty(value.shape, value.dtype)

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        """Fill `result` from every rank's `value`. Both are flat."""
        raise NotImplementedError

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True, False], [False, False]]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [self.own_share(all_reduce(output_grads[0]), inputs[0], outputs[0]), disconnected()]

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        """The gradient of this rank's `x`, given that of `result` summed over the ranks."""
        raise NotImplementedError


class AllReduce(Collective):
    """`setting` is "sum", "max" or "min"."""

    setting: str

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        operations = {"sum": ranks.mpi.SUM, "max": ranks.mpi.MAX, "min": ranks.mpi.MIN}
        ranks.world.Allreduce(value, result, operations[self.setting])

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return total if self.setting == "sum" else total * math.eq(x, result)


class Broadcast(Collective):
    """`setting` is the root's rank."""

    setting: int
    takes_halves = True

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        result[...] = value
        ranks.world.Bcast(result.view("uint8"), self.setting)

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return total if job.rank() == self.setting else zeros_like(total)


class AllGather(Collective):
    """Its result has a new first axis, with a place for each rank."""

    takes_halves = True

    def shapes(self, require: Require, x: Dims, token: Dims) -> Shapes:
        ranks = require.unknown()  # a graph may be pickled, and run by another number of them
        return [(ranks, *x), token]

    def empty_result(self, value: np.ndarray) -> np.ndarray:
        return np.empty((job.size(), *value.shape), value.dtype)

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        ranks.world.Allgather(value.view("uint8"), result.view("uint8"))

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return total[job.rank()]


def all_reduce(x: TensorLike, op: str = "sum") -> Tensor:
    """The elementwise "sum", "mean", "max" or "min" of every rank's `x`. Halves travel and add up as float32."""
    x = as_tensor_variable(x)
    if op not in ("sum", "mean", "max", "min"):
        raise ValueError(f"all_reduce: op must be sum, mean, max or min, not {op!r}.")
    dtype = x.type.element
    if dtype.is_bool or (dtype.is_complex and op in ("max", "min")):
        raise TypeError(f"all_reduce: MPI has no {op} of {x.dtype}. Cast {x} first.")
    if op == "mean":
        return widely(lambda wide: AllReduce("sum")(wide) / job.size(), x)
    return AllReduce(op)(x)


def broadcast(x: TensorLike, root: int = 0) -> Tensor:
    """The `x` of the rank `root`. The others pass a value of the same shape, which is ignored."""
    if not 0 <= operator.index(root) < job.size():
        raise ValueError(f"broadcast: there is no rank {root} among {job.size()}.")
    return Broadcast(int(root))(x)


def all_gather(x: TensorLike) -> Tensor:
    """Every rank's `x`, stacked in order of rank along a new first axis."""
    return AllGather()(x)
