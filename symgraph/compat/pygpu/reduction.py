"""`pygpu.reduction`: reductions on the device whose steps are C expressions."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_tuple

from symgraph.compat.pygpu import walk
from symgraph.compat.pygpu.dtypes import parse_c_arg_backend
from symgraph.compat.pygpu.tools import Argument, ArrayArg, ScalarArg, common_shape
from symgraph.device.gpu.typecodes import ElementLike, as_element
from symgraph.forks import cached_property
from symgraph.gpu.arithmetic import check_out
from symgraph.gpu.gpuarray import GpuArray, GpuContext, GpuKernel

__all__ = ["ReductionKernel", "parse_c_args", "reduce1"]

BLOCK = 256  # the most threads in a group, which is a power of two
LEAST_PART = 16 * BLOCK  # the fewest elements that are worth a group of their own

# A task is one part of the elements of one result. A group's threads each take some, and then combine theirs in a tree.
_BODY = """\
LOCAL_MEM {ctype} sg_totals[{block}];
const ga_long sg_thread = LID_0;
for (ga_long sg_task = GID_0; sg_task < sg_tasks; sg_task += GDIM_0) {{
    {find_kept}
    {ctype} sg_total = ({neutral});
    for (ga_long sg_i = sg_task % sg_parts * LDIM_0 + sg_thread; sg_i < sg_length; sg_i += sg_parts * LDIM_0) {{
        const ga_long i = sg_i;
        {find_reduced}
        {{
            {variables}
            sg_total = SG_COMBINE((sg_total), ({mapped}
            ));
        }}
    }}
    sg_totals[sg_thread] = sg_total;
    local_barrier();
    for (ga_long sg_half = LDIM_0 / 2; sg_half > 0; sg_half /= 2) {{
        if (sg_thread < sg_half)
            sg_totals[sg_thread] = SG_COMBINE((sg_totals[sg_thread]), (sg_totals[sg_thread + sg_half]));
        local_barrier();
    }}
    if (sg_thread == 0)
        sg_out[sg_task] = sg_totals[0]{as_stored};
    local_barrier();
}}"""


def parse_c_args(arguments: str) -> tuple[Argument, ...]:
    """The arguments that a list such as "float *x, float scale" declares."""
    return tuple(parse_c_arg_backend(text, ScalarArg, ArrayArg) for text in arguments.split(","))


class ReductionKernel:
    """A kernel that reduces the axes for which `redux` is true.

    `map_expr` gives each element from the `arguments`, as in "x[i] * y[i]". Without them, there is one array of
    `dtype_out`. `reduce_expr` combines `a` and `b`, in any order, starting from `neutral`. `init_nd` is ignored.
    """

    def __init__(
        self,
        context: GpuContext,
        dtype_out: ElementLike,
        neutral: str | float,
        reduce_expr: str,
        redux: Sequence[bool],
        map_expr: str | None = None,
        arguments: str | Sequence[Argument] | None = None,
        preamble: str = "",
        init_nd: int | None = None,
    ) -> None:
        self.context = context
        self.dtype_out = as_element(dtype_out)
        self.neutral = neutral
        self.reduce_expr = reduce_expr
        self.redux = tuple(redux)
        self.preamble = preamble
        if arguments is None:
            arguments = [ArrayArg(self.dtype_out, "_reduce_input")]
        self.arguments = parse_c_args(arguments) if isinstance(arguments, str) else tuple(arguments)
        self._arrays = [x for x in self.arguments if x.isarray()]
        walk.check_names("ReductionKernel", self.arguments)
        if not any(self.redux):
            raise ValueError(f"ReductionKernel: `redux` must mark an axis to reduce, but it is {self.redux}.")
        if not self._arrays:
            raise ValueError("ReductionKernel needs an array among its arguments.")
        if map_expr is None and len(self.arguments) > 1:
            raise ValueError(f"ReductionKernel needs a `map_expr` to combine its {len(self.arguments)} arguments.")
        self.map_expr = self.arguments[0].expr() if map_expr is None else map_expr
        self._kernels: dict[tuple[int, int], GpuKernel] = {}  # by the numbers of kept and reduced axes

    def _build(self, kept_rank: int, reduced_rank: int) -> GpuKernel:
        kept = walk.Axes("kept", kept_rank, self._arrays)
        reduced = walk.Axes("reduced", reduced_rank, self._arrays)
        out = ArrayArg(self.dtype_out, "sg_out")
        signature = walk.Signature()
        signature.add(f"{out.decltype()} sg_out", GpuArray)
        signature.add_arguments(self.arguments)
        signature.add_indices("sg_tasks", "sg_parts", "sg_length", *kept.parameters(), *reduced.parameters())
        variables = []
        for x in self.arguments:
            value = walk.element(x, kept, reduced) if x.isarray() else f"sg_value_{x.name}"
            variables.append(f"{x.decltype()} {x.name} = {value};")
        names = "|".join(x.name for x in self._arrays)
        body = _BODY.format(
            ctype=out.ctype(),
            block=BLOCK,
            neutral=self.neutral,
            find_kept=" ".join(kept.positions("sg_task / sg_parts")),
            find_reduced=" ".join(reduced.positions("sg_i")),
            variables=" ".join(variables),
            mapped=re.sub(rf"\b({names})\s*\[\s*i\s*\]", r"\1[0]", self.map_expr),  # each points at its element
            as_stored=" != 0" if self.dtype_out == "bool" else "",
        )
        # A macro, since `b` is sometimes a mapped element and sometimes a total, whose types may differ.
        combine = f"#define SG_COMBINE(a, b) ({' '.join(self.reduce_expr.splitlines())})"
        return signature.kernel(self.context, "sg_reduction", f"{self.preamble}\n{combine}", [body])

    @cached_property
    def _second_pass(self) -> ReductionKernel:
        """The kernel that combines the parts of each result."""
        redux = (False, True)
        return ReductionKernel(
            self.context, self.dtype_out, self.neutral, self.reduce_expr, redux, preamble=self.preamble
        )

    def __call__(self, *args: object, broadcast: bool = False, out: GpuArray | None = None) -> GpuArray:
        """The reduction of `args`, in `out` if that is given."""
        given = walk.arrays_among("ReductionKernel", self.arguments, args)
        shape = common_shape([array.shape for array in given.values()], broadcast=broadcast, pad=False)
        if len(shape) != len(self.redux):
            raise ValueError(f"ReductionKernel has `redux` for {len(self.redux)} axes, but was given shape {shape}.")
        result_shape = tuple(size for size, is_reduced in zip(shape, self.redux, strict=True) if not is_reduced)
        if out is not None:
            check_out(out, result_shape, self.dtype_out)
        values = [given[k].broadcast_to(shape) if k in given else value for k, value in enumerate(args)]
        totals = self._parts(values)
        if totals.shape[1] > 1:
            totals = self._second_pass(totals)
        result = totals.reshape(result_shape)
        if out is None:
            return result
        out[...] = result
        return out

    def _parts(self, values: Sequence[object]) -> GpuArray:
        """A row for each result, with the totals of as many parts as keep the device busy."""
        arrays = [value for value in values if isinstance(value, GpuArray)]
        kept = walk.runs_along(arrays, [axis for axis, is_reduced in enumerate(self.redux) if not is_reduced])
        reduced = walk.runs_along(arrays, [axis for axis, is_reduced in enumerate(self.redux) if is_reduced])
        results = math.prod(kept.shape)
        length = math.prod(reduced.shape)
        parts = max(1, min(self.context.groups // max(results, 1), length // LEAST_PART))
        ranks = len(kept.shape), len(reduced.shape)
        if ranks not in self._kernels:
            self._kernels[ranks] = self._build(*ranks)

        totals = GpuArray.empty(self.context, (results, parts), self.dtype_out)
        block = min(BLOCK, self.context.block, 1 << max(length - 1, 0).bit_length())
        groups = min(totals.size, self.context.groups * (BLOCK // block))
        words = [totals.size, parts, length, *walk.words(kept), *walk.words(reduced)]
        self._kernels[ranks](totals, *walk.bind(values), *words, gs=groups, ls=block)
        return totals


def reduce1(
    ary: GpuArray,
    op: str,
    neutral: str | float,
    out_type: ElementLike,
    axis: int | Sequence[int] | None = None,
    out: GpuArray | None = None,
    oper: str | None = None,
) -> GpuArray:
    """Reduce an array with the binary operator `op` of C, or else with `oper`, an expression of `a` and `b`."""
    axes = range(ary.ndim) if axis is None else normalize_axis_tuple(axis, ary.ndim, allow_duplicate=True)
    redux = [k in axes for k in range(ary.ndim)]
    expression = f"a {op} b" if oper is None else oper
    kernel = ReductionKernel(ary.context, out_type, neutral, expression, redux, arguments=[ArrayArg(ary.dtype, "a")])
    return kernel(ary, out=out)
