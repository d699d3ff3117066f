"""Users' own kernels. Drivers check little or nothing about arguments, so one launcher checks them all."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.device.cuda.exchange import adopted
from symgraph.device.gpu.array import GpuArray, ShapeLike, as_ints
from symgraph.device.gpu.context import GpuContext, KernelArgument, xyz
from symgraph.device.gpu.dialects import CUDA, OPENCL
from symgraph.device.gpu.typecodes import ElementLike, as_element
from symgraph.errors import DeviceError

ParameterType: TypeAlias = "type[GpuArray] | ElementLike"

DEFAULT_BLOCK = 256  # threads in a group, if the kernel can have so many
POINTER_SIZE = 8  # bytes

CTYPES = {
    "bool": "ga_bool", "int8": "ga_byte", "uint8": "ga_ubyte", "int16": "ga_short", "uint16": "ga_ushort",
    "int32": "ga_int", "uint32": "ga_uint", "int64": "ga_long", "uint64": "ga_ulong", "float32": "ga_float",
    "float64": "ga_double",
}  # fmt: skip
_TYPEDEFS = {ctype: dtype for dtype, ctype in CTYPES.items()} | {"ga_size": "uint64", "ga_ssize": "int64"}
C_DTYPES = _TYPEDEFS | {
    "float": "float32", "double": "float64", "int": "int32", "unsigned": "uint32", "unsigned int": "uint32",
    "long long": "int64",
}  # fmt: skip
_QUALIFIERS = {"const", "volatile", "GLOBAL_MEM", "__global", "global", "__restrict__", "restrict"}
_SHARED_PARAMETER = "GA_DECL_SHARED_PARAM(type, name)"


def _for_each_axis(**patterns: str) -> dict[str, str]:
    """The macros NAME_0 to NAME_2. A pattern may give the axis by its `number` or its `letter`."""
    return {
        f"{name}_{number}": pattern.format(number=number, letter=letter)
        for name, pattern in patterns.items()
        for number, letter in enumerate("xyz")
    }


# What pygpu's portable macros mean in each dialect.
PORTABLE = {
    CUDA.name: {
        "KERNEL": 'extern "C" __global__',
        "WITHIN_KERNEL": "__device__",
        "GLOBAL_MEM": "",
        "LOCAL_MEM": "__shared__",
        "LOCAL_MEM_ARG": "",
        "local_barrier()": "__syncthreads()",
        _SHARED_PARAMETER: "",
        "GA_DECL_SHARED_BODY(type, name)": "extern __shared__ type name[];",
        "INFINITY": "__uint_as_float(0x7f800000u)",
        "NAN": "__uint_as_float(0x7fc00000u)",
        **_for_each_axis(
            LID="threadIdx.{letter}",
            LDIM="blockDim.{letter}",
            GID="blockIdx.{letter}",
            GDIM="gridDim.{letter}",
        ),
    },
    OPENCL.name: {
        "KERNEL": "__kernel",
        "WITHIN_KERNEL": "",
        "GLOBAL_MEM": "__global",
        "LOCAL_MEM": "__local",
        "LOCAL_MEM_ARG": "__local",
        "local_barrier()": "barrier(CLK_LOCAL_MEM_FENCE)",
        _SHARED_PARAMETER: ", __local type* name",
        "GA_DECL_SHARED_BODY(type, name)": "",
        **_for_each_axis(
            LID="get_local_id({number})",
            LDIM="get_local_size({number})",
            GID="get_group_id({number})",
            GDIM="get_num_groups({number})",
        ),
    },
}


def as_text(text: str | bytes) -> str:
    """Source or a name, which programs from Python 2 may give as bytes."""
    return text.decode() if isinstance(text, bytes) else text


def _header(context: GpuContext) -> str:
    lines = [context.dialect.types]
    for ctype, dtype in _TYPEDEFS.items():
        if dtype in context.dtypes:
            stored_as = "uint8" if dtype == "bool" else dtype
            lines.append(f"typedef sg_{stored_as} {ctype};")
    lines += [f"#define {name} {meaning}" for name, meaning in PORTABLE[context.dialect.name].items()]
    return "\n".join([*lines, "#line 1", ""])


class Parameter(NamedTuple):
    """One parameter of a user's kernel."""

    name: str
    pointer: bool
    dtype: str | None  # of the value or the elements, if known

    def __str__(self) -> str:
        return f"an array of {self.dtype or 'any dtype'}" if self.pointer else f"a scalar of {self.dtype}"

    @property
    def size(self) -> int:
        """Its bytes among the kernel's arguments."""
        return POINTER_SIZE if self.pointer else np.dtype(self.dtype).itemsize

    @property
    def is_offset(self) -> bool:
        """Whether it is named as the offset of the pointer before it."""
        return not self.pointer and ("offset" in self.name or self.name.endswith("off"))


