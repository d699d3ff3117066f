"""GpuArray's arithmetic: each operation is a small graph, compiled once for its types.

It is attached to the class here, in `_attach`, because `device/` lies below `ops/` and cannot build graphs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from symgraph.device.cuda import exchange
from symgraph.device.gpu.array import Axes, GpuArray, element_on, same_context
from symgraph.device.gpu.typecodes import ElementLike
from symgraph.dtype import FLOAT64, as_dtype
from symgraph.gpu.place import place
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.graph.basic import on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.program import Program
from symgraph.ops import dot, math, reduce
from symgraph.ops.methods import Tensor
from symgraph.ops.type import upcast

Symbolic: TypeAlias = Callable[..., Tensor]  # a function of tensors, and perhaps of `axis`
Operator: TypeAlias = Callable[[GpuArray, object], GpuArray]


class _ArrayKind(NamedTuple):
    dtype: np.dtype
    broadcastable: tuple[bool, ...]


@lru_cache(256)
def _program(function: Symbolic, context_name: str, kinds: tuple[_ArrayKind, ...], **options: Hashable) -> Program:
    inputs = [GpuArrayType(kind.dtype, kind.broadcastable, context_name)() for kind in kinds]
    with on_behalf_of(None, rewriting=True):
        fgraph = FunctionGraph(inputs, [as_gpuarray_variable(function(*inputs, **options), context_name)])
        place(fgraph)
    return Program(fgraph.inputs, fgraph.outputs)


def compute(function: Symbolic, arrays: Sequence[GpuArray], **options: Hashable) -> GpuArray:
    """Apply a symbolic function to concrete arrays, whose axes of size 1 broadcast. The first gives the class."""
    kinds = tuple([_ArrayKind(a.dtype, tuple([size == 1 for size in a.shape])) for a in arrays])
    result: GpuArray = _program(function, same_context(*arrays).name, kinds, **options)(arrays)[0]
    return result if type(arrays[0]) is GpuArray else result.view(type(arrays[0]))


def _beside(x: GpuArray, other: GpuArray | npt.ArrayLike) -> GpuArray:
    """`other` as an array on the device of x."""
    found = exchange.adopted(other)
    if not isinstance(found, GpuArray):
        return type(x).from_host(x.context, found, "A")
    return found if found.context is x.context else found.to(x.context)


def holds(dtype: np.dtype, number: float) -> bool:
    """False if `dtype` is an integer's, and `number` is out of its range."""
    return not np.issubdtype(dtype, np.integer) or np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def _operand(x: GpuArray, other: object, function: Symbolic) -> GpuArray | None:
    """The other operand of an operator on x, or None if it cannot be one."""
    if isinstance(other, int | float) and type(other) in (bool, int, float):  # these adapt, as they do in NumPy
        if function is _true_divide:
            other = float(other)
        dtype = x.dtype if as_dtype(x.dtype).is_half else np.result_type(x.dtype, other)
        if function in _COMPARISONS.values() and not holds(dtype, other):  # it lies beyond every element
            return _beside(x, np.float32(np.inf if other > 0 else -np.inf))
        return _beside(x, np.array(other, dtype))
    if type(other) is complex:
        return _beside(x, np.array(other, np.result_type(as_dtype(x.dtype).compute.numpy, other)))
    if isinstance(other, np.ndarray | np.generic | int | float | list | tuple):
        return _beside(x, other)
    return other if isinstance(other, GpuArray) else None


def _binary(function: Symbolic, *, reflected: bool = False, in_place: bool = False) -> Operator:
    def method(self: GpuArray, other: object) -> GpuArray:
        operand = _operand(self, other, function)
        if operand is None:
            return NotImplemented  # type: ignore[no-any-return]  # the method is an operator
        result = compute(function, [operand, self] if reflected else [self, operand])
        if not in_place:
            return result
        self[...] = result.broadcast_to(self.shape)  # assignment alone would drop leading axes
        return self

    return method


def _divmod(*, reflected: bool = False) -> Callable[[GpuArray, object], tuple[GpuArray, GpuArray]]:
    def method(self: GpuArray, other: object) -> tuple[GpuArray, GpuArray]:
        operand = _operand(self, other, math.mod)
        if operand is None:
            return NotImplemented  # type: ignore[no-any-return]  # the method is an operator
        operands = [operand, self] if reflected else [self, operand]
        return compute(math.int_div, operands), compute(math.mod, operands)

    return method


