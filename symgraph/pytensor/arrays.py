"""Rules for shapes, indexing, reductions and the other functions of arrays."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.graph.basic as theirs
import pytensor.scalar.basic as scalar
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, elemwise, extra_ops, math, subtensor
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.shape import Shape_i as TheirShape_i
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.sort import ArgSortOp, SortOp

import symgraph.tensor as T
from symgraph.graph.basic import Constant, Variable
from symgraph.ops.arrays.series import convolve
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Assert, MakeVector, Shape_i
from symgraph.ops.subtensor import Reading, writer
from symgraph.ops.tensor_op import made_by
from symgraph.ops.type import is_tensor
from symgraph.pytensor.translation import NoRule, add_rules, rule
from symgraph.pytensor.variables import number

rule(DeepCopyOp, TypeCastingOp, basic.TensorFromScalar, basic.ScalarFromTensor, extra_ops.CpuContiguous)(
    lambda node, x: x
)

add_rules({
    elemwise.DimShuffle: lambda node, x: T.addbroadcast(x, *node.op.drop).dimshuffle(node.op.new_order),
    Shape: lambda node, x: x.shape,
    TheirShape_i: lambda node, x: Shape_i(node.op.i)(x),
    Reshape: lambda node, x, sizes: T.reshape(x, sizes, node.op.ndim),
    basic.Alloc: lambda node, x, *sizes: T.Alloc(exact=True)(x, *sizes),
    basic.AllocEmpty: lambda node, *sizes: T.zeros(sizes, node.op.dtype),
    basic.ARange: lambda node, start, stop, step: T.arange(start, stop, step, node.op.dtype),
    basic.Eye: lambda node, n, m, k: T.eye(n, m, k, node.op.dtype),
    basic.MakeVector: lambda node, *xs: MakeVector(node.op.dtype)(*[T.cast(x, node.op.dtype) for x in xs]),
    basic.Join: lambda node, *xs: T.join(node.op.axis, *xs),
    basic.Split: lambda node, x, sizes: T.split(x, sizes, node.op.len_splits, node.op.axis),
    basic.ExtractDiag: lambda node, x: T.diagonal(x, node.op.offset, node.op.axis1, node.op.axis2),
    basic.Nonzero: lambda node, x: T.nonzero(x),
    math.Argmax: lambda node, x: T.argmax(x, node.op.axis),
    math.Dot: lambda node, x, y: T.dot(x, y),
    BatchedDot: lambda node, x, y: T.batched_dot(x, y),
    SortOp: lambda node, x: T.sort(x, node.op.axis),
    ArgSortOp: lambda node, x: T.argsort(x, node.op.axis, "stable"),
    extra_ops.CumOp: lambda node, x: (T.cumsum if node.op.mode == "add" else T.cumprod)(x, node.op.axis),
    extra_ops.Repeat: lambda node, x, counts: T.repeat(x, counts, node.op.axis),
    extra_ops.Bartlett: lambda node, length: T.bartlett(length),
    extra_ops.FillDiagonal: lambda node, x, value: T.fill_diagonal(x, value),
    extra_ops.FillDiagonalOffset: lambda node, x, value, offset: T.fill_diagonal_offset(x, value, offset),
    extra_ops.SearchsortedOp: lambda node, x, v, *sorter: T.searchsorted(x, v, node.op.side, *sorter),
    extra_ops.UnravelIndex: lambda node, at, sizes: T.unravel_index(
        at, _sizes(sizes, len(node.outputs)), node.op.order
    ),
    extra_ops.RavelMultiIndex: lambda node, *xs: T.ravel_multi_index(
        xs[:-1], _sizes(xs[-1], len(xs) - 1), node.op.mode, node.op.order
    ),
    extra_ops.Unique: lambda node, x: T.extra_ops.Unique(
        node.op.return_index, node.op.return_inverse, node.op.return_counts, node.op.axis
    )(x),
    CheckAndRaise: lambda node, x, *conditions: Assert(node.op.msg, node.op.exc_type)(x, *conditions),
})  # fmt: skip


def _sizes(vector: Tensor, count: int) -> Tensor:
    return T.stack([vector[k] for k in range(count)])


@rule(SpecifyShape, takes_opaque=True)
def specify_shape(node: theirs.Apply, x: Variable, *sizes: Variable) -> Tensor:
    if not is_tensor(x):
        raise NoRule
    return T.specify_shape(x, [size if is_tensor(size) else None for size in sizes])


@rule(Convolve1d)
def convolution(node: theirs.Apply, x: Tensor, taps: Tensor, is_full: Tensor) -> Tensor:
    if (known := number(is_full)) is not None:
        return convolve(x, taps, "full" if known else "valid")
    full = convolve(x, taps)
    edge = T.switch(is_full, 0, T.minimum(x.shape[0], taps.shape[0]) - 1)
    return full[edge : full.shape[0] - edge]


# Reductions


@rule(elemwise.CAReduce, math.NonZeroDimsCAReduce, math.MaxAndMinCAReduce)
def reduction(node: theirs.Apply, x: Tensor) -> Tensor:
    op = node.op
    axes = tuple(range(x.ndim)) if op.axis is None else op.axis
    dtypes = {"dtype": node.outputs[0].type.dtype, "acc_dtype": op.acc_dtype}
    match op.scalar_op:
        case scalar.Add():
            return T.sum(x, axes, **dtypes)
        case scalar.Mul():
            return T.prod(x, axes, **dtypes)
        case math.MulWithoutZeros():
            return T.prod(T.switch(T.eq(x, 0), 1, x), axes, **dtypes) * T.any(x, axes)
        case scalar.AND() if node.outputs[0].type.dtype == "bool":
            return T.all(x, axes)
        case scalar.OR() if node.outputs[0].type.dtype == "bool":
            return T.any(x, axes)
        case scalar.Maximum() if getattr(op, "initial", False):  # an empty axis is then no error
            return T.CAReduce(T.maximum.scalar_op, axes)(x)
        case scalar.Minimum() if getattr(op, "initial", False):
            return T.CAReduce(T.minimum.scalar_op, axes)(x)
        case scalar.Maximum():
            return T.max(x, axes)
        case scalar.Minimum():
            return T.min(x, axes)
    raise NoRule


# Indexing


def _part(node: theirs.Apply, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    plain = [int(i.data) if isinstance(i, Constant) and not i.ndim and i.dtype != "bool" else i for i in indices]
    return x[subtensor.unflatten_index_variables(plain, node.op.idx_list)]


@rule(subtensor.Subtensor, subtensor.AdvancedSubtensor)
def read(node: theirs.Apply, x: Tensor, *indices: Tensor) -> Tensor:
    return _part(node, x, indices)


@rule(subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
def write(node: theirs.Apply, x: Tensor, value: Tensor, *indices: Tensor) -> Tensor:
    part = _part(node, x, indices)
    is_set = node.op.set_instead_of_inc
    if part is x:
        value = T.alloc(value, *[x.shape[axis] for axis in range(x.ndim)])
        return value if is_set else x + value
    if not is_set and getattr(node.op, "ignore_duplicates", False):
        value = part + value
        is_set = True
    if is_set:
        value = T.cast(value, x.dtype)
    reading = made_by(part, Reading)
    if reading is None or reading.inputs[0] is not x:
        return T.inc_subtensor(part, value, set_instead_of_inc=is_set)
    is_exact = None not in node.inputs[1].type.shape  # so no length of 1 can turn up that has to be repeated
    return writer(reading.op.idx_list, is_set, is_exact)(x, value, *reading.inputs[1:])
