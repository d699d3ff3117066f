"""Find the float16 or bfloat16 values that a float32 array was made of, so that tensor cores can take those instead.

It sees through casts, reshapes, copies and masks. The float32 steps are dropped later, if nothing else reads them.
"""

from __future__ import annotations

from typing import NamedTuple

from symgraph import dim
from symgraph.dtype import FLOAT32, DType
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Affine, Expr, Index, Numeral, const, postorder, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.steps import Kernel
from symgraph.kernel.view import Access, Buffer, Touch, View

REACH = 6  # how many kernels and masks it looks through


class Scaled(NamedTuple):
    """An array of halves, times a float32 `scale` of no axes if there is one."""

    halves: View
    scale: View | None = None


def widen(ctx: Lowering, halves: View, dtype: str) -> View:
    """A cast that a product can see through."""
    wide = ctx.copy(halves, dtype)
    wide.buffer.widened_from = halves
    return wide


def factors_in_halves(ctx: Lowering, x: View, y: View) -> tuple[View, View]:
    """Both as halves of one dtype that the target's tensor cores take, if they are exactly that. Otherwise as given."""
    if not ctx.target.tensor_cores or x.dtype is not FLOAT32 or (left := halves_of(ctx, x)) is None:
        return x, y
    right = halves_of(ctx, y)
    if right is None or right.dtype is not left.dtype or left.dtype not in ctx.target.tensor_cores:
        return x, y
    return left, right


def halves_of(ctx: Lowering, x: View) -> View | None:
    """The same values as halves."""
    access = _narrow_access(ctx, x.access, REACH)
    return None if access is None else View(access.buffer, x.shape, access.position)


def scaled_halves_of(ctx: Lowering, x: View) -> Scaled | None:
    """The same values as halves, perhaps times one number."""
    if (halves := halves_of(ctx, x)) is not None:
        return Scaled(halves)
    found = ctx.once(("scaled halves", x.buffer.root), lambda: _unscaled(ctx, x.buffer.root))
    if found is None:
        return None
    access = _same_elements(ctx, x.access, found.halves)
    return Scaled(View(access.buffer, x.shape, access.position), found.scale)


def _unscaled(ctx: Lowering, root: Buffer) -> Scaled | None:
    kernel = _definition(ctx, root)
    if kernel is None or (value := kernel.stores[0].value).op not in (opcodes.MUL, opcodes.DIV):
        return None
    varying, number = operands_of(value)
    if value.op is opcodes.MUL and _is_uniform(varying):
        varying, number = number, varying
    if not _is_uniform(number) or (halves := _narrow_value(ctx, varying, REACH)) is None:
        return None
    scale = ctx.map((), lambda: number if value.op is opcodes.MUL else 1 / number)
    return Scaled(_defined_like(ctx, kernel, halves), scale)


def _is_uniform(value: Expr) -> bool:
    for expr in postorder([value]):
        if isinstance(expr, Touch) and expr.access.axes():
            return False
        if isinstance(expr, Index) and expr.affine.terms:
            return False
    return True


def _definition(ctx: Lowering, root: Buffer) -> Kernel | None:
    """The map that made an array, if nothing has changed it since."""
    if root.kind != "temporary":
        return None
    for step in reversed(ctx.steps):
        if any(buffer.root is root for buffer in step.writes):
            return step if isinstance(step, Kernel) and step.defines is root else None
    return None


def _defined_like(ctx: Lowering, kernel: Kernel, value: Expr) -> View:
    """The array that a map would make of another value. One that it would only copy is read where it lies."""
    buffer, position = kernel.stores[0].access
    if isinstance(value, Touch) and value.is_direct:
        axes = {own: Affine(0, ((k, 1),)) for k, affine in enumerate(position) for own, _ in affine.terms}
        return View(value.access.buffer, buffer.shape, [affine.at(axes) for affine in value.access.position])
    out = ctx.empty(buffer.shape, value.dtype)
    store = Touch(opcodes.STORE, Access(out.buffer, position), (None, None, value))
    ctx.steps.append(Kernel(kernel.extents, [store], kernel.nodes, defines=out.buffer))
    return out


def _narrow_access(ctx: Lowering, access: Access, reach: int) -> Access | None:
    root = access.buffer.root

    def narrow_array() -> View | None:
        kernel = _definition(ctx, root)
        if kernel is None or (value := _narrow_value(ctx, kernel.stores[0].value, reach)) is None:
            return None
        return _defined_like(ctx, kernel, value)

    halves = root.widened_from or ctx.once(("halves", root), narrow_array)
    return None if halves is None else _same_elements(ctx, access, halves)


def _narrow_value(ctx: Lowering, value: Expr, reach: int) -> Expr | None:
    if not reach:
        return None
    if value.op is opcodes.CAST:
        [source] = operands_of(value)
        return source if source.dtype.is_half else None
    if isinstance(value, Touch) and value.is_direct:
        access = _narrow_access(ctx, value.access, reach - 1)
        return None if access is None else Touch(opcodes.LOAD, access, (None, None))
    if value.op is not opcodes.SELECT:
        return None
    condition, *arms = operands_of(value)
    found = [_narrow_value(ctx, arm, reach - 1) for arm in arms]
    dtypes: set[DType] = {arm.dtype for arm in found if arm is not None}
    others = [arm for arm, narrow in zip(arms, found, strict=True) if narrow is None]
    if len(dtypes) != 1 or not all(_is_zero(ctx, arm) for arm in others):
        return None
    zero = const(0, dtypes.pop())
    return where(condition, *[zero if arm is None else arm for arm in found])


def _is_zero(ctx: Lowering, value: Expr) -> bool:
    while not isinstance(value, Numeral):
        if value.op is opcodes.CAST:
            [value] = operands_of(value)
        elif isinstance(value, Touch) and (kernel := _definition(ctx, value.access.buffer.root)):
            value = kernel.stores[0].value
        else:
            return False
    return value.bits == 0


def _same_elements(ctx: Lowering, access: Access, halves: View) -> Access:
    """What `access` names, in `halves`, which stands for the root of its buffer."""
    buffer = access.buffer
    if buffer is buffer.root:
        axes = dict(enumerate(access.position))
        return Access(halves.buffer, tuple([affine.at(axes) for affine in halves.position]))
    flat = ctx.once(("flat", halves), lambda: ctx.reshape(halves, [dim.product(halves.shape)]))
    alias = Buffer(halves.dtype, (1, *buffer.shape), strides=(1, *buffer.strides))
    alias.parent = flat.buffer
    return Access(alias, (flat.access.flat().at({0: Affine()}), *access.position))


def operands_of(value: Expr) -> list[Expr]:
    return [arg for arg in value.args if arg is not None]
