"""`CFunction`: a compiled function as a C function pointer."""

from __future__ import annotations

import ctypes
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from symgraph.compile.function import Function, function
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.exported import Copy, Exported, Parameter, Wiring
from symgraph.errors import DeviceError
from symgraph.graph.basic import Constant, Variable
from symgraph.kernel.plan import Plan
from symgraph.link.program import Program
from symgraph.link.thunks import NativeThunk
from symgraph.ops.type import constant, is_tensor

_C_TYPES = {
    "double": "float64", "float": "float32", "int": "intc", "long": "long", "long long": "longlong",
    "int32_t": "int32", "int64_t": "int64", "uint32_t": "uint32", "uint64_t": "uint64",
    "intptr_t": "intp", "size_t": "uintp", "void": None,
}  # fmt: skip
_DECLARATION = re.compile(rf"(?:const\s+)?({'|'.join(sorted(_C_TYPES, reverse=True))})\b\s*(\*?)\s*(\w*)")
_NOTHING = Plan(commands=[], arena=0, inputs=[], constants=[], outputs=[], slots=0, given_slots=0, failures=[])


class CFunction:
    """The compiled function `f` as a C function, which needs no GIL, and which any number of threads may call at once.

    `signature` is C's, such as "double (int, double *x, void *)". The parameters that have a name take the inputs and
    then the outputs, in order; the others are ignored. If one output is left over, it is the result. Otherwise the
    result is 0. A call in which a check fails, as for an index out of range, returns `on_failure`: by default NaN, or
    -1 as an integer.

    A pointer is to a dense array in C order, and no output may overlap another array. `shapes` gives that of each input
    whose type does not. Shared variables keep the values that they have now.

    `address` is the pointer as an int, valid while this object lives. `ctypes` is the same as a ctypes function, which
    keeps it alive, and which `scipy.LowLevelCallable` takes. DeviceError if some part of `f` needs Python or a GPU.
    """

    def __init__(
        self,
        f: Function,
        signature: str,
        shapes: Mapping[Variable, Sequence[int]] | None = None,
        on_failure: float | None = None,
    ) -> None:
        result, parameters, named = _parse(signature)
        inputs = [entry.variable for entry in f.maker.inputs]
        positions = _positions(f, signature, [*parameters, result], named)
        arrays = [_example(x, shapes or {}) for x in inputs]

        f = _without_shared(f)
        thunk = _sole_thunk(f)
        fgraph = f.maker.fgraph
        places = dict(zip(fgraph.inputs, positions, strict=False))
        values = dict(zip(fgraph.inputs, arrays, strict=True))
        sizes = {x: value.nbytes for x, value in values.items()}
        plan = _NOTHING
        slots: Sequence[int] = ()
        read: Sequence[Variable] = ()
        written: Sequence[Variable] = ()
        if thunk is not None:
            read, written = thunk.code.segment.inputs, thunk.code.segment.outputs
            dims, slots, _ = thunk.planner.evaluate([values[x] for x in read])
            plan = thunk.planner.bind(dims)
            for x, port in zip(written, plan.outputs, strict=True):
                sizes[x] = math.prod(port.shape) * port.dtype.size

        copies = []
        for x, position in zip(fgraph.outputs, positions[len(inputs) :], strict=True):
            if isinstance(x, Constant):
                copies.append(Copy(np.array(x.data, order="C"), position, x.data.nbytes))
            elif places.setdefault(x, position) != position:
                copies.append(Copy(places[x], position, sizes[x]))

        if on_failure is None:
            on_failure = math.nan if result.dtype is None or result.dtype.kind == "f" else -1
        failure = np.array(on_failure).astype(result.dtype)
        wiring = Wiring(parameters, result, [places[x] for x in read], [places[x] for x in written], copies, failure)
        self._exported = Exported(plan, slots, wiring)
        self.signature = signature
        self.address: int = self._exported.address
        self.ctypes = ctypes.CFUNCTYPE(*map(_as_ctype, [result, *parameters]))(self.address)
        vars(self.ctypes)["exported"] = self._exported

    def __repr__(self) -> str:
        return f"CFunction({self.signature!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A CFunction is an address in this process. Pickle the function that it was made from.")


