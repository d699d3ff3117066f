"""Hold kernels and bodies to the contract in opcodes.py.

While `enabled` is set, as it is in the tests, each pass of the linker hands its result to this module.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from symgraph.dtype import BOOL, INT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Affine, Expr, Index, Numeral, can_bitcast, check_combine, postorder
from symgraph.kernel.opcodes import Opcode, Payload, Slot
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Assertion, Kernel, Loop, Step, leaves
from symgraph.kernel.view import Touch, View

if TYPE_CHECKING:
    from symgraph.kernel.body import Body, Instr

enabled = False

_CLASSES = {
    Payload.NONE: Expr,
    Payload.BITS: Numeral,
    Payload.AFFINE: Index,
    Payload.ACCESS: Touch,
    Payload.FAILURE: Assertion,
}
_FIXED = {Slot.BOOL: BOOL, Slot.MASK: BOOL, Slot.INT64: INT64, Slot.OFFSET: INT64}
_OPTIONAL = (Slot.OFFSET, Slot.MASK, Slot.ABSENT)


class InvalidKernel(ValueError):
    """A kernel or a body breaks the contract of the IR."""


def verify_steps(steps: Iterable[Step], stage: str) -> None:
    """Check each kernel among `steps`. `stage` names the pass that made them."""
    for step in leaves(steps):
        if isinstance(step, Kernel):
            try:
                _check_kernel(step)
            except InvalidKernel as error:
                ops = ", ".join(str(node.op) for node in step.nodes if node is not None) or "no op"
                raise InvalidKernel(f"After {stage}, in the kernel of {ops}: {error}") from None


def check_lowering(steps: Iterable[Step], results: Iterable[View], open_loops: int) -> None:
    """Check all that one op has emitted and returned, inside this many loops. It is run on users' ops."""
    pending = [(step, open_loops) for step in steps]
    while pending:
        step, depth = pending.pop()
        if isinstance(step, Loop):
            pending += [(inner, step.depth) for inner in step.body]
        elif isinstance(step, Call):
            pending += [(inner, depth) for inner in step.fallback]
        elif isinstance(step, Kernel):
            _check_kernel(step)
            _check_counters([expr.affine for expr in step.exprs if isinstance(expr, Index)], depth)
            _check_counters([affine for touch in step.loads_and_stores for affine in touch.access.position], depth)
    for view in results:
        _check_counters(view.position, open_loops)


def _check_counters(affines: Iterable[Affine], open_loops: int) -> None:
    if any(axis < -open_loops for affine in affines for axis, _ in affine.terms):
        raise InvalidKernel("The counter of `ctx.loop` is used after its loop has ended.")


def verify_body(body: Body, stage: str) -> None:
    """Check a body. `stage` names the pass that made it."""
    try:
        _check_body(body.instrs)
    except InvalidKernel as error:
        raise InvalidKernel(f"After {stage}: {error}") from None


def _check_scopes(statements: Sequence[Expr]) -> None:
    """Raise if anything uses a statement's value before it is made, or after its block has ended."""
    in_scope: dict[Expr, None] = {}
    starts = []  # how much was in scope as each open block started
    for statement in statements:
        for expr in postorder([statement], in_scope):
            if expr is statement:
                if statement.op.opens_block:
                    starts.append(len(in_scope))
            elif expr.op.is_statement:
                raise InvalidKernel(
                    f"{_in_words(expr.op)} is used outside its block. "
                    "To take a value out of a block, `set` a local that was made before it."
                )
            in_scope[expr] = None
        if statement.op is opcodes.END:
            for _ in range(len(in_scope) - starts.pop()):
                in_scope.popitem()


def _in_words(op: Opcode) -> str:
    names = {opcodes.FOR: "A loop's counter", opcodes.LOCAL: "A local", opcodes.GET: "A local's value"}
    return names.get(op, f"The result of `{op}`")


