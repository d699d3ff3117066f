"""`with context:`, as other libraries and pygpu's programs see it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgraph.tensor as T
from symgraph.gpu import GpuArrayType, get_context, gpuarray, infer_context_name
from tests.helpers import same


@pytest.fixture
def cu(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("needs --device cuda0")
    from symgraph.device.cuda.api import cu

    return cu


def test_kind_is_bytes_and_equals_the_str(gpu):
    kind, name = get_context(None).kind, gpu.rstrip("0123456789:")
    assert isinstance(kind, bytes) and kind.decode() == str(kind) == f"{kind}" == name
    for spelling in (name, name.encode()):
        assert kind == spelling and spelling == kind and not kind != spelling
        assert {spelling: 1}[kind] == 1
    assert kind not in ("metal", b"metal", None)
    assert gpuarray.count_devices(kind, 0) >= 1


def test_blocks_nest_and_an_error_leaves_them(pair, cu):
    first, second = pair
    outside = int(cu.CtxGetCurrent())
    with first:
        with pytest.raises(KeyError), second:
            same(gpuarray.array([1.0], context=first) + 1, [2])
            assert int(cu.CtxGetCurrent()) == second.ptr
            with first:
                assert int(cu.CtxGetCurrent()) == first.ptr
            raise KeyError
        assert int(cu.CtxGetCurrent()) == first.ptr
    assert int(cu.CtxGetCurrent()) == outside


def test_a_block_is_one_threads_and_locks_nobody_out(pair, cu):
    def work(context):
        before = int(cu.CtxGetCurrent())
        with context:
            return before, int(cu.CtxGetCurrent()), float(gpuarray.array([1.0, 2.0]).sum())

    with pair[0], ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, pair, timeout=60)) == [(0, context.ptr, 3) for context in pair]


def test_a_users_own_stream_takes_its_turn(cu):
    source, target = gpuarray.zeros(4, "float32"), gpuarray.zeros(4, "float32")
    with source.context:
        stream = cu.StreamCreate(0)
    source += 1
    with source.context:
        cu.MemcpyDtoDAsync(target.gpudata, source.gpudata, source.nbytes, stream)
    source += 1
    same(target * 3, np.full(4, 3))


def test_a_context_is_inferred_from_the_nearest_device_variable(pair):
    near, far = (GpuArrayType("float32", [False, False], name)() for name in ("dev0", "dev1"))
    assert infer_context_name(T.fmatrix(), T.exp(far).T) == "dev1"
    assert infer_context_name(T.exp(far), near) == "dev0"
    assert infer_context_name(T.as_tensor_variable(far), near) == "dev1"
    assert infer_context_name(gpuarray.zeros(1, context=pair[1])) == "dev1"
    assert infer_context_name(T.fmatrix(), 2) is None
