"""Ops on matrices that take any number of leading batch axes, and are declared by what they do to one matrix."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.stacks import failure
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import swapaxes
from symgraph.ops.tensor_op import Node, TensorOp
from symgraph.ops.type import as_tensor_variable

Core: TypeAlias = tuple[str, ...]  # a name for each of the last axes of an input or an output
T = TypeVar("T")

NOT_SQUARE = "expected a square matrix, but the shape is {{}}: {name} has {{}} rows and {{}} columns."
MISFIT = "{other} of shape {{}} does not fit {name} of shape {{}}: the sizes {{}} and {{}} must be equal."
OTHER_BATCH = "the batch axes of {other} of shape {{}} do not fit those of {name} of shape {{}}: {{}} is not {{}}."


class Signature(NamedTuple):
    """The core axes of each array that an op takes and gives."""

    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]


@cache
def parse(signature: str) -> Signature:
    """Read one like "(n,n),(n,k)->(n,k)"."""
    sides = [re.findall(r"\((.*?)\)", side) for side in signature.split("->")]
    return Signature(*[tuple([tuple(re.findall(r"\w+", core)) for core in side]) for side in sides])


class _Seen(NamedTuple):
    """A size, and the input that first had it."""

    size: Dim
    position: int


class StackOp(TensorOp):
    """An op whose `signature`, such as "(n,n),(n,k)->(n,k)", names the last axes of each input and output.

    Axes before those are batch axes. They line up from the right and broadcastable ones are repeated, as in an
    elementwise op, and every output has them all. The shape rule, its errors and the rule under `vmap` follow.
    An `L_op` with several inputs sums each gradient over the repeats, with `unbroadcast_gradient`.
    """

    signature: str
    argument_names: Sequence[str] = ("a", "b")  # for errors
    misfit = MISFIT

    def cores(self, ranks: Sequence[int]) -> Signature:
        """The signature for inputs of these ranks."""
        return parse(self.signature)

    def derived_sizes(self, sizes: dict[str, Dim]) -> dict[str, Dim]:
        """Those that only outputs have, given the inputs'."""
        return {}

    def check_ranks(self, inputs: Tensors) -> None:
        """For `make_node`: TypeError unless each input has its core axes."""
        ranks = [x.ndim for x in inputs]
        cores = self.cores(ranks).inputs
        for name, x, core in zip(self.argument_names, inputs, cores, strict=False):
            if x.ndim < len(core):
                wanted = "a matrix" if len(core) == 2 else "a vector"
                raise TypeError(f"{self}: expected {wanted}, or a stack of them, as {name}; got ranks {ranks}.")

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        signature = self.cores([len(shape) for shape in inputs])
        sizes = self._core_sizes(require, inputs, signature.inputs)
        sizes |= self.derived_sizes(sizes)
        batch = self._batch_sizes(require, inputs, signature.inputs)
        # An output that is shaped like an input has that input's broadcastable axes, and not those of another.
        alike = {core: shape[len(shape) - len(core) :] for shape, core in zip(inputs, signature.inputs, strict=True)}
        results = []
        for core in signature.outputs:
            found = [sizes[name] for name in core]
            results.append((*batch, *map(_own_unless_known, alike.get(core, found), found)))
        return results

    def _core_sizes(self, require: Require, inputs: Sequence[Dims], cores: Sequence[Core]) -> dict[str, Dim]:
        seen: dict[str, _Seen] = {}
        for position, (shape, core) in enumerate(zip(inputs, cores, strict=True)):
            for name, size in zip(core, shape[len(shape) - len(core) :], strict=True):
                if name not in seen:
                    seen[name] = _Seen(size, position)
                    continue
                if seen[name].position == position:
                    message = NOT_SQUARE.format(name=self.argument_names[position])
                    size = require.same(shape[-2], size, message, shape, *shape[-2:], kind=np.linalg.LinAlgError)
                else:
                    size = self._agree(require, self.misfit, inputs, _Seen(size, position), seen[name])
                seen[name] = seen[name]._replace(size=size)
        return {name: first.size for name, first in seen.items()}

    def _batch_sizes(self, require: Require, inputs: Sequence[Dims], cores: Sequence[Core]) -> list[Dim]:
        ranks = [len(shape) - len(core) for shape, core in zip(inputs, cores, strict=True)]
        seen: dict[int, _Seen] = {}  # by the axis of the result
        for position, (shape, rank) in enumerate(zip(inputs, ranks, strict=True)):
            for own in range(rank):
                if require.broadcastable(position)[own]:
                    continue
                axis = max(ranks) - rank + own
                found = _Seen(shape[own], position)
                if axis in seen:
                    found = seen[axis]._replace(size=self._agree(require, OTHER_BATCH, inputs, found, seen[axis]))
                seen[axis] = found
        return [seen[axis].size if axis in seen else 1 for axis in range(max(ranks))]

    def _agree(self, require: Require, message: str, inputs: Sequence[Dims], own: _Seen, other: _Seen) -> Dim:
        message = message.format(name=self.argument_names[own.position], other=self.argument_names[other.position])
        shapes = inputs[other.position], inputs[own.position]
        return require.same(own.size, other.size, message, *shapes, other.size, own.size)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Sequence[Tensor] | None:
        """The mapped axis is one more batch axis, in front of all the others."""
        return self.results(*self.with_mapped_axis(node, batch))

    def with_mapped_axis(self, node: Node, batch: Batch[Tensor]) -> list[Tensor]:
        cores = self.cores([x.ndim for x in node.inputs]).inputs
        batch_rank = max(x.ndim - len(core) for x, core in zip(node.inputs, cores, strict=True))
        operands = []
        for x, core, is_mapped in zip(batch.inputs, cores, batch.mapped, strict=True):
            missing = 1 + batch_rank + len(core) - x.ndim
            operands.append(x.dimshuffle([0, *["x"] * missing, *range(1, x.ndim)]) if is_mapped and missing else x)
        return operands


def _own_unless_known(own: Dim, common: Dim) -> Dim:
    return common if isinstance(common, int) and common != 1 else own


def inexact(x: TensorLike) -> Tensor:
    """`x`, in float64 if it holds integers or bools."""
    x = as_tensor_variable(x)
    return cast(x, "float64") if x.type.element.is_discrete else x


def matrices(name: str, x: TensorLike) -> Tensor:
    x = as_tensor_variable(x)
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{name}: expected a matrix, or a stack of them, but {x} has rank {x.ndim}.")
    return x


def transposed(x: Tensor) -> Tensor:
    """Each matrix of a stack transposed."""
    return swapaxes(x, -1, -2)


def each_matrix(function: Callable[[np.ndarray], T], stack: np.ndarray, fault: str) -> T:
    """`function(stack)`, for a `perform`. If NumPy finds a `fault`, the error names the first matrix that has it."""
    try:
        return function(stack)
    except np.linalg.LinAlgError:
        batch = stack.shape[:-2]
        for position, at in enumerate(np.ndindex(batch)):
            try:
                function(stack[at])
            except np.linalg.LinAlgError:
                raise failure(batch, position, fault) from None
        raise