# What expressions and instructions have in common


def _check_row(item: Expr | Instr) -> None:
    if not isinstance(item.op, Opcode):
        raise InvalidKernel(f"{item.op!r} is not a row of the opcode table.")
    if not isinstance(item.dtype, DType):
        raise InvalidKernel(f"The dtype {item.dtype!r} of `{item.op}` is not a row of the dtype table.")


def _check_signature(item: Expr | Instr, args: Sequence[Expr | Instr | None]) -> None:
    op = item.op
    if len(args) != len(op.operands):
        raise InvalidKernel(f"`{op}` has {len(args)} operands, but takes {len(op.operands)}.")
    generic = set()  # the dtypes that stand for T
    if op.result is Slot.T:
        generic.add(item.dtype)
    elif item.dtype is not _FIXED[op.result]:
        raise InvalidKernel(f"`{op}` has dtype {item.dtype}, not {_FIXED[op.result]}.")
    for k, (slot, arg) in enumerate(zip(op.operands, args, strict=True)):
        if not _fits(slot, arg):
            given = "None" if arg is None else f"`{arg.op}` of dtype {arg.dtype}"
            raise InvalidKernel(f"Operand {k} of `{op}` is {given}, which does not fit the slot {slot.name}.")
        if arg is not None and slot in (Slot.T, Slot.LOCAL):
            generic.add(arg.dtype)
    if len(generic) > 1:
        raise InvalidKernel(f"`{op}` mixes {' with '.join(sorted(generic))}.")
    if not generic <= op.dtypes:
        raise InvalidKernel(f"`{op}` does not take {generic.pop()}.")
    if op is opcodes.BITCAST and args[0] is not None and not can_bitcast(args[0].dtype, item.dtype):
        raise InvalidKernel(f"{args[0].dtype} cannot be bitcast to {item.dtype}.")


def _fits(slot: Slot, arg: Expr | Instr | None) -> bool:
    if arg is None:
        return slot in _OPTIONAL
    if slot is Slot.LOCAL:
        return arg.op is opcodes.LOCAL
    return slot is not Slot.ABSENT and arg.op.has_value and arg.dtype is _FIXED.get(slot, arg.dtype)


def _check_combine(op: Opcode, combine: str | None, args: Sequence[Expr | Instr | None]) -> None:
    if combine is None:
        if op is opcodes.REDUCE:
            raise InvalidKernel("`reduce` lacks a combine.")
        return
    if op not in (opcodes.REDUCE, opcodes.SCATTER) or args[2] is None:
        raise InvalidKernel(f"`{op}` cannot have a combine.")
    try:
        check_combine(combine, args[2].dtype)
    except (TypeError, ValueError) as error:
        raise InvalidKernel(str(error)) from None


def _check_bits(bits: int, dtype: DType) -> None:
    limit = 2 if dtype is BOOL else 2**dtype.bits
    if not 0 <= bits < limit:
        raise InvalidKernel(f"{bits} is not the bit pattern of any {dtype}.")


def _check_blocks(ops: Iterable[Opcode]) -> None:
    blocks = []
    for op in ops:
        if op.opens_block:
            blocks.append(op)
        elif op is opcodes.END:
            if not blocks:
                raise InvalidKernel("An `end` closes no block.")
            blocks.pop()
        elif op.role is opcodes.Role.BREAK and opcodes.FOR not in blocks:
            raise InvalidKernel("A `break` is outside every loop.")
        elif op is opcodes.REDUCE and blocks:
            raise InvalidKernel("A `reduce` is inside a block.")
    if blocks:
        raise InvalidKernel(f"The block of `{blocks[-1]}` never ends.")


# Kernels


