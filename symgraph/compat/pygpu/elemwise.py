"""`pygpu.elemwise`: a C statement, run on the device for each element of some arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symgraph.compat.pygpu import walk
from symgraph.compat.pygpu.dtypes import dtype_of, get_common_dtype
from symgraph.compat.pygpu.tools import Argument, ArrayArg, ScalarArg, common_shape
from symgraph.device.gpu.typecodes import ElementLike, as_element
from symgraph.device.gpu.user_kernel import DEFAULT_BLOCK, as_text
from symgraph.gpu.gpuarray import ArrayLike, GpuArray, GpuContext, GpuKernel, dtype_to_ctype, may_share_memory

__all__ = ["GpuElemwise", "arg", "as_argument", "compare", "elemwise1", "elemwise2", "ielemwise2"]


class arg:
    """An argument of a GpuElemwise: an array that it reads, writes or both, or else a scalar."""

    def __init__(
        self, name: str | bytes, type: ElementLike, read: bool = False, write: bool = False, scalar: bool = False
    ) -> None:
        self.name = as_text(name)
        self.type = as_element(type)
        self.read = read
        self.write = write
        self.scalar = scalar
        if not (read or write or scalar):
            raise ValueError(f"The argument {self.name} must be read, written or a scalar.")


def as_argument(o: ArrayLike, name: str, read: bool = False, write: bool = False) -> arg:
    """The `arg` that fits a value."""
    if not (read or write):
        raise ValueError(f"The argument {name} must be read or written.")
    return arg(name, dtype_of(o), read, write, scalar=not isinstance(o, GpuArray))


def _declared(described: arg) -> Argument:
    if not isinstance(described, arg):
        raise TypeError(f"GpuElemwise: each of `args` must be an `arg`, not {described!r}.")
    kind = ScalarArg if described.scalar else ArrayArg
    return kind(described.type, described.name)


def _clashes(source: GpuArray, target: GpuArray) -> bool:
    """Whether a thread might write what another has yet to read."""
    in_step = (source.offset, source.strides, source.itemsize) == (target.offset, target.strides, target.itemsize)
    return may_share_memory(source, target) and not (in_step and source.memory is target.memory)


class GpuElemwise:
    """A kernel that runs `expr` for each element, with a variable for each of `args`, and `i` for its C-order position.

    `preamble` may define functions for it. `nd` and `convert_f16` are ignored.
    """

    def __init__(
        self,
        ctx: GpuContext,
        expr: str | bytes,
        args: Sequence[arg],
        nd: int = 0,
        preamble: str | bytes = "",
        convert_f16: bool = False,
    ) -> None:
        if not isinstance(ctx, GpuContext):
            raise TypeError(f"GpuElemwise needs a context, not {ctx!r}.")
        self.context = ctx
        self.expr = as_text(expr)
        self.args = list(args)
        self.preamble = as_text(preamble)
        self._arguments = [_declared(described) for described in self.args]
        walk.check_names("GpuElemwise", self._arguments)
        self._kernels = {1: self._build(1)}  # by rank; bad C is reported now

    def _build(self, rank: int) -> GpuKernel:
        axes = walk.Axes("at", rank, [x for x in self._arguments if x.isarray()])
        signature = walk.Signature()
        signature.add_arguments(self._arguments)
        signature.add_indices("sg_count", *axes.parameters())
        loads = []
        stores = []
        for described, x in zip(self.args, self._arguments, strict=True):
            if described.scalar:
                loads.append(f"{x.ctype()} {x.name} = sg_value_{x.name};")
                continue
            place = "*" + walk.element(x, axes)
            loads.append(f"{x.ctype()} {x.name} = {place if described.read else 0};")
            if described.write:
                stored = f"{x.name} != 0" if x.dtype == "bool" else x.name  # ga_bool is a byte, which could hold 2
                stores.append(f"{place} = {stored};")
        body = [
            "for (ga_long sg_i = (ga_long)GID_0 * LDIM_0 + LID_0; sg_i < sg_count; sg_i += (ga_long)GDIM_0 * LDIM_0) {",
            "const ga_long i = sg_i;",
            *axes.positions("sg_i"),
            "{",  # so that an argument may be called i
            *loads,
            f"{{\n{self.expr}\n;}}",
            *stores,
            "}}",
        ]
        return signature.kernel(self.context, "sg_elemwise", self.preamble, body)

    def __call__(self, *args: object, broadcast: bool = True, padshape: bool = True) -> None:
        """Queue the kernel. Arrays that it only reads may be broadcast; with `padshape`, ranks may differ."""
        given = walk.arrays_among("GpuElemwise", self._arguments, args)
        shape = common_shape([array.shape for array in given.values()], broadcast=broadcast, pad=padshape)
        count = math.prod(shape)
        arrays = {k: array.broadcast_to(shape) for k, array in given.items()}
        written = [k for k in given if self.args[k].write]
        for k in written:
            given[k].check_writeable()
        for k, array in given.items():
            if k in written and array.size != count:
                raise ValueError(f"GpuElemwise writes {self.args[k].name}, whose shape is {array.shape}, not {shape}.")
            if k not in written and any(_clashes(arrays[k], arrays[target]) for target in written):
                arrays[k] = array.copy().broadcast_to(shape)

        runs = walk.runs_along(list(arrays.values()), range(len(shape)))
        rank = len(runs.shape)
        if rank not in self._kernels:
            self._kernels[rank] = self._build(rank)
        values = walk.bind([arrays.get(k, value) for k, value in enumerate(args)])
        threads = min(count, self.context.groups * DEFAULT_BLOCK)
        self._kernels[rank](*values, count, *walk.words(runs), n=threads)


def elemwise1(
    a: GpuArray,
    op: str | None,
    oper: str | None = None,
    op_tmpl: str = "res = %(op)sa",
    out: GpuArray | None = None,
    convert_f16: bool = True,
) -> GpuArray:
    """The unary operator `op` of C on each element, or else the statement `oper`, which sets `res` from `a`."""
    res = a._empty_like_me() if out is None else out
    args = [as_argument(res, "res", write=True), as_argument(a, "a", read=True)]
    GpuElemwise(a.context, op_tmpl % {"op": op} if oper is None else oper, args)(res, a)
    return res


def elemwise2(
    a: ArrayLike,
    op: str | None,
    b: ArrayLike,
    ary: GpuArray,
    odtype: ElementLike | None = None,
    oper: str | None = None,
    op_tmpl: str = "res = (%(out_t)s)a %(op)s (%(out_t)s)b",
    broadcast: bool = False,
    convert_f16: bool = True,
) -> GpuArray:
    """Like `elemwise1`, for two arrays or an array and a number. The result has the class and context of `ary`."""
    if odtype is None:
        odtype = get_common_dtype(a, b, allow_double=True)
    if oper is None:
        oper = op_tmpl % {"op": op, "out_t": dtype_to_ctype(odtype)}
    shapes = [x.shape for x in (a, b) if isinstance(x, GpuArray)]
    res = ary.empty(ary.context, np.broadcast_shapes(*shapes) if shapes else ary.shape, odtype)
    args = [arg("res", odtype, write=True), as_argument(a, "a", read=True), as_argument(b, "b", read=True)]
    GpuElemwise(ary.context, oper, args)(res, a, b, broadcast=broadcast)
    return res


def ielemwise2(
    a: GpuArray,
    op: str | None,
    b: ArrayLike,
    oper: str | None = None,
    op_tmpl: str = "a = a %(op)s b",
    broadcast: bool = False,
    convert_f16: bool = True,
) -> GpuArray:
    """Like `elemwise2`, with the result written over `a`."""
    args = [as_argument(a, "a", read=True, write=True), as_argument(b, "b", read=True)]
    GpuElemwise(a.context, op_tmpl % {"op": op} if oper is None else oper, args)(a, b, broadcast=broadcast)
    return a


def compare(a: GpuArray, op: str, b: ArrayLike, broadcast: bool = False, convert_f16: bool = True) -> GpuArray:
    """The comparison `op` of C on each pair of elements, as bools."""
    return elemwise2(a, op, b, a, odtype="bool", oper=f"res = a {op} b", broadcast=broadcast)