def _parse(signature: str) -> tuple[Parameter, list[Parameter], list[int]]:
    """The result, the parameters, and the positions of those that have names."""
    whole = re.fullmatch(r"([^()]*)\(([^()]*)\)\s*", signature)
    if whole is None:
        raise ValueError(f"CFunction: expected a signature such as 'double (double x)', not {signature!r}.")
    listed = [] if whole[2].strip() in ("", "void") else whole[2].split(",")
    found = []
    named = []
    for position, text in enumerate([*listed, whole[1]]):
        is_result = position == len(listed)
        parts = _DECLARATION.fullmatch(text.strip())
        if parts is None or (parts[2] if is_result else parts[1] == "void" and not parts[2]):
            raise ValueError(f"CFunction: cannot use {text.strip()!r} there. The types are {', '.join(_C_TYPES)}.")
        dtype = _C_TYPES[parts[1]]
        found.append(Parameter(None if dtype is None else np.dtype(dtype), bool(parts[2])))
        if parts[3] and not is_result:
            named.append(position)
    return found[-1], found[:-1], named


def _positions(f: Function, signature: str, declared: Sequence[Parameter], named: Sequence[int]) -> list[int]:
    """Where in `declared`, whose last is the result, each input and then each output goes."""
    inputs = [entry.variable for entry in f.maker.inputs]
    outputs = [entry.variable for entry in f.maker.outputs]
    result = len(declared) - 1
    positions = list(named)
    if outputs and len(named) == len(inputs) + len(outputs) - 1 and declared[result].dtype is not None:
        positions.append(result)
    if len(positions) != len(inputs) + len(outputs):
        counts = f"{len(inputs)} inputs and {len(outputs)} outputs"
        raise TypeError(f"CFunction: {f} has {counts}, but {signature!r} names {len(named)} parameters.")
    for k, (x, position) in enumerate(zip([*inputs, *outputs], positions, strict=True)):
        dtype, is_pointer = declared[position]
        what = "the result" if position == result else f"parameter {position}"
        if not is_tensor(x) or (dtype is not None and dtype != x.dtype):
            raise TypeError(f"CFunction: {what} of {signature!r} is {dtype}, but {x} is {x.type}.")
        if not is_pointer and (x.ndim or (k >= len(inputs) and position != result)):
            raise TypeError(f"CFunction: {what} of {signature!r} must be a pointer, to hold {x}, a {x.type}.")
    return positions


def _example(x: Variable, shapes: Mapping[Variable, Sequence[int]]) -> np.ndarray:
    """An array that is laid out as the callers' will be."""
    assert is_tensor(x)
    shape = [size for size in shapes.get(x, x.type.shape) if size is not None]
    if x not in shapes and len(shape) < x.ndim:
        raise ValueError(f"CFunction: the type of {x} lacks a size, so give its shape in `shapes`.")
    x.type.check_shape(tuple(shape))
    return np.empty(shape, x.dtype)


def _without_shared(f: Function) -> Function:
    maker = f.maker
    if maker.updates:
        raise ValueError(f"CFunction: {f} has updates, which callers without the GIL could not make.")
    if not maker.shared:
        return f
    givens = [(x, constant(x.get_value())) for x in maker.shared]
    inputs = [entry.variable for entry in maker.inputs]
    return function(inputs, maker.outputs, maker.mode, givens=givens, name=f.name, on_unused_input="ignore")


def _sole_thunk(f: Function) -> NativeThunk | None:
    """None if the function computes nothing."""
    program = f.program
    if not isinstance(program, Program):
        raise DeviceError(f"CFunction: the mode of {f} runs it in Python.")
    for segment, thunk in zip(program.segments, program.thunks, strict=True):
        if segment.device is not None and segment.device is not CPU:
            raise DeviceError(f"CFunction: {f} runs on {segment.device}, and not on the CPU.")
        if type(thunk) is not NativeThunk:
            raise DeviceError(f"CFunction: {f} needs Python for {segment.nodes[-1].op}.")
    if not program.thunks:
        return None
    first = program.thunks[0]
    assert isinstance(first, NativeThunk)
    if len(program.thunks) > 1 or first.planner.dynamic:
        raise DeviceError(
            f"CFunction: {f} needs Python, since a size or an offset in it depends on the inputs' values."
        )
    return first


def _as_ctype(parameter: Parameter) -> Any:
    if parameter.dtype is None:
        return ctypes.c_void_p if parameter.is_pointer else None
    element = np.ctypeslib.as_ctypes_type(parameter.dtype)
    return ctypes.POINTER(element) if parameter.is_pointer else element
