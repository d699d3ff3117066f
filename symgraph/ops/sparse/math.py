"""Arithmetic and products of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.ops import math
from symgraph.ops.alloc import ones
from symgraph.ops.dot import MISALIGNED
from symgraph.ops.dot import dot as dense_dot
from symgraph.ops.elemwise import normalize_axes, output
from symgraph.ops.host import HostOp
from symgraph.ops.reduce import restore_axes
from symgraph.ops.shape import shape_padleft, shape_padright, specify_shape
from symgraph.ops.sparse.structure import (
    coordinates,
    csm_data,
    densify,
    get_item_2lists,
    like,
    same_shape,
    shape,
    with_data,
)
from symgraph.ops.sparse.type import (
    SparseType,
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    is_sparse,
    is_sparse_value,
)
from symgraph.ops.type import as_tensor_variable, upcast


def _operands(name: Any, x: Any, y: Any) -> tuple[Any, Any]:
    x, y = as_sparse_or_tensor_variable(x), as_sparse_or_tensor_variable(y)
    if not (is_sparse(x) or is_sparse(y)) or max(x.ndim, y.ndim) > 2:
        raise TypeError(f"{name}: expected a sparse matrix and at most a matrix; got {x.type} and {y.type}.")
    return x, y


def _sparse_first(name: str, x: Any, y: Any) -> tuple[Any, Any]:
    x, y = _operands(name, x, y)
    return (x, y) if is_sparse(x) else (y, x)


class Binary(HostOp):
    """An op on two matrices, whose result has the format of the first."""

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = as_sparse_variable(x), as_sparse_or_tensor_variable(y)
        return Apply(self, [x, y], [SparseType(x.format, upcast(x.dtype, y.dtype))()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        super().perform(node, [x.astype(node.outputs[0].dtype, copy=False) for x in inputs], output_storage)


def _check_shapes(x: Any, y: Any) -> None:
    if x.shape != y.shape:
        raise ValueError(f"the shapes {x.shape} and {y.shape} differ.")


class AddSS(Binary):
    """The sum of two sparse matrices."""

    def compute(self, x: Any, y: Any) -> Any:
        _check_shapes(x, y)
        return x + y

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [like(output_grads[0], x) for x in inputs]


class Mul(Binary):
    """The elementwise product of a sparse matrix with another, or with a dense matrix that `same_shape` has checked."""

    def compute(self, x: Any, y: Any) -> Any:
        if is_sparse_value(y):
            _check_shapes(x, y)
            return x.multiply(y)
        entries, product = x.tocoo(), x.copy()
        product.data = entries.data * np.broadcast_to(y, x.shape)[entries.row, entries.col]
        return product

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        repeated = [axis for axis in (0, 1) if y.broadcastable[axis]]
        y_grad = restore_axes(sp_sum(self(g, x), repeated), repeated) if repeated else like(self(g, x), y)
        return [self(g, y), y_grad]


class Product(HostOp):
    """The matrix product, for operands of which at least one is sparse."""

    def compute(self, x: Any, y: Any) -> Any:
        if x.shape[1] != y.shape[0]:
            raise ValueError(MISALIGNED.format(x.shape, y.shape))
        return x @ y


class Dot(Product):
    """A product that is dense. Its gradients are regular."""

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = _operands(self, x, y)
        if x.ndim != y.ndim:
            raise TypeError(f"{self}: expected two matrices, got ranks {x.ndim} and {y.ndim}.")
        return Apply(self, [x, y], [output(upcast(x.dtype, y.dtype), [x.broadcastable[0], y.broadcastable[1]])])

    def compute(self, x: Any, y: Any) -> Any:
        product = super().compute(x, y)
        return product.toarray() if is_sparse_value(product) else product

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[(own or shape(x))[axis] for axis, (x, own) in enumerate(zip(node.inputs, shapes, strict=True))]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        return [like(_any_dot(g, y.T), x), like(_any_dot(x.T, g), y)]


class StructuredDot(Dot):
    """Sparse times dense. The gradient of the first is structured, so it costs only as much as the product."""

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        return [with_data(x, _sampled(g, y, x)), Dot()(x.T, g)]


class TrueDot(Product):
    """The sparse product of two sparse matrices. If `structured`, so is the gradient of the first."""

    __props__ = ("structured",)
    make_node = Binary.make_node

    def __init__(self, structured: bool = False) -> None:
        self.structured = structured

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        x_grad = TrueDot()(g, y.T)
        x_grad = with_data(x, get_item_2lists(x_grad, *coordinates(x))) if self.structured else x_grad
        return [x_grad, like(TrueDot()(x.T, g), y)]


def _any_dot(x: Any, y: Any) -> Any:
    return Dot()(x, y) if is_sparse(x) or is_sparse(y) else dense_dot(x, y)


def _sampled(x: Any, y: Any, pattern: Any) -> Any:
    """The elements of x @ y.T at which `pattern` stores a value."""
    rows, columns = coordinates(pattern)
    return (x[rows] * y[columns]).sum(1, dtype=upcast(x.dtype, y.dtype))


def _product(op: Op, x: Any, y: Any) -> Any:
    """`op` on matrices, with a vector taken as a row on the left and as a column on the right."""
    if x.ndim == 1:
        return op(shape_padleft(x), y).dimshuffle(1)
    return op(x, shape_padright(y)).dimshuffle(0) if y.ndim == 1 else op(x, y)


def dot(x: Any, y: Any) -> Any:
    """The dense product of a sparse matrix and a vector or a matrix, in either order. Its gradients are regular."""
    return _product(Dot(), *_operands("dot", x, y))


def structured_dot(x: Any, y: Any) -> Any:
    """Like `dot`, but the gradient of the sparse operand is structured. Two sparse matrices give a sparse one."""
    x, y = _operands("structured_dot", x, y)
    if is_sparse(x) and is_sparse(y):
        return TrueDot(structured=True)(x, y)
    return _product(StructuredDot(), x, y) if is_sparse(x) else _product(StructuredDot(), y.T, x.T).T


def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> Any:
    """The product as a sparse matrix. The gradient of a dense operand is always dense."""
    x, y = _operands("true_dot", x, y)
    return TrueDot()(x, y) if is_sparse(x) and is_sparse(y) else like(Dot()(x, y), x if is_sparse(x) else y)


def sampling_dot(x: Any, y: Any, p: Any) -> Any:
    """`p * dot(x, y.T)` for dense x and y, computing only the elements that the sparse `p` stores."""
    p = as_sparse_variable(p)
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    x, y = (specify_shape(z, [size, z.shape[1]]) for z, size in zip((x, y), shape(p), strict=True))
    return with_data(p, csm_data(p) * _sampled(x, y, p))


def add(x: Any, y: Any) -> Any:
    """The sum, which is sparse only if both are."""
    x, y = _sparse_first("add", x, y)
    return AddSS()(x, y) if is_sparse(y) else densify(x) + y


def sub(x: Any, y: Any) -> Any:
    """The difference, which is sparse only if both are."""
    return add(x, -as_sparse_or_tensor_variable(y))


def mul(x: Any, y: Any) -> Any:
    """The elementwise product, which is sparse. A dense scalar, vector, row or column is repeated."""
    x, y = _sparse_first("mul", x, y)
    return Mul()(x, y if is_sparse(y) else same_shape(y, x))


def neg(x: Any) -> Any:
    """The negative of a sparse matrix."""
    return mul(x, np.array(-1).astype(as_sparse_variable(x).dtype))


def row_scale(x: Any, s: Any) -> Any:
    """Each row of a sparse matrix, times its element of the vector `s`."""
    return mul(x, shape_padright(s))


def sp_sum(x: Any, axis: Any = None, sparse_grad: bool = False) -> Any:
    """The dense sum along `axis`, or of everything. With `sparse_grad` its gradient is structured."""
    x, axes = as_sparse_variable(x), normalize_axes(axis, 2)
    x = x.T if axes == (0,) else x
    sums = (structured_dot if sparse_grad else dot)(x, ones([shape(x)[1]], "int64" if x.dtype == "bool" else x.dtype))
    return sums.sum(dtype=sums.dtype) if len(axes) == 2 else sums


def structured_add_s_v(x: Any, y: Any) -> Any:
    """Add to each stored value the element of the vector `y` for its column."""
    x = as_sparse_variable(x)
    return with_data(x, csm_data(x) + specify_shape(y, [shape(x)[1]])[coordinates(x)[1]])


def _on_data(function: Any) -> Callable[..., Any]:
    def apply(x: Any, *scalars: Any) -> Any:
        """The tensor function of this name, on the values that a sparse matrix stores. Its gradient is structured."""
        x = as_sparse_variable(x)
        return with_data(x, function(csm_data(x), *scalars))

    return apply


# Those that leave 0 as it is keep their names. The others say that they skip what is not stored.
_KEEP_ZERO = "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg sgn sin sinh sqr sqrt tan tanh trunc"
_STRUCTURED = "add exp log maximum minimum pow sigmoid"
ELEMENTWISE = {name: _on_data(getattr(math, name)) for name in _KEEP_ZERO.split()}
ELEMENTWISE |= {f"structured_{name}": _on_data(getattr(math, name)) for name in _STRUCTURED.split()}
ELEMENTWISE["rint"] = _on_data(math.round_half_to_even)
