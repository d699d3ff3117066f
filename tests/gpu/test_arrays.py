"""Device arrays, their types, and the twins that users build by hand."""

import itertools
import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gpu import GpuAlloc, GpuAllocDiag, GpuArrayType, GpuElemwise, gpuarray
from tests.helpers import op_names, rand, same


def ops(function, kind):
    return [node.op for node in function.maker.fgraph.toposort() if isinstance(node.op, kind)]


def test_zeros_matches_numpy(gpu):
    for shape, order, dtype in itertools.product([(), (0,), (4, 5, 6)], "CF", ["bool", "float32"]):
        got, want = gpuarray.zeros(shape, dtype, order), np.zeros(shape, dtype, order)
        assert (got.shape, got.dtype, got.flags["F_CONTIGUOUS"]) == (shape, dtype, want.flags["F_CONTIGUOUS"])
        assert not got.size or got.strides == want.strides
        same(got, want)


def test_views_copies_and_arithmetic(gpu):
    value = rand(4, 6)
    array = gpuarray.array(value)
    same([array[::-1, 1::2], array.T.reshape(-1), array[2, 3]], [value[::-1, 1::2], value.T.reshape(-1), value[2, 3]])
    same([array[:1] + array, 2 - array, array.sum(0)], [value[:1] + value, 2 - value, value.sum(0)])
    array[1:] = array[:-1]  # the two overlap
    value[1:] = value[:-1].copy()
    same(pickle.loads(pickle.dumps(array)), value)
    assert array[0, 0] and not gpuarray.zeros(()) and not gpuarray.empty((0,))
    for kind, action in [
        (ValueError, bool),
        (TypeError, hash),
        (IndexError, lambda a: a[4]),
        (IndexError, lambda a: a[[0]]),
    ]:
        with pytest.raises(kind):
            action(array)


def test_strides_may_be_set_within_the_allocation(gpu):
    square = gpuarray.zeros((4, 4))
    view = square[:3, 1]
    view.strides = (sum(square.strides),)
    view[:] = [1, 2, 3]
    same(square, np.diag([1, 2, 3], 1))
    for strides in [(4096,), (-16,), (3,)]:
        with pytest.raises(ValueError, match="Strides"):
            view.strides = strides


def test_a_device_input_is_used_where_it_is(gpu):
    x = GpuArrayType("float64", [False, False])()
    f = sg.function([x], [x.shape, (x * 2).transfer(None)])
    shape, doubled = f(gpuarray.array(rand(5, 4))[1:, ::-1])
    assert isinstance(doubled, gpuarray.GpuArray) and not {"GpuFromHost", "HostFromGpu"} & set(op_names(f))
    same([shape, doubled], [[4, 4], rand(5, 4)[1:, ::-1] * 2])
    with pytest.raises(sg.gpu.ContextNotDefined):
        GpuArrayType("float32", [], "nowhere")


@pytest.mark.parametrize("fill, memset", [(0.0, True), (-0.0, False), (1.5, False)])
def test_alloc_is_refilled_on_every_call(gpu, fill, memset):
    n, state = T.lscalar(), sg.shared(np.ones((2, 3)))
    reset = sg.function([n], [], updates=[(state, T.alloc(np.float64(fill), n, 3))])
    assert [op.memset_0 for op in ops(reset, GpuAlloc)] == [memset]
    for rows in (2, 2, 0, 5):
        state.set_value(state.get_value() + 7)
        reset(rows)
        assert state.get_value().tobytes() == np.full((rows, 3), fill).tobytes()
    with pytest.raises(TypeError, match="dimensions"):
        GpuAlloc(None)(T.dmatrix(), n)


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_twins_built_by_hand_run_and_differentiate(gpu, mode):
    x, weights = T.dmatrix(), rand(4, 2, 4)
    full = GpuAllocDiag(1, 2, 0)(GpuElemwise(T.exp.scalar_op)(x))
    assert isinstance(full.type, GpuArrayType)
    got, slope = sg.function([x], [full, sg.grad((full * weights).sum(), x)], mode)(rand(2, 3))
    same([np.diagonal(np.asarray(got), 1, 2, 0), np.asarray(got).sum()], [np.exp(rand(2, 3)), np.exp(rand(2, 3)).sum()])
    same(slope, np.exp(rand(2, 3)) * np.diagonal(weights, 1, 2, 0))


def test_every_row_is_reached_above_the_launch_cap(gpu):
    a, b = T.fmatrices("ab")
    u, v = rand(120_001, 1, dtype="float32"), rand(120_001, 2, dtype="float32")
    merged = T.concatenate([a, b + 1], axis=-1)
    same(sg.function([a, b], [merged, sg.grad((merged**2).sum(), a)])(u, v), [np.hstack([u, v + 1]), 2 * u])
