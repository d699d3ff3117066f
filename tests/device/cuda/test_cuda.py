"""The CUDA driver, cuBLAS and graph replay. Tests that count driver calls need the simulator."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cuda import pinned, replay
from symgraph.device.cuda.api import cu
from symgraph.gpu import DeviceError, GpuArrayType, gpuarray
from tests import cudasim
from tests.helpers import rand, same, variables


def test_with_no_driver_the_error_says_what_to_install():
    code = "import symgraph.gpu; symgraph.gpu.use('cuda0')"
    hidden = cudasim.build.without_simulator(os.environ) | {"CUDA_VISIBLE_DEVICES": ""}
    for prelude, advice in [("", "driver"), ("import sys; sys.modules['cuda'] = None; ", "symgraph[cuda]")]:
        run = subprocess.run([sys.executable, "-c", prelude + code], env=hidden, capture_output=True, text=True)
        last = run.stderr.splitlines()[-1]
        assert "DeviceError" in last and advice in last and len(last) < 200


def test_importing_symgraph_loads_no_binding():
    code = "import sys, symgraph.gpu; sys.exit('cuda' in sys.modules or 'nvmath' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"SYMGRAPH_FLAGS": "device=cuda0"}, check=True)


def test_an_absent_device_lists_those_present(cuda):
    with pytest.raises(DeviceError, match=r"no device cuda99.*offers cuda0"):
        gpuarray.init("cuda99")


def test_a_warm_training_step_is_one_graph_launch(cuda):
    data, labels = rand(60, 8), np.arange(60) % 3
    start = [rand(8, 5, seed=1), np.zeros(5), rand(5, 3, seed=2), np.zeros(3)]

    def trainer():
        x, y, i = sg.shared(data), sg.shared(labels), T.lscalar()
        params = w, b, v, c = [sg.shared(value) for value in start]
        p = T.nnet.softmax(T.dot(T.tanh(T.dot(x[i * 10 : (i + 1) * 10], w) + b), v) + c)
        loss = -T.log(p[T.arange(10), y[i * 10 : (i + 1) * 10]]).mean()
        updates = [(param, param - 0.1 * g) for param, g in zip(params, sg.grad(loss, params), strict=True)]
        return updates, i, loss

    updates, i, loss = trainer()
    step = sg.function([i], loss, updates=updates)
    with sg.change_flags(device="cpu"):
        updates, i, loss = trainer()
        reference = sg.function([i], loss, updates=updates, mode=sg.Mode("py"))
    for batch in range(6):
        same(step(batch), reference(batch))
    for batch in (4, 1, 3):
        with cudasim.counting() as seen:
            got = step(batch)
        same(got, reference(batch))
        assert (seen.graph_launches, seen.launches, seen.library_calls, seen.captures) == (1, 0, 0, 0)
        assert (seen.allocations, seen.host_allocations, seen.pageable_copies, seen.syncs) == (0, 0, 0, 1)


def test_results_that_are_kept_are_not_overwritten_by_a_replay(cuda):
    x = GpuArrayType("float64", [False])()
    f = sg.function([x], (x * 2).transfer(None))
    kept = [f(gpuarray.array([k, 1.0])) for k in range(3 * replay.GRAPHS)]
    same(kept, [[2 * k, 2] for k in range(len(kept))])


def test_views_of_successive_minibatches_share_one_graph(cuda):
    x, value = GpuArrayType("float64", [False, False])(), rand(60, 3)
    f, data = sg.function([x], T.dot(x.T, x).sum(0)), gpuarray.array(value)[:, ::-1]
    for k in range(20):
        with cudasim.counting() as seen:
            got = f(data[3 * k : 3 * k + 3])
        batch = value[3 * k : 3 * k + 3, ::-1]
        same(got, (batch.T @ batch).sum(0))
        assert k < 10 or (seen.graph_launches, seen.launches, seen.captures) == (1, 0, 0)


def test_a_failed_check_in_a_replay_raises_and_the_next_call_is_sound(cuda):
    table, rows = sg.shared(np.zeros(4)), T.lvector()
    f = sg.function([rows], [], updates=[(table, T.inc_subtensor(table[rows], 1.0))])
    for _ in range(3):
        f([0, 1])
    with pytest.raises(IndexError, match="index 9"):
        f([0, 9])
    f([3, 3])
    same(table.get_value(), [3, 3, 0, 2])


@pytest.mark.parametrize("steps, most_launches", [(3, 1), (43, 14)])
def test_loops_replay_with_no_launch_for_each_step(cuda, monkeypatch, steps, most_launches):
    monkeypatch.setattr(replay, "UNROLLED", 24)
    xs, w = rand(steps, 3, 4), rand(4, 4)
    inputs = variables(xs, w)
    states, _ = sg.scan(
        lambda x, h, w: T.tanh(T.dot(h + x, w) + T.dot(x, h.T).sum()), inputs[0], T.zeros((3, 4)), inputs[1]
    )
    f = sg.function(inputs, states)
    want = [np.zeros((3, 4))]
    for x in xs:
        want.append(np.tanh((want[-1] + x) @ w + (x @ want[-1].T).sum()))
    for _ in range(3):
        same(f(xs, w), np.array(want[1:]), 1e-8)
    with cudasim.counting() as seen:
        same(f(xs, w), np.array(want[1:]), 1e-8)
    assert (seen.launches, seen.library_calls, seen.syncs) == (0, 0, 1) and seen.graph_launches <= most_launches


@pytest.mark.parametrize("unrolled", [6, 1024])
def test_nested_and_stopping_loops(gpu, monkeypatch, unrolled):
    monkeypatch.setattr(replay, "UNROLLED", unrolled)
    x, limit = T.dmatrix(), T.dscalar()
    zero = T.constant(np.float64(0))
    sums, _ = sg.map(lambda row: sg.scan(lambda v, total: total / 2 + v, row, zero)[0], x)
    powers, _ = sg.scan(lambda p: (2 * p, sg.until(2 * p > limit)), outputs_info=zero + 1, n_steps=50)
    f = sg.function([x, limit], [sums, powers])
    value = rand(5, 11)
    want = np.array([[sum(row[k] / 2 ** (j - k) for k in range(j + 1)) for j in range(11)] for row in value])
    for count in (3, 6, 2):
        same(f(value, 2**count - 1), [want, 2.0 ** np.arange(1, count + 1)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_in_every_layout(cuda, dtype):
    a, b = rand(2, 12, 12, dtype=dtype), rand(2, 12, 12, dtype=dtype, seed=1)

    def products(a, b, scale, module, batched):
        x, y = a[0], b[1]
        layouts = [lambda m: m[:5, :5], lambda m: m.T[:5, :5], lambda m: m[:10:2, 4::-1]]
        found = [module.dot(left(x), right(y)[:, :3]) for left in layouts for right in layouts]
        found += [module.dot(view(x), y[:5, 0]) for view in layouts] + [module.dot(y[0, 4::-1], v(x)) for v in layouts]
        found += [x[:4, :3] + scale * module.dot(x[:4], y[:, :3]), module.dot(x[:1], y), module.dot(x, y[:, :1])]
        return [*found, batched(a[:, :4], b.transpose(0, 2, 1)), batched(a[::-1], b[:, :, :1])]

    scale = np.array(0.5, dtype)
    inputs = [GpuArrayType(dtype, [False] * value.ndim)() for value in (a, b, scale)]
    f = sg.function(inputs, products(*inputs, T, T.batched_dot))
    for factor in (1, 2, 3):  # a graph must not freeze the scale
        same(f(a, b, scale * factor), products(a, b, scale * factor, np, np.matmul))


def test_a_transpose_is_a_flag_and_not_a_copy(cuda):
    x, y = rand(9, 7), rand(5, 9)
    inputs = variables(x, y)
    f = sg.function(inputs, T.dot(inputs[0].T, inputs[1].T))
    with cudasim.counting() as seen:
        same(f(x, y), x.T @ y.T)
    assert (seen.library_calls, seen.launches) == (1, 0)


def test_uploads_outrun_the_ring_without_losing_any(cuda):
    source = np.zeros(pinned.HALF // 8 * 3 // 4)
    arrays = []
    for k in range(6):
        source[:] = k  # changed at once, while earlier copies are still queued
        arrays.append(gpuarray.array(source))
    long = np.arange(pinned.HALF // 3)
    assert np.array_equal(gpuarray.array(long), long)
    assert [set(np.asarray(array)) for array in arrays] == [{k} for k in range(6)]


def test_the_pool_gives_back_its_cache_before_it_gives_up(cuda, monkeypatch):
    if not cudasim.active():
        pytest.skip("needs the simulator's small memory")
    gc.collect()
    cuda.pool.trim()
    cuda.synchronize()
    with cuda.current:
        free, total = cu.MemGetInfo()
    monkeypatch.setenv("CUDASIM_MEMORY", str(total - free + (48 << 20)))
    gpuarray.empty(32 << 20, "int8")
    kept = gpuarray.empty(24 << 20, "int8")
    with pytest.raises(MemoryError, match="cuda0 cannot allocate"):
        gpuarray.empty(kept.size + (8 << 20), "int8")


def test_threads_and_devices_each_get_their_context(cuda):
    contexts = [gpuarray.init(f"cuda{k}") for k in range(gpuarray.count_devices("cuda", 0))][:2]
    results = {}

    def work(number):
        x = gpuarray.array(np.full((3, 3), float(number)), context=contexts[number % len(contexts)])
        results[number] = [np.asarray(x.dot(x).to(contexts[0])) for _ in range(4)][-1]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same([results[k] for k in range(4)], [np.full((3, 3), 3.0 * k * k) for k in range(4)])


def test_sync_waits_after_every_launch_and_names_the_one_at_fault(cuda):
    x = GpuArrayType("float64", [False])()
    f = sg.function([x], T.exp(x) - T.exp(x).sum())
    small = gpuarray.zeros(4)
    with sg.change_flags({"gpuarray.sync": True}):
        for _ in range(3):
            with cudasim.counting() as seen:
                f(small)
            assert seen.graph_launches == 0 and seen.syncs > seen.launches > 0
        with pytest.raises(DeviceError, match=r"(?s)kernel\d+ for .*exp.*ILLEGAL_ADDRESS.*test_cuda.py"):
            f(gpuarray.from_gpudata(small.gpudata, 0, "float64", [4000], base=small))
    assert cudasim.take_fault()
