"""What GpuElemwise and ReductionKernel share: C that walks strided arrays, and the arguments that it is given.

Users' expressions are C, so these kernels are printed here and launched as users' own are. All the names that they
declare start with `sg_`, but for the arguments' and `i`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.compat.pygpu.dtypes import Element
from symgraph.compat.pygpu.tools import Argument
from symgraph.device.gpu.layout import Runs, collapse
from symgraph.gpu.gpuarray import GpuArray, GpuContext, GpuKernel

ParameterType: TypeAlias = type[GpuArray] | Element

INDEX = np.dtype("int64")  # ga_long, in which positions, offsets and strides are counted


class Signature:
    """A kernel's parameters, as C declares them and as GpuKernel lists them."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.types: list[ParameterType] = []

    def add(self, declaration: str, kind: ParameterType) -> None:
        self.declarations.append(declaration)
        self.types.append(kind)

    def add_indices(self, *names: str) -> None:
        for name in names:
            self.add(f"ga_long {name}", INDEX)

    def add_arguments(self, arguments: Sequence[Argument]) -> None:
        """The parameters that `bind` fills, and `element` reads."""
        for x in arguments:
            self.add(f"{x.decltype()} sg_value_{x.name}", x.spec())
            if x.isarray():
                self.add_indices(f"sg_offset_{x.name}")

    def kernel(self, context: GpuContext, name: str, preamble: str, body: Sequence[str]) -> GpuKernel:
        """The compiled kernel that has these parameters, and these lines inside it."""
        heading = f"KERNEL void {name}({', '.join(self.declarations)}) {{"
        source = "\n".join(['#include "cluda.h"', preamble, heading, *body, "}\n"])
        return _compiled(source, name, tuple(self.types), context)


_compiled: Callable[..., GpuKernel] = lru_cache(256)(GpuKernel)


class Axes(NamedTuple):
    """Some axes of the arrays, which one counter runs through in C order."""

    label: str
    rank: int
    arrays: Sequence[Argument]

    def parameters(self) -> list[str]:
        """The names of the sizes and strides, in the order of `words`."""
        sizes = [f"sg_{self.label}_size{axis}" for axis in range(self.rank)]
        return sizes + [self._stride(x, axis) for x in self.arrays for axis in range(self.rank)]

    def _stride(self, array: Argument, axis: int) -> str:
        return f"sg_{self.label}_stride{axis}_{array.name}"

    def positions(self, counter: str) -> list[str]:
        """Statements that find the position along each axis."""
        rest = f"sg_{self.label}0"
        lines = [f"ga_long {rest} = {counter};"] if self.rank else []
        for axis in range(self.rank - 1, 0, -1):
            size = f"sg_{self.label}_size{axis}"
            lines += [f"const ga_long sg_{self.label}{axis} = {rest} % {size};", f"{rest} /= {size};"]
        return lines

    def terms(self, array: Argument) -> list[str]:
        """The bytes that each of those positions adds to an array's offset."""
        return [f"sg_{self.label}{axis} * {self._stride(array, axis)}" for axis in range(self.rank)]


def element(array: Argument, *groups: Axes) -> str:
    """A pointer to an array's element at the present positions."""
    terms = [f"sg_offset_{array.name}", *(term for axes in groups for term in axes.terms(array))]
    return f"(({array.decltype()})((GLOBAL_MEM char *)sg_value_{array.name} + ({' + '.join(terms)})))"


def runs_along(arrays: Sequence[GpuArray], axes: Sequence[int]) -> Runs:
    """Some axes of arrays of one shape, collapsed."""
    shape = tuple(arrays[0].shape[axis] for axis in axes)
    return collapse(shape, [tuple(array.strides[axis] for axis in axes) for array in arrays])


def words(runs: Runs) -> list[int]:
    """The values of `Axes.parameters`."""
    return [*runs.shape, *(stride for strides in runs.strides for stride in strides)]


def bind(values: Sequence[object]) -> list[object]:
    """The values of the parameters from `Signature.add_arguments`."""
    bound = []
    for value in values:
        bound.append(value)
        if isinstance(value, GpuArray):
            bound.append(value.offset)
    return bound


def check_names(kernel: str, arguments: Sequence[Argument]) -> None:
    """Raise unless the arguments have distinct names that C takes."""
    names = [x.name for x in arguments]
    if len(set(names)) < len(names) or not all(name.isascii() and name.isidentifier() for name in names):
        raise ValueError(f"{kernel}: the arguments need different names that C accepts, not {names}.")


def arrays_among(kernel: str, arguments: Sequence[Argument], values: Sequence[object]) -> dict[int, GpuArray]:
    """The arrays of a call, by position, once each value is known to be of the kind that was declared."""
    if len(values) != len(arguments):
        raise TypeError(f"{kernel} takes {len(arguments)} arguments, but was given {len(values)}.")
    arrays = {}
    for position, (x, value) in enumerate(zip(arguments, values, strict=True)):
        if isinstance(value, GpuArray) and x.isarray() and value.dtype == x.dtype:
            arrays[position] = value
        elif isinstance(value, GpuArray) or x.isarray():
            wanted = "a GpuArray" if x.isarray() else "a scalar"
            given = f"a GpuArray of {value.dtype}" if isinstance(value, GpuArray) else type(value).__name__
            raise TypeError(f"{kernel}: {x.name} is {wanted} of {x.dtype}, but it was given {given}.")
    return arrays