def _check_kernel(kernel: Kernel) -> None:
    for expr in postorder(kernel.effects):
        _check_row(expr)
        _check_signature(expr, expr.args)
        _check_payload(expr, len(kernel.extents))
    for effect in kernel.effects:
        if not effect.op.is_statement:
            raise InvalidKernel(f"`{effect.op}` is among the effects, but is no statement.")
        if effect.op.is_control and not kernel.explicit:
            raise InvalidKernel(f"The kernel has `{effect.op}`, but is not marked explicit.")
    _check_blocks(effect.op for effect in kernel.effects)
    _check_scopes(kernel.effects)
    if kernel.defines is not None:
        only_stores = len(kernel.effects) == 1 and kernel.writes == [kernel.defines] and kernel.stores[0].is_direct
        if not only_stores:
            raise InvalidKernel("The kernel defines a buffer, but is not one direct store into it.")


def _check_payload(expr: Expr, rank: int) -> None:
    wanted = _CLASSES[expr.op.payload]
    if type(expr) is not wanted:
        raise InvalidKernel(f"`{expr.op}` is of class {type(expr).__name__}, not {wanted.__name__}.")
    if isinstance(expr, Numeral):
        _check_bits(expr.bits, expr.dtype)
    elif isinstance(expr, Index):
        _check_axes([expr.affine], rank)
    elif isinstance(expr, Touch):
        buffer, position = expr.access
        if len(position) != len(buffer.shape):
            raise InvalidKernel(f"`{expr.op}` has {len(position)} indices for a buffer of rank {len(buffer.shape)}.")
        _check_axes(position, rank)
        _check_combine(expr.op, expr.combine, expr.args)


def _check_axes(affines: Iterable[Affine], rank: int) -> None:
    for affine in affines:
        for axis, _ in affine.terms:
            if axis >= rank:
                raise InvalidKernel(f"An index uses axis {axis} of a kernel of rank {rank}.")


# Bodies


def _check_body(instrs: Sequence[Instr]) -> None:
    for instr in instrs:
        _check_row(instr)
    _check_blocks(instr.op for instr in instrs)
    in_scope: set[int] = set()
    starts = []  # where each open block starts
    for position, instr in enumerate(instrs):
        for k in instr.args:
            if k is not None and k not in in_scope:
                raise InvalidKernel(f"Instruction {position}, `{instr.op}`, uses {k}, which is not in scope.")
        args = [None if k is None else instrs[k] for k in instr.args]
        _check_signature(instr, args)
        _check_fields(instr)
        _check_combine(instr.op, instr.combine, args)
        in_scope.add(position)
        if instr.op.opens_block:
            starts.append(position)
        elif instr.op is opcodes.END:
            in_scope.difference_update(range(starts.pop(), position + 1))
    _check_numbering(instrs)


def _check_fields(instr: Instr) -> None:
    op = instr.op
    if (instr.operand >= 0) != (op.payload in (Payload.ACCESS, Payload.AFFINE)):
        raise InvalidKernel(f"`{op}` cannot have operand number {instr.operand}.")
    if (instr.word >= 0) != (op in (opcodes.ARG, opcodes.CHECK)):
        raise InvalidKernel(f"`{op}` cannot have word number {instr.word}.")
    if instr.bits and op is not opcodes.CONST:
        raise InvalidKernel(f"`{op}` cannot have bits.")
    _check_bits(instr.bits, instr.dtype)


def _check_numbering(instrs: Sequence[Instr]) -> None:
    dtypes: dict[int, DType | None] = {}
    for instr in instrs:
        dtype = None if instr.op is opcodes.INDEX else instr.dtype
        if instr.operand >= 0 and dtypes.setdefault(instr.operand, dtype) is not dtype:
            raise InvalidKernel(f"Operand {instr.operand} is used as two dtypes.")
    words = {instr.word for instr in instrs if instr.word >= 0}
    for name, numbers in (("operands", set(dtypes)), ("words", words)):
        if numbers != set(range(len(numbers))):
            raise InvalidKernel(f"The numbers of the {name} have a gap: {sorted(numbers)}.")
