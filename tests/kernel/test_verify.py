"""The verifier catches planted faults, and the linker's passes consult it."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.dtype import BOOL, FLOAT32, INT32, INT64
from symgraph.kernel import Expr, along, const, index, verify
from symgraph.kernel import opcodes as op
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.steps import Chain, Kernel, Loop
from symgraph.kernel.verify import InvalidKernel, verify_body, verify_steps
from symgraph.kernel.view import Access, Buffer, Touch
from symgraph.link import group, inline, serial

AT = Buffer("float32", [4]).view().access
F, N, B = const(1, "float32"), const(1, "int64"), const(True, "bool")
IF, FOR, END = Expr(op.IF, BOOL, (B,)), Expr(op.FOR, INT64, (N, N)), Expr(op.END, BOOL)
LOCAL = Expr(op.LOCAL, FLOAT32, (F,))


def store(value, offset=None, mask=None, access=AT, combine=None):
    return Touch(op.STORE, access, (offset, mask, value), combine)


KERNELS = {
    "not a row of the opcode table": [store(Expr(type("Fake", (str,), {"is_pure": True})("exp"), FLOAT32, (F,)))],
    "not a row of the dtype table": [store(Expr(op.EXP, "float32", (F,)))],
    "has 1 operands, but takes 2": [store(Expr(op.ADD, FLOAT32, (F,)))],
    "mixes float32 with int64": [store(N)],
    "`and` does not take float32": [store(Expr(op.AND, FLOAT32, (F, F)))],
    "`lt` has dtype float32": [store(Expr(op.LT, FLOAT32, (F, F)))],
    "cannot be bitcast": [store(Expr(op.BITCAST, FLOAT32, (N,)))],
    "slot OFFSET": [store(F, offset=F)],
    "slot MASK": [store(F, mask=N)],
    "slot T": [LOCAL, store(LOCAL)],
    "slot LOCAL": [Expr(op.GET, FLOAT32, (F,))],
    "slot ABSENT": [Touch(op.REDUCE, AT, (None, B, F), "add")],
    "of class Expr, not Numeral": [store(Expr(op.CONST, FLOAT32))],
    "axis 1 of a kernel of rank 1": [store(index(along(1)).cast("float32"))],
    "0 indices for a buffer of rank 1": [store(F, access=Access(AT.buffer, ()))],
    "`store` cannot have a combine": [store(F, combine="add")],
    "lacks a combine": [Touch(op.REDUCE, AT, (None, None, F))],
    "Cannot combine by 'sum'": [Touch(op.REDUCE, AT, (None, None, F), "sum")],
    "is no statement": [F],
    "never ends": [IF],
    "closes no block": [END],
    "outside every loop": [IF, Expr(op.BREAK, BOOL, (B,)), END],
    "counter is used outside": [FOR, END, store(F, offset=FOR)],
    "local is used outside": [Expr(op.SET, FLOAT32, (LOCAL, F)), LOCAL],
}


@pytest.mark.parametrize("message", KERNELS)
def test_a_faulty_kernel_is_caught(message):
    with pytest.raises(InvalidKernel, match=f"After planting.*{message}"):
        verify_steps([Kernel([4], KERNELS[message], [], explicit=True)], "planting")


def test_a_kernel_must_be_what_its_flags_say():
    with pytest.raises(InvalidKernel, match="not marked explicit"):
        verify_steps([Kernel([4], [IF, END], [])], "planting")
    with pytest.raises(InvalidKernel, match="not one direct store"):
        verify_steps([Kernel([4], [store(F, mask=B)], [], defines=AT.buffer)], "planting")


def test_kernels_are_found_in_loops_and_chains():
    with pytest.raises(InvalidKernel, match="mixes"):
        verify_steps([Loop(2, [Chain([Kernel([4], [store(N)], [])])], 1, None, None)], "planting")


LOAD = Instr(op.LOAD, INT32, (None, None), operand=0)
TRUE = Instr(op.CONST, BOOL, bits=1)
BODIES = {
    "uses 1, which is not in scope": [Instr(op.NEG, INT32, (1,)), LOAD],
    "uses 2, which is not in scope": [
        TRUE,
        Instr(op.IF, BOOL, (0,)),
        LOAD,
        Instr(op.END, BOOL),
        Instr(op.NEG, INT32, (2,)),
    ],
    "`div` does not take int32": [LOAD, Instr(op.DIV, INT32, (0, 0))],
    "never ends": [TRUE, Instr(op.IF, BOOL, (0,))],
    "`load` cannot have operand number -1": [Instr(op.LOAD, INT32, (None, None))],
    "`const` cannot have word number 0": [Instr(op.CONST, INT32, word=0)],
    "`arg` cannot have bits": [Instr(op.ARG, INT32, word=0, bits=7)],
    "not the bit pattern": [Instr(op.CONST, INT32, bits=2**32)],
    "used as two dtypes": [LOAD, LOAD._replace(dtype=FLOAT32)],
    "operands have a gap": [LOAD._replace(operand=1)],
    "words have a gap": [Instr(op.ARG, INT32, word=1)],
}


@pytest.mark.parametrize("message", BODIES)
def test_a_faulty_body_is_caught(message):
    with pytest.raises(InvalidKernel, match=message):
        verify_body(Body(BODIES[message]), "planting")


def test_the_pass_that_breaks_a_kernel_is_named(monkeypatch):
    x = T.dmatrix()
    with monkeypatch.context() as patch, pytest.raises(InvalidKernel, match="After inline"):
        patch.setattr(inline, "_moved", lambda source, access: N)
        sg.function([x], T.exp(x).T + 1)(np.eye(2))
    with monkeypatch.context() as patch, pytest.raises(InvalidKernel, match="After group"):
        patch.setattr(group, "replace_loads", lambda kernel, values: [store(F, mask=N)])
        sg.function([x], [T.exp(x), T.log(x)])(np.eye(2))


def test_a_loop_that_is_traced_wrongly_is_caught(monkeypatch):
    monkeypatch.setattr(serial._Points, "expressions", lambda self, instr: (F,) * len(instr.args))
    x = T.dvector()
    totals, _ = sg.scan(lambda item, total: total * item - 3, x, [T.zeros((), "float64")])
    serial.serial_loop.cache_clear()
    with pytest.raises(InvalidKernel, match="mixes float32 with float64"):
        sg.function([x], totals)(np.ones(9))


def test_nothing_is_verified_while_the_switch_is_off(monkeypatch):
    monkeypatch.setattr(verify, "enabled", False)
    monkeypatch.setattr(verify, "verify_steps", None)
    monkeypatch.setattr(verify, "verify_body", None)
    x = T.dvector()
    assert sg.function([x], (x * 2).sum())(np.ones(3)) == 6
