"""Python and the native runtime take the positions of words from one description."""

import subprocess
import sys

import pytest

from symgraph.device.cpu import layouts

# It reverses the fields of each structure that is ours to arrange, as the module is imported. It then runs all
# that reads one: kernels, a chain, both kinds of loop, BLAS, a failed check, a shortcut and formulas.
REVERSED = """
import ast, importlib.util, sys

FIXED = {"FrameWords", "NumpyHeader"}
name = "symgraph.device.cpu.layouts"
tree = ast.parse(open(sys.argv[1]).read())
for node in tree.body:
    if isinstance(node, ast.ClassDef) and node.name not in FIXED:
        node.body.reverse()
module = sys.modules[name] = importlib.util.module_from_spec(importlib.util.spec_from_loader(name, None))
exec(compile(tree, name, "exec"), vars(module))
assert module.EntryWords._fields[-1] == "function"

import numpy as np
import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu import runtime
from symgraph.ops.tensor_op import TensorOp

class Noting(dict):
    def __getitem__(self, name):
        used.add(name)
        return super().__getitem__(name)

used = set()
runtime.runtime().commands = Noting(runtime.runtime().commands)
rng = np.random.default_rng(0)
close = np.testing.assert_allclose

x, w, scale, rows = T.dmatrix(), T.dmatrix(), T.dscalar(), T.lvector()
total = sg.shared(np.zeros((300, 300)))
sg.function([x, scale], updates={total: total + scale * T.dot(x, x)})(a := rng.random((300, 300)), 0.5)
close(total.get_value(), 0.5 * a @ a)

f = sg.function([x, rows], [T.exp(x) / T.exp(x).sum(axis=1, keepdims=True), x[rows]])
for count in [300, 300, 300, *range(280, 295)]:
    shares, picked = f(a[:count], np.array([2, 1]))
    close(shares, np.exp(a[:count]) / np.exp(a[:count]).sum(axis=1, keepdims=True))
    close(picked, a[[2, 1]])
try:
    f(a, np.array([2, 777]))
except IndexError as error:
    assert "777" in str(error) and "300" in str(error)
else:
    raise AssertionError("the index was not checked")

sums, _ = sg.scan(lambda row, state: T.dot(state, w) + row, sequences=x, outputs_info=T.zeros_like(x[0]))
close(sg.function([x, w], sums)(a, np.eye(300)), a.cumsum(axis=0))

class Doubled(TensorOp):
    def make_node(self, x):
        return self.apply_to([x], x.dtype)

    def shapes(self, require, x):
        return [x]

    def lower_to(self, ctx, node, x):
        out = ctx.empty(x.shape, x.dtype)
        with ctx.parallel(x.shape[0]) as row, ctx.kernel(x.shape[1:]) as k:
            k.store(out.pick(0, row), k.index, 2 * x.pick(0, row)[k.index])
        return out

close(sg.function([x], Doubled()(x))(a), 2 * a)
print(*sorted(used - {"poll_signals"}))  # which has no words
"""


def test_the_runtime_follows_a_change_of_layout(monkeypatch):
    monkeypatch.setenv("SYMGRAPH_FLAGS", "device=cpu,threads=2")
    command = [sys.executable, "-c", REVERSED, layouts.__file__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout == "chain foreign if_ordinary repeat share\n", done.stderr


def test_names_become_positions_and_lengths():
    text = "$AdvanceWords.slot, $AdvanceWords.amount, [$len(AdvanceWords) x i64], $WORD."
    assert layouts.fill_in(text) == "0, 1, [2 x i64], 8."
    with pytest.raises(KeyError, match=r"AdvanceWords\.amuont"):
        layouts.fill_in("$AdvanceWords.amuont")
