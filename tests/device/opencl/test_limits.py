"""Devices that lack something. Each limit is also imposed here, so that the tests mean something on any device."""

from functools import partial

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.base import KernelStore
from symgraph.device.cpu.device import CPU
from symgraph.device.gpu.dialects import OPENCL_WITHOUT_FLOAT64
from symgraph.device.opencl.context import without_float64
from symgraph.tensor import slinalg
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from tests.helpers import op_names, rand, run, same, variables


def single(*shape, seed=0):
    return rand(*shape, dtype="float32", seed=seed)


def impose(context, monkeypatch, dialect):
    monkeypatch.setattr(context, "dialect", dialect)
    monkeypatch.setattr(context, "kernels", KernelStore(partial(context.build, dialect=dialect)))


@pytest.fixture
def no_float64(context, monkeypatch):
    impose(context, monkeypatch, OPENCL_WITHOUT_FLOAT64._replace(wide_atomics=False))
    monkeypatch.setattr(context, "traits", without_float64(context.traits))


def test_float32_programs_that_pass_through_float64_stay_on_the_device(context, no_float64):
    x, counts = np.abs(single(7)) + 0.5, np.arange(2**24 + 1, 2**24 + 8, dtype="int32")

    def build(x, n):
        by_size = [sg.grad((x**2).sum() / x.shape[0], x), (x * T.sqrt(2.0 / x.shape[0])).astype("float32")]
        hidden = [(x * n).astype("float32"), x > 0.999, (x * np.linspace(0, 1, 7)).astype("float32")]
        by_size.append(sg.scan(lambda h: h * T.cast(2 / h.shape[0], h.dtype), outputs_info=x, n_steps=2)[0][-1])
        return [*by_size, *hidden, x.mean(), x.var(), x.cumsum(), T.j0(x), T.gammainc(x, x[::-1])]

    with sg.change_flags(**{"gpuarray.on_host_fallback": "raise"}):
        inputs = variables(x, counts)
        f = sg.function(inputs, build(*inputs))
    assert [segment.device for segment in f.program.segments] == [context]
    got = f(x, counts)
    wanted = [2 * x / 7, x * (2 / 7) ** 0.5, x * 4 / 49, x * counts, x > 0.999, x * np.linspace(0, 1, 7), x.mean()]
    same(got, [*wanted, x.var(), x.cumsum(), scipy.special.j0(x), scipy.special.gammainc(x, x[::-1])])
    np.testing.assert_array_equal(got[3], (x * counts).astype("float32"))


def test_float64_arrays_are_left_to_the_host(no_float64):
    x, w = single(5, 5), rand(5, 5, seed=1)
    v, weights = T.fmatrix(), sg.shared(w)
    f = sg.function([v], T.dot(T.nnet.softmax(v), weights))
    same(f(x), scipy.special.softmax(x, axis=1) @ w, 1e-6)
    assert {"GpuSoftmax", "HostFromGpu", "Dot"} <= set(op_names(f))


def test_scatters_of_64_bits_without_such_atomics(context, monkeypatch):
    impose(context, monkeypatch, context.dialect._replace(wide_atomics=False))
    rng = np.random.default_rng(0)
    at, values, start = rng.integers(0, 5, 600), rng.integers(-(2**55), 2**55, 600), np.arange(-3, 3)
    values[::2] = (values[::2] << 32) + 7  # with the same low half

    def build(at, values, start):
        sums = [T.inc_subtensor(start[at], values), T.inc_subtensor(start.astype("float64")[at], at / 4)]
        return [T.bincount(at), *sums, T.set_subtensor(start[at], values)]

    counts, sums, quarters, chosen = run(build, at, values, start)
    assert counts.tolist() == np.bincount(at).tolist()
    assert sums.tolist() == (start + [values[at == k].sum() for k in range(6)]).tolist()
    assert quarters.tolist() == (start + np.bincount(at, at / 4, 6)).tolist()
    assert all(chosen[k] in values[at == k] for k in range(5)) and chosen[5] == start[5]


