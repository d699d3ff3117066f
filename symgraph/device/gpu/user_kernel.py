"""Users' own kernels. Drivers check little or nothing about arguments, so one launcher checks them all."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph.device.cuda.exchange import adopted
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.errors import DeviceError

BLOCK = 256
CTYPES = {
    "bool": "ga_bool", "int8": "ga_byte", "uint8": "ga_ubyte", "int16": "ga_short", "uint16": "ga_ushort",
    "int32": "ga_int", "uint32": "ga_uint", "int64": "ga_long", "uint64": "ga_ulong", "float32": "ga_float",
    "float64": "ga_double",
}  # fmt: skip
_DTYPES = {ctype: dtype for dtype, ctype in CTYPES.items()} | {
    "float": "float32", "double": "float64", "int": "int32", "unsigned": "uint32", "unsigned int": "uint32",
    "long long": "int64", "ga_size": "uint64", "ga_ssize": "int64",
}  # fmt: skip
_QUALIFIERS = {"const", "volatile", "GLOBAL_MEM", "__global", "global", "__restrict__", "restrict"}

# pygpu's portable macros, as (CUDA, OpenCL)
_MACROS = {
    "KERNEL": ('extern "C" __global__', "__kernel"),
    "WITHIN_KERNEL": ("__device__", ""),
    "GLOBAL_MEM": ("", "__global"),
    "LOCAL_MEM": ("__shared__", "__local"),
    "LOCAL_MEM_ARG": ("", "__local"),
    "local_barrier()": ("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"),
    "GA_DECL_SHARED_PARAM(type, name)": ("", ", __local type* name"),
    "GA_DECL_SHARED_BODY(type, name)": ("extern __shared__ type name[];", ""),
} | {
    f"{name}_{axis}": (f"{cuda}.{'xyz'[axis]}", f"get_{opencl}({axis})")
    for name, cuda, opencl in [
        ("LID", "threadIdx", "local_id"),
        ("LDIM", "blockDim", "local_size"),
        ("GID", "blockIdx", "group_id"),
        ("GDIM", "gridDim", "num_groups"),
    ]
    for axis in range(3)
}


def _header(context: GpuContext) -> str:
    lines = [context.dialect.types]
    for ctype, dtype in _DTYPES.items():
        if ctype.startswith("ga_") and dtype in context.dtypes:
            lines.append(f"typedef sg_{'uint8' if dtype == 'bool' else dtype} {ctype};")
    lines += [f"#define {name} {meanings[context.kind == 'opencl']}" for name, meanings in _MACROS.items()]
    return "\n".join([*lines, "#line 1", ""])


class Parameter(NamedTuple):
    name: str
    pointer: bool
    dtype: str | None  # of the value or the elements, if known

    def __str__(self) -> str:
        return f"an array of {self.dtype or 'any dtype'}" if self.pointer else f"a scalar of {self.dtype}"


def _declared(source: str, name: str) -> list[Parameter] | None:
    """The parameters as the source declares them, unless macros or the like hide them."""
    source = re.sub(r"//[^\n]*|/\*.*?\*/|GA_DECL_SHARED_PARAM\(.*?\)", " ", source, flags=re.DOTALL)
    found = re.findall(rf"\bvoid\s+{re.escape(name)}\s*\(([\w\s*,]*)\)\s*{{", source)
    if len(found) != 1:
        return None
    parameters = []
    for text in found[0].split(","):
        words = [word for word in re.findall(r"\w+", text) if word not in _QUALIFIERS]
        if len(words) < 2:
            return None
        dtype = _DTYPES.get(" ".join(words[:-1]))
        if "*" not in text and dtype is None:
            return None
        parameters.append(Parameter(words[-1], "*" in text, dtype))
    return parameters


class Kernel:
    """The kernel `name` of `source`, compiled for `context`. `types` has GpuArray for each pointer, else a dtype."""

    def __init__(self, source: str, name: str, types: Sequence[Any], context: GpuContext) -> None:
        self.source, self.name, self.types, self.context = source, name, list(types), context
        self.parameters = [
            Parameter(str(k), kind is GpuArray, None if kind is GpuArray else np.dtype(kind).name)
            for k, kind in enumerate(types)
        ]
        if declared := _declared(source, name):
            self._same_count(len(declared))
            for given, real in zip(self.parameters, declared, strict=True):
                if given.pointer != real.pointer or not (real.pointer or given.dtype == real.dtype):
                    raise self._mismatch(real, f"`types` says {given}")
            self.parameters = declared
        body = re.sub(r'#include\s*[<"]cluda\.h[>"]', "", source)
        try:
            [self._compiled] = context.compile(_header(context) + body, [name])
        except DeviceError as error:
            raise DeviceError(f"Kernel {name}: {error}") from None
        sizes = context.parameter_sizes(self._compiled)
        self._same_count(len(sizes) - (context.kind == "opencl" and "GA_DECL_SHARED_PARAM" in source))
        for parameter, size in zip(self.parameters, sizes, strict=False):
            if size not in (None, 8 if parameter.pointer else np.dtype(parameter.dtype).itemsize):
                raise self._mismatch(parameter, f"the compiled kernel takes {size} bytes")

    def _same_count(self, count: int) -> None:
        if count != len(self.types):
            raise TypeError(f"Kernel {self.name} has {count} parameters, but `types` lists {len(self.types)}.")

    def _mismatch(self, parameter: Parameter, other: str) -> TypeError:
        return TypeError(f"Kernel {self.name}: parameter {parameter.name} is {parameter}, but {other}.")

    def __call__(self, *args: Any, n: Any = None, gs: Any = None, ls: Any = None, shared: int = 0) -> None:
        """Queue `gs` groups of `ls` threads, each an int or up to three; or enough groups for `n` threads."""
        if len(args) != len(self.parameters):
            raise TypeError(f"Kernel {self.name} takes {len(self.parameters)} arguments, but was given {len(args)}.")
        if (n is None) == (gs is None):
            raise ValueError(f"Kernel {self.name} needs either n, or gs and ls.")
        block = self._sizes(BLOCK if ls is None else ls)
        groups = self._sizes(gs if n is None else n)
        if n is not None:
            groups = [-(-count // max(size, 1)) for count, size in zip(groups, block, strict=True)]
        arrays = [adopted(value) for value in args]  # held until the launch is queued
        values = [self._convert(k, value) for k, value in enumerate(arrays)]
        if 0 not in groups:
            self.context.check_process()
            self.context.launch(self._compiled, groups, block, values, shared=shared)

    def _sizes(self, sizes: Any) -> list[int]:
        sizes = [operator.index(size) for size in (sizes if np.iterable(sizes) else [sizes])]
        if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
            raise ValueError(f"Kernel {self.name}: a launch has one to three sizes, none negative, not {sizes}.")
        return [*sizes, 1, 1][:3]

    def _convert(self, position: int, value: Any) -> Any:
        parameter = self.parameters[position]
        described = f"it was given {type(value).__name__}" + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
        if not parameter.pointer:
            given = np.asarray(value if isinstance(value, int | float | np.generic | np.ndarray) else None)
            kinds = {"f": "biuf", "b": "b"}.get(np.dtype(parameter.dtype).kind, "biu")
            if given.ndim or given.dtype.kind not in kinds:
                raise self._mismatch(parameter, described)
            converted = given.astype(parameter.dtype)[()]
            if "f" not in kinds and int(converted) != int(given):
                raise self._mismatch(parameter, f"{value} does not fit")
            return converted
        if isinstance(value, GpuArray):
            if parameter.dtype not in (None, value.dtype.name):
                raise self._mismatch(parameter, described)
            return self._pointer(position, value)
        address = getattr(value, "gpudata", value)
        if self.context.kind != "cuda" or isinstance(address, np.ndarray | bool) or not hasattr(address, "__index__"):
            raise self._mismatch(parameter, described)
        return np.uint64(operator.index(address))

    def _pointer(self, position: int, array: GpuArray) -> Any:
        where = f"Kernel {self.name}: parameter {self.parameters[position].name}"
        if array.context is not self.context:
            raise ValueError(f"{where} must be on {self.context}, not on {array.context}.")
        # pygpu's kernels take the start of the allocation, and add the array's `offset` themselves.
        following = self.parameters[position + 1 : position + 2]
        if not array.offset or any(not p.pointer and re.search("offset|off$", p.name) for p in following):
            return array.memory
        if self.context.kind != "cuda":
            raise ValueError(f"{where} starts inside its buffer: copy it, or follow it with a parameter `offset`.")
        return np.uint64(array.memory.handle + array.offset)