def _true_divide(x: Tensor, y: Tensor) -> Tensor:
    """In NumPy's dtype. That of a graph's integers follows the flags."""
    common = as_dtype(upcast(x.dtype, y.dtype))
    dtype = common if common.is_continuous else FLOAT64
    return math.true_div(math.cast(x, dtype), math.cast(y, dtype))


def _unary(function: Symbolic) -> Callable[[GpuArray], GpuArray]:
    return lambda self: compute(function, [self])


def check_out(out: GpuArray, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Raise unless `out` is fit to hold a reduction's result."""
    if not isinstance(out, GpuArray):
        raise TypeError(f"`out` must be a GpuArray, not {type(out).__name__}.")
    if (out.shape, out.dtype) != (shape, dtype):
        raise TypeError(f"`out` must be {dtype} of shape {shape}, not {out.dtype} of shape {out.shape}.")


def _reduce(function: Symbolic, x: GpuArray, axis: Axes, out: GpuArray | None, **options: Hashable) -> GpuArray:
    result = compute(function, [x], axis=tuple(axis) if isinstance(axis, Sequence) else axis, **options)
    if out is None:
        return result
    check_out(out, result.shape, result.dtype)
    out[...] = result
    return out


def _reduction(function: Symbolic) -> Callable[..., GpuArray]:
    def method(self: GpuArray, axis: Axes = None, out: GpuArray | None = None, keepdims: bool = False) -> GpuArray:
        return _reduce(function, self, axis, out, keepdims=keepdims)

    return method


def _accumulation(function: Symbolic) -> Callable[..., GpuArray]:
    """A reduction that takes a dtype, to which it first casts the elements."""

    def in_dtype(x: Tensor, dtype: np.dtype, **options: Hashable) -> Tensor:
        return math.cast(function(math.cast(x, dtype), **options), dtype)

    def method(
        self: GpuArray,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: GpuArray | None = None,
        keepdims: bool = False,
    ) -> GpuArray:
        if dtype is None:
            return _reduce(function, self, axis, out, keepdims=keepdims)
        return _reduce(in_dtype, self, axis, out, dtype=element_on(self.context, dtype), keepdims=keepdims)

    return method


def _dot(self: GpuArray, other: GpuArray | npt.ArrayLike) -> GpuArray:
    return compute(dot.dot, [self, _beside(self, other)])


def _rows(x: Tensor, rows: Tensor) -> Tensor:
    return x[rows]


def _take1(self: GpuArray, idx: GpuArray | npt.ArrayLike) -> GpuArray:
    return compute(_rows, [self, _beside(self, idx)])


_ARITHMETIC: dict[str, Symbolic] = {
    "add": math.plus, "sub": math.sub, "mul": math.times, "truediv": _true_divide, "floordiv": math.int_div,
    "mod": math.mod, "pow": math.pow, "and": math.and_, "or": math.or_, "xor": math.xor, "matmul": dot.matmul,
}  # fmt: skip
_COMPARISONS = {"lt": math.lt, "le": math.le, "gt": math.gt, "ge": math.ge, "eq": math.eq, "ne": math.neq}
_UNARY = {"neg": math.neg, "abs": math.abs_, "invert": math.invert}
_REDUCTIONS: list[Symbolic] = [reduce.max, reduce.min, reduce.all, reduce.any]


def _attach() -> None:
    members: dict[str, Callable[..., object] | property] = {
        "sum": _accumulation(reduce.sum),
        "prod": _accumulation(reduce.prod),
        "__pos__": lambda self: self.copy("A"),
        "__divmod__": _divmod(),
        "__rdivmod__": _divmod(reflected=True),
        "dot": _dot,
        "take1": _take1,
        "base": property(exchange.base),
        "base_data": property(exchange.base_data),
        "gpudata": property(exchange.gpudata),
        "__cuda_array_interface__": property(exchange.cuda_array_interface),
        "__dlpack__": exchange.to_dlpack,
        "__dlpack_device__": exchange.dlpack_device,
    }
    for name, function in _ARITHMETIC.items():
        members[f"__{name}__"] = _binary(function)
        members[f"__r{name}__"] = _binary(function, reflected=True)
        members[f"__i{name}__"] = _binary(function, in_place=True)
    members |= {f"__{name}__": _binary(function) for name, function in _COMPARISONS.items()}
    members |= {f"__{name}__": _unary(function) for name, function in _UNARY.items()}
    members |= {function.__name__: _reduction(function) for function in _REDUCTIONS}
    for name, member in members.items():
        setattr(GpuArray, name, member)


_attach()
