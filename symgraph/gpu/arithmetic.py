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
from symgraph.device.gpu.array import GpuArray, same_context
from symgraph.gpu.place import place
from symgraph.gpu.type import GpuArrayType, as_gpuarray_variable
from symgraph.graph.basic import on_behalf_of
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.program import Program
from symgraph.ops import dot, math, reduce
from symgraph.ops.methods import Tensor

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
    """Apply a symbolic function to concrete arrays, whose axes of size 1 broadcast."""
    kinds = tuple([_ArrayKind(a.dtype, tuple([size == 1 for size in a.shape])) for a in arrays])
    result: GpuArray = _program(function, same_context(*arrays).name, kinds, **options)(arrays)[0]
    return result


def _beside(x: GpuArray, other: GpuArray | npt.ArrayLike) -> GpuArray:
    """`other` as an array on the device of x."""
    found = exchange.adopted(other)
    if not isinstance(found, GpuArray):
        host = np.asarray(found)
        return GpuArray.from_host(x.context, host, "F" if host.flags.fnc else "C")
    return found if found.context is x.context else found.to(x.context)


def _binary(function: Symbolic, *, reflected: bool = False, in_place: bool = False) -> Operator:
    def method(self: GpuArray, other: object) -> GpuArray:
        if isinstance(other, int | float) and type(other) in (bool, int, float):  # these adapt, as they do in NumPy
            other = _beside(self, np.array(other, np.result_type(self.dtype, other)))
        elif isinstance(other, np.ndarray | np.generic | int | float | list):
            other = _beside(self, other)
        elif not isinstance(other, GpuArray):
            return NotImplemented  # type: ignore[no-any-return]  # the method is an operator
        result = compute(function, [other, self] if reflected else [self, other])
        if not in_place:
            return result
        self[...] = result
        return self

    return method


def _unary(function: Symbolic) -> Callable[[GpuArray], GpuArray]:
    return lambda self: compute(function, [self])


def _reduction(function: Symbolic) -> Callable[..., GpuArray]:
    def method(self: GpuArray, axis: int | tuple[int, ...] | list[int] | None = None) -> GpuArray:
        return compute(function, [self], axis=tuple(axis) if isinstance(axis, list) else axis)

    return method


def _dot(self: GpuArray, other: GpuArray | npt.ArrayLike) -> GpuArray:
    return compute(dot.dot, [self, _beside(self, other)])


def _rows(x: Tensor, rows: Tensor) -> Tensor:
    return x[rows]


def _take1(self: GpuArray, idx: GpuArray | npt.ArrayLike) -> GpuArray:
    return compute(_rows, [self, _beside(self, idx)])


_ARITHMETIC: dict[str, Symbolic] = {
    "add": math.plus, "sub": math.sub, "mul": math.times, "truediv": math.true_div, "floordiv": math.int_div,
    "mod": math.mod, "pow": math.pow, "and": math.and_, "or": math.or_, "xor": math.xor, "matmul": dot.matmul,
}  # fmt: skip
_COMPARISONS = {"lt": math.lt, "le": math.le, "gt": math.gt, "ge": math.ge, "eq": math.eq, "ne": math.neq}
_UNARY = {"neg": math.neg, "abs": math.abs_, "invert": math.invert}
_REDUCTIONS: list[Symbolic] = [reduce.sum, reduce.prod, reduce.max, reduce.min, reduce.all, reduce.any]


def _attach() -> None:
    members: dict[str, Callable[..., object] | property] = {
        "dot": _dot,
        "take1": _take1,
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
