"""`lower` names a triangle, and has nothing to do with an op's kernels."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu.linalg import GpuCholesky, GpuCusolverSolve
from symgraph.gpu.twins import twin_of
from symgraph.graph.op import has_kernels
from symgraph.ops.linalg.solve import TriangleFlag
from symgraph.tensor.slinalg import Cholesky, Eigvalsh, Solve, solve_lower_triangular, solve_upper_triangular


class OnlyFlagged(TriangleFlag, sg.Op):
    def __init__(self, lower):
        self.lower = lower


class Root(Cholesky):
    """A subclass that sets the flag as Theano's own classes do."""

    def __init__(self, lower):
        super().__init__()
        self.lower = lower


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("kind", [Cholesky, Solve, Eigvalsh, Root])
def test_lower_is_the_flag(kind, flag):
    op = kind(lower=flag)
    assert op.lower is flag
    assert pickle.loads(pickle.dumps(op)).lower is flag
    assert "lower" not in vars(op)


def test_the_triangular_solves_name_their_triangles():
    assert solve_lower_triangular.lower is True
    assert solve_upper_triangular.lower is False


def test_the_flag_hides_no_kernels():
    twin = twin_of(Cholesky(lower=False), None)
    assert twin.lower is False
    for op in (Cholesky(lower=False), Root(False), Solve(lower=True), twin, GpuCholesky(False), GpuCusolverSolve()):
        assert has_kernels(op)
    assert has_kernels(Eigvalsh(lower=False)) and not has_kernels(OnlyFlagged(lower=True))


@pytest.mark.parametrize("kind", [Cholesky, Root])
def test_the_upper_factor_runs_natively(kind, monkeypatch):
    monkeypatch.setattr(Cholesky, "perform", lambda *_: pytest.fail("it ran in Python"))
    x = T.dmatrix()
    matrix = np.array([[4.0, 2.0], [2.0, 5.0]])
    np.testing.assert_allclose(sg.function([x], kind(lower=False)(x), "FAST_RUN")(matrix), [[2, 1], [0, 2]])
