"""Checked calls to native functions, over a batch."""

import ctypes

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.binders import Binders
from symgraph.device.cpu.calls import Calls, Native, each
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.table import ROWS, Value, Words, Workspace
from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel.routines import Gemm

DOUBLES = ctypes.POINTER(ctypes.c_double)
LONGS = ctypes.POINTER(ctypes.c_int64)
VALUES = np.arange(24.0).reshape(6, 2, 2)


class Routed(sg.Op):
    """Hands a dense stack to whatever is bound as the routine `Gemm`."""

    __props__ = ()

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def lower_to(self, ctx, node, x):
        out = ctx.empty(x.shape, x.dtype)
        ctx.invoke(Gemm(x, x, None, out))
        return out


def run(monkeypatch, function, parameters, arguments):
    """Call `function` over the batch, with what `arguments` makes of the input and the output."""
    native = Native("mine", parameters, lambda dtype: ctypes.cast(function, ctypes.c_void_p).value)

    def binder(table, call):
        calls = Calls(table, call.nodes, FLOAT64)
        calls.batch(native, *arguments(call.routine.x, call.routine.out), count=len(VALUES), work=10**6)
        return calls.entries

    binders = Binders()
    binders.add(Gemm, [FLOAT64], binder)
    monkeypatch.setattr(CPU, "binders", binders)
    x = T.dtensor3()
    with sg.change_flags(device="cpu", threads=3):
        return sg.function([x], Routed()(x))(VALUES)


def test_each_item_is_called_with_a_workspace_of_its_chunk(monkeypatch):
    workspaces = []

    @ctypes.CFUNCTYPE(None, DOUBLES, DOUBLES, ctypes.c_int64, DOUBLES, ctypes.c_int64)
    def scale(x, out, length, factor, workspace):
        workspaces.append(workspace)
        for k in range(length):
            out[k] = x[k] * factor[0]

    def arguments(x, out):
        return each(x), each(out), Value(4), np.float64(3), Workspace(10, FLOAT64)

    assert (run(monkeypatch, scale, "T x out, value length, T factor work", arguments) == 3 * VALUES).all()
    assert np.diff(sorted(workspaces)).min() >= 80


def test_arrays_of_words_hold_pointers_and_the_number_of_rows(monkeypatch):
    """This is how NumPy's inner loops are called."""

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(DOUBLES), LONGS)
    def negate(pointers, sizes):
        for k in range(sizes[0] * sizes[1]):
            pointers[1][k] = -pointers[0][k]

    def arguments(x, out):
        return Words([each(x), each(out)]), Words([Value(ROWS), Value(4)])

    assert (run(monkeypatch, negate, "pointer pointers sizes", arguments) == -VALUES).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x, out: [2], TypeError, "mine takes 2 arguments, but was given 1"),
        (lambda x, out: [x, x], TypeError, "n is declared `int`"),
        (lambda x, out: [2, Workspace(2, FLOAT32)], TypeError, "x is declared `T`"),
        (lambda x, out: [2**31, x], MemoryError, "too large for mine, whose n has 32 bits"),
    ],
)
def test_wrong_arguments_are_refused(monkeypatch, arguments, error, message):
    with pytest.raises(error, match=message):
        run(monkeypatch, ctypes.CFUNCTYPE(None)(lambda: None), "int n, T x", arguments)
