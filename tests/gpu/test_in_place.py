"""The label `inplace` of a factorisation, against the steps that run."""

import warnings

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import gpu as G
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import leaves
from symgraph.link.thunks import NativeThunk
from symgraph.printing.history import History
from symgraph.tensor import nlinalg, slinalg
from tests.gpu.test_linalg import cuda  # noqa: F401
from tests.helpers import rand, same

pytestmark = pytest.mark.usefixtures("cuda")

A = 0.1 * (rand(4, 4) + rand(4, 4).T) + 3 * np.eye(4)
B = rand(4)


def on_host(m, x):
    return x if m is np else sg.compile.as_op([T.dmatrix], [T.dmatrix])(np.copy)(x)


# For each way to make the matrix from `a`, with NumPy or symgraph as `m`: whether it is overwritten.
# None is for those where that depends on which sizes the linker can prove equal.
OPERANDS = {
    "input": (lambda m, a: a, False),
    "transposed input": (lambda m, a: a.T, False),
    "reversed input": (lambda m, a: a[::-1, ::-1], False),
    "reshaped input": (lambda m, a: a.reshape((4, 4)), False),
    "host op": (lambda m, a: on_host(m, 2 * a), False),
    "cheap": (lambda m, a: 2 * a, True),
    "costly": (lambda m, a: m.exp(a), True),
    "transposed elementwise": (lambda m, a: m.exp(a).T, True),
    "product": (lambda m, a: m.dot(a, a), True),
    "reversed product": (lambda m, a: m.dot(a, a)[::-1, ::-1], False),
    "reshaped product": (lambda m, a: m.dot(a, a).reshape(m.dot(a, a).shape), None),
    "product in a fixed shape": (lambda m, a: m.dot(a, a).reshape((4, 4)), None),
    "join": (lambda m, a: m.concatenate([a[:1], a[1:]]), True),
}
FACTORINGS = {
    "lu": (lambda x: slinalg.solve(x, B), lambda x: np.linalg.solve(x, B)),
    "cholesky": (slinalg.cholesky, np.linalg.cholesky),
}


def labels(f):
    return [node.op.inplace for node in f.maker.fgraph.toposort() if "inplace" in vars(node.op)]


def overwrites_its_operand(f):
    """Whether the memory that is first factored was filled by the op that makes the matrix, and is its only home."""
    steps = [step for thunk in f.program.thunks if isinstance(thunk, NativeThunk) for step in leaves(thunk.code.steps)]
    call = next(step for step in steps if isinstance(step, Call) and step.name in ("getrf", "potrf"))
    memory = call.routine.a.buffer.root
    assert memory.kind != "input"

    maker = call.nodes[0].inputs[0].owner
    while maker is not None and isinstance(maker.op, G.GpuDimShuffle | G.GpuSubtensor | G.GpuReshape):
        maker = maker.inputs[0].owner
    if maker is None or isinstance(maker.op, G.GpuFromHost):
        return False
    written = [buffer for step in steps if maker in step.nodes for buffer in step.writes]
    homes = {buffer.root for buffer in written if len(buffer.shape) == 2 and buffer.dtype == "float64"}
    return homes == {memory}


def check(build, want, inplace, mode=None):
    a = G.GpuArrayType("float64", (False, False))()
    f = sg.function([a], build(a), mode)
    array = G.gpuarray.array(A)
    same([*f(array), array], [*want, A])
    assert set(labels(f)) == {overwrites_its_operand(f)}
    assert inplace in (None, overwrites_its_operand(f))
    return f


@pytest.mark.parametrize("factoring", FACTORINGS)
@pytest.mark.parametrize("operand", OPERANDS)
def test_the_label_is_what_runs(operand, factoring):
    make, inplace = OPERANDS[operand]
    ours, numpys = FACTORINGS[factoring]
    check(lambda a: [ours(make(T, a))], [numpys(make(np, A))], inplace)


@pytest.mark.parametrize("factoring", FACTORINGS)
@pytest.mark.parametrize("operand", ["cheap", "costly", "product", "join"])
def test_excluding_inplace_keeps_the_operand(operand, factoring):
    make, _ = OPERANDS[operand]
    ours, numpys = FACTORINGS[factoring]
    check(lambda a: [ours(make(T, a))], [numpys(make(np, A))], False, sg.Mode().excluding("inplace"))


@pytest.mark.parametrize("operand", ["cheap", "costly", "product", "join"])
def test_a_matrix_that_is_read_later_is_kept(operand):
    make, _ = OPERANDS[operand]
    matrix = make(np, A)
    x = np.linalg.solve(matrix, B)
    check(lambda a: [slinalg.solve(make(T, a), B), make(T, a)], [x, matrix], False)
    check(lambda a: [T.dot(make(T, a).T, slinalg.solve(make(T, a), B))], [matrix.T @ x], False)


@pytest.mark.parametrize("operand", ["cheap", "product"])
def test_a_symmetric_solve_keeps_its_matrix(operand):
    make, _ = OPERANDS[operand]
    check(lambda a: [slinalg.solve_symmetric(make(T, a), B)], [np.linalg.solve(make(np, A), B)], False)


def test_ops_that_share_factors_share_the_label():
    def build(a):
        return [slinalg.solve(T.exp(a), B), slinalg.solve(T.exp(a).T, B), nlinalg.det(T.exp(a))]

    x = np.linalg.solve(np.exp(A), B)
    check(build, [x, x, np.linalg.det(np.exp(A))], True)


def test_a_shared_value_is_kept_even_as_it_is_updated():
    a = sg.shared(A)
    f = sg.function([], [slinalg.solve(a, B)], updates={a: 2 * a})
    same([*f(), *f()], [np.linalg.solve(A, B), np.linalg.solve(2 * A, B)])
    assert labels(f) == [False] and not overwrites_its_operand(f)


def test_the_users_own_label_is_corrected():
    x = np.linalg.solve(A, B)
    check(lambda a: [G.GpuCusolverSolve(inplace=True)(a, B)], [x], False)
    check(lambda a: [G.GpuCusolverSolve(inplace=False)(2 * a, B)], [x / 2], True)
    a = T.dmatrix()
    assert labels(sg.function([a], G.GpuCholesky(inplace=True)(2 * a), "FAST_COMPILE")) == [False]


def test_the_history_of_a_labelled_graph_is_its_own():
    f = check(lambda a: [slinalg.cholesky(2 * a)], [np.linalg.cholesky(2 * A)], True)
    with warnings.catch_warnings(action="error"):
        History(f)