@pytest.mark.parametrize("most", [1, 24])
def test_kernels_that_allow_only_small_groups(context, monkeypatch, most):
    real_launch = context.launch

    def launch(kernel, groups, block, *rest, **options):
        assert block <= most
        real_launch(kernel, groups, block, *rest, **options)

    monkeypatch.setattr(context, "threads_for", lambda kernel: most)
    monkeypatch.setattr(context, "launch", launch)
    x, a = single(40, 90), single(40, 40, seed=1) + 9 * np.eye(40, dtype="float32")[::-1]
    got = run(lambda x, a: [x.sum(), x.max(axis=0), T.nnet.softmax(x), slinalg.solve(a, x)], x, a)
    same(got, [x.sum(), x.max(axis=0), scipy.special.softmax(x, axis=1), np.linalg.solve(a, x)], 1e-4)


def test_many_reductions_in_little_local_memory(context, monkeypatch, grids):
    monkeypatch.setattr(context, "lmemsize", 128 * context.block)  # 32 KiB for groups of 256
    x = single(700) * 20
    same(run(lambda v: [(v > k).sum() for k in range(20)], x), [(x > k).sum() for k in range(20)])
    assert max(len(grid.launch.body.reductions) for grid in grids) > 16
    kernels = context.kernels.get([grid.key for grid in grids]).values()
    assert max(map(context.local_memory_of, kernels)) <= context.lmemsize


def test_a_call_may_need_more_than_one_allocation_holds(context, monkeypatch):
    monkeypatch.setattr(context, "largest_allocation", 1 << 14)

    def build(a, b, tanh):
        first = tanh(a + b)
        second = tanh(first[::-1] * first)
        third = tanh(second[::-1] + second - first[::-1])
        return [third[::-1] * third + second + first, a - b]

    inputs = variables(single(1), single(1))
    f = sg.function(inputs, build(*inputs, T.tanh))
    for size in 3000, 4096, 900, 1000, 1100, 1500, 2040, 2100, 4000:  # the later ones share plans, while those fit
        a, b = single(size), single(size, seed=1)
        same(f(a, b), build(a, b, np.tanh))
    with pytest.raises(MemoryError, match="too large for opencl"):
        f(single(4097), single(4097))


def test_the_pool_is_emptied_for_a_driver_that_allocates_at_first_use(context, monkeypatch):
    context.take(1 << 20)  # which is idle at once
    real_copy = context.cl.enqueue_copy

    def copy(*arguments, **options):
        if context.pool.idle():
            raise context.cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")
        return real_copy(*arguments, **options)

    monkeypatch.setattr(context.cl, "enqueue_copy", copy)
    x = single(1_234_567)
    np.testing.assert_array_equal(sg.gpu.gpuarray.array(x), x)


def test_code_that_mesa_miscompiled(context):
    base, exponent = np.array([3, -7, 5], "int8"), np.array([4, 2, 1], "int32")
    got = run(lambda a, b: [a**b, a // a[::-1]], base, exponent)
    assert [x.tolist() for x in got] == [[81, 49, 5], [0, 1, 1]]


def test_a_network_trains_without_float64(context):
    if "float64" in context.dtypes:
        pytest.skip("needs a device without float64")

    def trained(device):
        with sg.change_flags(device=device, floatX="float32", **{"gpuarray.on_host_fallback": "raise"}):
            images, labels = T.ftensor4(), T.ivector()
            filters, w = sg.shared(single(8, 3, 3, 3) / 3), sg.shared(single(8, 5, seed=1))
            streams = MRG_RandomStreams(1)
            features = T.nnet.conv2d(images + 0.1 * streams.normal(images.shape), filters)
            tokens = T.nnet.layer_norm(features.flatten(3).dimshuffle(0, 2, 1))
            mixed = T.nnet.dropout(T.nnet.attention(tokens, tokens, tokens, causal=True), 0.25, streams)
            cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(mixed.mean(1), w)), labels).mean()
            step = sg.function([images, labels], cost, updates=sg.optim.adam(cost, [filters, w]))
        assert [str(segment.device) for segment in step.program.segments if segment.device is not CPU] in ([], [device])
        return [step(single(4, 3, 6, 6), np.arange(4, dtype="int32")) for _ in range(3)]

    same(trained(context.name), trained("cpu"), 1e-4)