def _listed(position: int, entry: ParameterType) -> Parameter:
    """A parameter as `types` describes it."""
    if isinstance(entry, type) and issubclass(entry, GpuArray):
        return Parameter(str(position), pointer=True, dtype=None)
    return Parameter(str(position), pointer=False, dtype=as_element(entry).name)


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
        pointer = "*" in text
        dtype = C_DTYPES.get(" ".join(words[:-1]))
        if not pointer and dtype is None:
            return None
        parameters.append(Parameter(words[-1], pointer, dtype))
    return parameters


def _fills(given: np.dtype[np.generic], wanted: np.dtype[np.generic]) -> bool:
    """Whether a number may be passed for a scalar. A bool does for any, and an integer for all but a bool."""
    if issubclass(given.type, np.bool_):
        return True
    if issubclass(given.type, np.integer) and not issubclass(given.type, np.timedelta64):
        return not issubclass(wanted.type, np.bool_)
    return issubclass(given.type, np.floating) and issubclass(wanted.type, np.floating)


class UserKernel:
    """The kernel `name` of `source`, compiled for `context`. `types` has GpuArray for each pointer, else a dtype."""

    def __init__(self, source: str, name: str, types: Sequence[ParameterType], context: GpuContext) -> None:
        self.source = source
        self.name = name
        self.types = list(types)
        self.context = context
        self.parameters = [_listed(position, entry) for position, entry in enumerate(types)]
        if declared := _declared(source, name):
            self._check_declared(declared)
            self.parameters = declared
        body = re.sub(r'#include\s*[<"]cluda\.h[>"]', "", source)
        try:
            [self._compiled] = context.compile(_header(context) + body, [name])
        except DeviceError as error:
            raise DeviceError(f"Kernel {name}: {error}") from None
        self._check_compiled()

    @property
    def numargs(self) -> int:
        """How many arguments a call takes."""
        return len(self.parameters)

    def _check_declared(self, declared: Sequence[Parameter]) -> None:
        self._check_count(len(declared))
        for listed, real in zip(self.parameters, declared, strict=True):
            if listed.pointer != real.pointer or not (real.pointer or listed.dtype == real.dtype):
                raise self._mismatch(real, f"`types` says {listed}")

    def _check_compiled(self) -> None:
        sizes = self.context.parameter_sizes(self._compiled)
        if "GA_DECL_SHARED_PARAM" in self.source and PORTABLE[self.context.dialect.name][_SHARED_PARAMETER]:
            sizes = sizes[:-1]  # the driver passes that one
        self._check_count(len(sizes))
        for parameter, size in zip(self.parameters, sizes, strict=True):
            if size is not None and size != parameter.size:
                raise self._mismatch(parameter, f"the compiled kernel takes {size} bytes")

    def _check_count(self, count: int) -> None:
        if count != len(self.types):
            raise TypeError(f"Kernel {self.name} has {count} parameters, but `types` lists {len(self.types)}.")

    def _mismatch(self, parameter: Parameter, other: str) -> TypeError:
        return TypeError(f"Kernel {self.name}: parameter {parameter.name} is {parameter}, but {other}.")

    def _wrong_argument(self, parameter: Parameter, value: object) -> TypeError:
        described = type(value).__name__
        if hasattr(value, "dtype"):
            described += f" of {value.dtype}"
        return self._mismatch(parameter, f"it was given {described}")

    def __call__(
        self,
        *args: object,
        n: ShapeLike | None = None,
        gs: ShapeLike | None = None,
        ls: ShapeLike | None = None,
        shared: int = 0,
    ) -> None:
        """Queue `gs` groups of `ls` threads, each an int or up to three; or enough groups for `n` threads."""
        if len(args) != len(self.parameters):
            raise TypeError(f"Kernel {self.name} takes {len(self.parameters)} arguments, but was given {len(args)}.")
        counts = gs if n is None else n
        if counts is None or (n is not None and gs is not None):
            raise ValueError(f"Kernel {self.name} needs either n, or gs and ls.")
        block = self._sizes(min(DEFAULT_BLOCK, self.context.block_for(self._compiled)) if ls is None else ls)
        groups = self._sizes(counts)
        if n is not None:
            groups = [-(-threads // max(size, 1)) for threads, size in zip(groups, block, strict=True)]
        values = [adopted(value) for value in args]  # held until the launch is queued
        arguments = [self._argument(position, value) for position, value in enumerate(values)]
        if 0 not in groups:
            self.context.check_process()
            self.context.launch(self._compiled, groups, block, arguments, shared=shared)

    def _sizes(self, given: ShapeLike) -> list[int]:
        sizes = list(as_ints(given))
        if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
            raise ValueError(f"Kernel {self.name}: a launch has one to three sizes, none negative, not {sizes}.")
        return list(xyz(sizes))

    def _argument(self, position: int, value: object) -> KernelArgument:
        parameter = self.parameters[position]
        if not parameter.pointer:
            return self._scalar(parameter, value)
        if isinstance(value, GpuArray):
            return self._pointer(position, value)
        address = getattr(value, "gpudata", value)  # as PyCUDA's arrays give it
        if (
            not self.context.has_addresses
            or isinstance(address, np.ndarray | bool)
            or not hasattr(address, "__index__")
        ):
            raise self._wrong_argument(parameter, value)
        return np.uint64(operator.index(address))

    def _scalar(self, parameter: Parameter, value: object) -> np.generic:
        if not isinstance(value, int | float | np.generic | np.ndarray):
            raise self._wrong_argument(parameter, value)
        given = np.asarray(value)
        wanted = np.dtype(parameter.dtype)
        if given.ndim or not _fills(given.dtype, wanted):
            raise self._wrong_argument(parameter, value)
        converted: np.generic = given.astype(wanted).flat[0]
        if not isinstance(converted, np.floating) and converted.item() != given.item():
            raise self._mismatch(parameter, f"{value} does not fit")
        return converted

    def _pointer(self, position: int, array: GpuArray) -> KernelArgument:
        parameter = self.parameters[position]
        if parameter.dtype not in (None, array.dtype.name):
            raise self._wrong_argument(parameter, array)
        where = f"Kernel {self.name}: parameter {parameter.name}"
        if array.context is not self.context:
            raise ValueError(f"{where} must be on {self.context}, not on {array.context}.")
        if not array.offset:
            return array.memory
        # pygpu's kernels take the start of the allocation, and add the array's `offset` themselves.
        if position + 1 < len(self.parameters) and self.parameters[position + 1].is_offset:
            return array.memory
        if not self.context.has_addresses:
            raise ValueError(f"{where} starts inside its buffer: copy it, or follow it with a parameter `offset`.")
        return np.uint64(array.memory.handle + array.offset)
