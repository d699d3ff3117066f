"""Ops that every rank runs together. They run on the host; values on a GPU are copied there and back.

The gradients are those of the sum of all the ranks' costs.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.distributed import job
from symgraph.graph.basic import Apply
from symgraph.graph.op import Effect
from symgraph.ops import math
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.type import as_tensor_variable

_turns = itertools.count()


class Collective(Effect):
    """One use of a collective. Each is an op of its own, whose `turn` fixes its order (see `compile/effects.py`)."""

    default_output = 0
    new_axes: Sequence[bool] = ()

    def __init__(self, setting: Any = None) -> None:
        self.setting, self.turn = setting, next(_turns)

    def __str__(self) -> str:
        return type(self).__name__ + f"{{{self.setting}}}" * (self.setting is not None)

    def make_node(self, x: Any, token: Any = None) -> Apply:
        x, token = as_tensor_variable(x), as_tensor_variable(np.int64(0) if token is None else token)
        return Apply(self, [x, token], [output(x.dtype, [*self.new_axes, *x.broadcastable]), token.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        value = np.asarray(inputs[0], order="C")
        result = np.empty((job.size(),) * len(self.new_axes) + value.shape, value.dtype)
        if job.current is None:
            result[...] = value
        else:
            job.current.agree(f"{self} on {value.dtype} of shape {value.shape}")
            self.communicate(job.current, value.reshape(-1), result.reshape(-1))
        output_storage[0][0], output_storage[1][0] = result, inputs[1].copy()

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        raise NotImplementedError

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[*[job.size()] * len(self.new_axes), *shapes[0]], []]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False], [False, False]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [self.own_share(all_reduce(output_grads[0]), inputs[0], outputs[0]), disconnected()]

    def own_share(self, total: Any, x: Any, result: Any) -> Any:
        """The gradient of this rank's `x`, given that of `result` summed over the ranks."""
        raise NotImplementedError


class AllReduce(Collective):
    """`setting` is "sum", "max" or "min"."""

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        ranks.world.Allreduce(value, result, getattr(ranks.mpi, self.setting.upper()))

    def own_share(self, total: Any, x: Any, result: Any) -> Any:
        return total if self.setting == "sum" else total * math.eq(x, result)


class Broadcast(Collective):
    """`setting` is the root's rank."""

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        result[...] = value
        ranks.world.Bcast(result.view("uint8"), self.setting)

    def own_share(self, total: Any, x: Any, result: Any) -> Any:
        return total if job.rank() == self.setting else zeros_like(total)


class AllGather(Collective):
    new_axes = (False,)

    def communicate(self, ranks: job.Job, value: np.ndarray, result: np.ndarray) -> None:
        ranks.world.Allgather(value.view("uint8"), result.view("uint8"))

    def own_share(self, total: Any, x: Any, result: Any) -> Any:
        return total[job.rank()]


def all_reduce(x: Any, op: str = "sum") -> Any:
    """The elementwise "sum", "mean", "max" or "min" of every rank's `x`."""
    x = as_tensor_variable(x)
    if op not in ("sum", "mean", "max", "min"):
        raise ValueError(f"all_reduce: op must be sum, mean, max or min, not {op!r}.")
    if x.dtype in ("bool", "float16") or (x.dtype.startswith("complex") and op in ("max", "min")):
        raise TypeError(f"all_reduce: MPI has no {op} of {x.dtype}. Cast {x} first.")
    return AllReduce("sum")(x) / job.size() if op == "mean" else AllReduce(op)(x)


def broadcast(x: Any, root: int = 0) -> Any:
    """The `x` of the rank `root`. The others pass a value of the same shape, which is ignored."""
    if not 0 <= operator.index(root) < job.size():
        raise ValueError(f"broadcast: there is no rank {root} among {job.size()}.")
    return Broadcast(int(root))(x)


def all_gather(x: Any) -> Any:
    """Every rank's `x`, stacked in order of rank along a new first axis."""
    return AllGather()(x)
