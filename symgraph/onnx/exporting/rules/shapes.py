"""Ops that make tensors, read their shapes, or rearrange them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import symgraph.tensor as T
from symgraph.compile import ViewOp
from symgraph.gpu.kernels import GpuContiguous
from symgraph.gpu.twins import StandIn
from symgraph.gpu.type import Transfer
from symgraph.graph.op import Op
from symgraph.onnx.exporting.nodes import Call, Standard, converted, rule, standard, typed, vector, worked
from symgraph.onnx.pieces import like
from symgraph.ops.alloc import SumTo
from symgraph.ops.checkpoint import Barrier
from symgraph.ops.dot import SameSize
from symgraph.ops.ifelse import ifelse
from symgraph.ops.inferred_sizes import SizeFormula
from symgraph.ops.mention import Mention
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.op import StepRows
from symgraph.ops.shape import Assert, MakeVector, Shape_i, WithSizes
from symgraph.ops.vision.arguments import CheckLayout

SIZE_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "+": T.add, "*": T.mul, "//": T.int_div, "%": T.mod, "min": T.minimum, "max": T.maximum, "<": T.lt, "==": T.eq,
    "?": T.switch,
}  # fmt: skip


@rule(Assert, CheckLayout, SameSize, StepRows, T.Rebroadcast, T.SpecifyShape, WithSizes)
@rule(Barrier, GpuContiguous, Mention, Transfer, ViewOp)
def unchanged(c: Call[Op], x: Tensor, *_: Tensor) -> Tensor:
    """ONNX cannot raise an error, so checks are dropped."""
    return x


@rule(StandIn)
def on_host(c: Call[StandIn], *inputs: Tensor) -> list[Tensor]:
    return [T.as_tensor_variable(x) for x in c.op.host.make_node(*map(T.as_tensor_variable, inputs)).outputs]


@rule(T.Shape)
def shape(c: Call[Op], x: Tensor) -> Tensor:
    return standard("Shape", x, gives=c.out)


@rule(Shape_i)
def size(c: Call[Shape_i], x: Tensor) -> Tensor:
    known = c.size(x, c.op.i)
    return like(known, c.out) if isinstance(known, int) else T.shape(x)[c.op.i]


@rule(SizeFormula)
def size_formula(c: Call[SizeFormula], *sizes: Tensor) -> Tensor:
    values = [converted(size, "int64") for size in sizes]
    for term in c.op.terms:
        value = term if isinstance(term, int) else SIZE_OPERATIONS[term[0]](*[values[k] for k in term[1]])
        values.append(like(value, c.out))
    return values[c.op.result]


@rule(MakeVector)
def make_vector(c: Call[Op], *scalars: Tensor) -> Tensor:
    if not scalars:
        return T.constant([], dtype=c.out.dtype)
    return standard("Concat", *[T.shape_padleft(x) for x in scalars], gives=c.out, axis=0)


@rule(T.Reshape)
def reshape(c: Call[Op], x: Tensor, sizes: Tensor) -> Tensor:
    return standard("Reshape", x, converted(sizes, "int64"), gives=c.out, allowzero=1)


@rule(T.DimShuffle)
def dimshuffle(c: Call[T.DimShuffle], x: Tensor) -> Tensor:
    kept = sorted(c.op.shuffle)
    if c.op.drop:
        x = standard("Squeeze", x, vector(c.op.drop), gives=typed(x.dtype, len(kept)))
    if c.op.shuffle != kept:
        x = standard("Transpose", x, perm=[kept.index(axis) for axis in c.op.shuffle])
    new = [place for place, axis in enumerate(c.op.new_order) if axis == "x"]
    return standard("Unsqueeze", x, vector(new), gives=c.out) if new else x


@rule(T.Alloc)
def alloc(c: Call[Op], value: Tensor, *sizes: Tensor) -> Tensor:
    return standard("Expand", worked(value) if value.dtype == "bfloat16" else value, vector(sizes), gives=value)


@rule(T.AllocEmpty)
def empty(c: Call[Op], *sizes: Tensor) -> Tensor:
    return T.alloc(like(0, c.out), *sizes)


@rule(SumTo)
def sum_to(c: Call[Op], x: Tensor, *sizes: Tensor) -> Tensor:
    return standard("ReduceSum", worked(x), T.flatnonzero(T.eq(vector(sizes), 1)), noop_with_empty_axes=1)


@rule(T.ARange)
def arange(c: Call[Op], *bounds: Tensor) -> Tensor:
    return standard("Range", *[converted(x, "int64") for x in bounds], gives=typed("int64", 1))


def for_axis(c: Call[Op], axis: Tensor, rank: int, build: Callable[[int], Sequence[Tensor]]) -> list[Tensor]:
    """An axis is an attribute in ONNX, so one that a call gives chooses among branches."""
    number = c.integer(axis)
    if isinstance(number, int):
        return list(build(number % rank))
    results = list(build(0))
    for other in range(1, rank):
        results = [T.as_tensor_variable(x) for x in ifelse(T.eq(number % rank, other), list(build(other)), results)]
    return results


@rule(T.Join)
def join(c: Call[Op], axis: Tensor, *parts: Tensor) -> list[Tensor]:
    return for_axis(c, axis, c.out.ndim, lambda number: [standard("Concat", *parts, gives=c.out, axis=number)])


@rule(T.Split)
def split(c: Call[Op], x: Tensor, axis: Tensor, sizes: Tensor) -> list[Tensor]:
    inputs = [x, converted(sizes, "int64")]
    return for_axis(c, axis, x.ndim, lambda number: Standard("Split", {"axis": number}).on(inputs, c.outputs))
