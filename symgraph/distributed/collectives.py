"""Ops that every rank runs together. They run on the host; values on a GPU are copied there and back.

The gradients are those of the sum of all the ranks' costs.
"""

from __future__ import annotations

import itertools
import operator

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.distributed import job
from symgraph.dtype import FLOAT64, as_dtype
from symgraph.graph.op import Effect
from symgraph.ops import math, reduce
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

MOST_BYTES = 2**28  # in a message. Before version 4, MPI counts in 32 bits.

_turns = itertools.count()


def _pieces(flat: np.ndarray) -> list[slice]:
    length = max(MOST_BYTES // flat.itemsize, 1)
    return [slice(start, start + length) for start in range(0, len(flat), length)]


def _flipped(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The bits of numbers of `dtype` as signed integers that are in the same order; or the other way round."""
    limits = np.iinfo(bits.dtype)
    if dtype.kind == "f":
        return np.where(bits < 0, bits ^ limits.max, bits)
    return bits ^ limits.min if dtype.kind == "u" else bits.copy()


def _keys(value: np.ndarray, is_max: bool) -> np.ndarray:
    """Signed integers to compare in place of `value`, since MPI loses NaN, and some misread unsigned ones."""
    keys = _flipped(value.view(f"int{8 * value.itemsize}"), value.dtype)
    if value.dtype.kind == "f":  # both limits are the keys of a NaN
        keys[np.isnan(value)] = np.iinfo(keys.dtype).max if is_max else np.iinfo(keys.dtype).min
    return keys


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
        for piece in _pieces(value):
            if self.setting == "sum":
                ranks.world.Allreduce(value[piece], result[piece], ranks.mpi.SUM)
            else:
                keys = _keys(value[piece], is_max=self.setting == "max")
                ranks.world.Allreduce(ranks.mpi.IN_PLACE, keys, getattr(ranks.mpi, self.setting.upper()))
                result[piece] = _flipped(keys, value.dtype).view(value.dtype)

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return total if self.setting == "sum" else total * math.eq(x, result)


class Broadcast(Collective):
    """`setting` is the root's rank."""

    setting: int
    takes_halves = True

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        result[...] = value
        for piece in _pieces(result):
            ranks.world.Bcast(result[piece].view("uint8"), self.setting)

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
        if result.nbytes <= MOST_BYTES:
            ranks.world.Allgather(value.view("uint8"), result.view("uint8"))
            return
        rows = result.reshape(ranks.size, -1)
        rows[ranks.rank] = value
        for root, row in enumerate(rows):
            for piece in _pieces(row):
                ranks.world.Bcast(row[piece].view("uint8"), root)

    def own_share(self, total: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return total[job.rank()]


def all_reduce(x: TensorLike, op: str = "sum") -> Tensor:
    """The elementwise "sum", "mean", "max" or "min" of every rank's `x`.

    It has the dtype and the value that the same reduction of all those arrays would have in one process.
    """
    x = as_tensor_variable(x)
    if op not in ("sum", "mean", "max", "min"):
        raise ValueError(f"all_reduce: op must be sum, mean, max or min, not {op!r}.")
    element = x.type.element
    extreme = {"max": reduce.max, "min": reduce.min}.get(op)
    if extreme is not None:
        return extreme(all_gather(x), 0) if element.is_complex else AllReduce(op)(x)

    dtype = reduce.sum(x).dtype if op == "sum" else reduce.mean(x).dtype
    if element.is_discrete:
        wide = dtype
    elif job.size() > 2:  # the sum of two is rounded only once as it is
        wide = upcast(dtype, FLOAT64)
    else:
        wide = element.compute
    total = math.cast(AllReduce("sum")(math.cast(x, wide)), as_dtype(dtype).compute)
    return math.cast(total if op == "sum" else total / job.size(), dtype)


def broadcast(x: TensorLike, root: int = 0) -> Tensor:
    """The `x` of the rank `root`. The others pass a value of the same shape, which is ignored."""
    if not 0 <= operator.index(root) < job.size():
        raise ValueError(f"broadcast: there is no rank {root} among {job.size()}.")
    return Broadcast(int(root))(x)


def all_gather(x: TensorLike) -> Tensor:
    """Every rank's `x`, stacked in order of rank along a new first axis."""
    return AllGather()(x)
