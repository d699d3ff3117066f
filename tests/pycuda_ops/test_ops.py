import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cuda.graphs import Graphs
from symgraph.gpu import GpuArrayType, get_context, gpuarray
from tests import cudasim, helpers
from tests.helpers import run, same


def rand(*shape, seed=0):
    return helpers.rand(*shape, dtype="float32", seed=seed)


def softsign(x):
    return x / (1 + abs(x))


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode"])
def test_a_kernel_op_between_our_own_kernels(ops, mode):
    x = T.fmatrix()
    y = ops.Softsign()((3 * x).T[::-1])
    first = T.grad(y.sum(), x)
    f = sg.function([x], [y + 1, first, T.grad(first.sum(), x)], mode=mode)
    for seed, shape in enumerate([(3, 5), (3, 5), (3, 5), (3, 5), (0, 2), (100, 90)]):  # replayed, empty, past the grid
        value = rand(*shape, seed=seed)
        slack = 1 + abs(3 * value)
        same(f(value), [softsign(3 * value).T[::-1] + 1, 3 / slack**2, -18 * np.sign(value) / slack**3], 1e-4)


def test_a_kernel_op_in_a_loop_and_in_an_update(ops):
    state = sg.shared(rand(4))
    steps, _ = sg.scan(lambda h: ops.Softsign()(h) * 2, outputs_info=state, n_steps=3)
    f = sg.function([], T.grad(steps[-1].sum(), state), updates={state: ops.Softsign()(state)})
    value = rand(4)
    for _ in range(4):
        h, slope = value, 1
        for _ in range(3):
            h, slope = 2 * softsign(h), slope * 2 / (1 + abs(h)) ** 2
        same(f(), slope)
        value = softsign(value)
    same(state.get_value(), value)


@pytest.mark.parametrize("rows, left, right", [((), 2, 3), ((2, 3), 1, 4), ((3,), 0, 2), ((5000,), 1, 1)])
def test_merge_and_split_are_each_others_gradients(ops, rows, left, right):
    a, b, both = rand(*rows, left), rand(*rows, right, seed=1), rand(*rows, left + right, seed=2)

    def build(a, b, both):
        merged = ops.Merge()(a, b)
        _, rest = ops.Split()(both, left)
        return [merged, *T.grad((merged * both).sum(), [a, b]), rest, T.grad((rest * b).sum(), both)]

    want = [np.concatenate([a, b], -1), both[..., :left], both[..., left:], both[..., left:]]
    same(run(build, a, b, both), [*want, np.concatenate([0 * a, b], -1)])


def test_a_solve_and_its_gradients(ops):
    a, b, g = rand(4, 4) + 3 * np.eye(4, dtype="float32")[::-1], rand(4, 2, seed=1), rand(4, 2, seed=2)

    def build(a, b):
        x = ops.Solve()(a, b)
        return [x, *T.grad((x * g).sum(), [a, b])]

    x, to_b = np.linalg.solve(a, b), np.linalg.solve(a.T, g)
    same(run(build, a, b), [x, -to_b @ x.T, to_b])


def test_a_solve_keeps_its_workspace_and_survives_a_singular_matrix(ops):
    a, b = T.fmatrices("a", "b")
    f = sg.function([a, b], ops.Solve()(a, b))
    [node] = [node for node in f.maker.fgraph.toposort() if isinstance(node.op, ops.Solve)]
    workspaces = []
    for seed, n in enumerate([3, 3, 3, 6]):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            f(np.ones((n, n), "float32"), rand(n, 1))
        matrix, side = rand(n, n, seed=seed) + n * np.eye(n, dtype="float32"), rand(n, 1)
        with cudasim.counting() as seen:
            same(f(matrix, side), np.linalg.solve(matrix, side))
        assert seen.factorizations == 1
        workspaces.append(node.tag.scratch[0])
    assert [workspace is workspaces[0] for workspace in workspaces] == [True, True, True, False]


def test_ops_run_on_another_device_than_pycudas_own(ops):
    x, matrix = T.fmatrix(), rand(3, 3) + 3 * np.eye(3, dtype="float32")
    there = ops.Solve()(matrix, ops.Softsign()(x.transfer("dev1")))
    assert there.type.context_name == "dev1"
    back = ops.Softsign()(there.transfer(None))
    same(sg.function([x], back)(rand(3, 2)), softsign(np.linalg.solve(matrix, softsign(rand(3, 2)))))


def test_ops_run_in_threads_that_never_made_a_context_current(ops):
    x = T.fmatrix()
    outputs = [ops.Solve()(np.eye(3, dtype="float32") * 2, ops.Softsign()(x.transfer(name))) for name in (None, "dev1")]
    f = sg.function([x], outputs)
    values = [rand(3, 2, seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for value, results in zip(values, pool.map(f, values), strict=True):
            same(results, [softsign(value) / 2] * 2)


def test_pycuda_follows_with_blocks():
    from pycuda import autoinit, driver
    from pycuda import gpuarray as theirs

    first, second = get_context(None), get_context("dev1")
    seen = []

    def nest():
        for context in (second, first):
            with context, second:
                seen.append(driver.Context.get_current().handle)
                seen.append(gpuarray.asarray(theirs.to_gpu(rand(2))).context.ptr)

    nest()
    thread = threading.Thread(target=nest)
    thread.start()
    thread.join()
    assert seen == [second.ptr] * 8
    assert driver.Context.get_current().handle == autoinit.context.handle == first.ptr
    assert driver.Context.get_device() == autoinit.device


def test_an_op_may_launch_on_its_own_stream_and_return_a_pycuda_array(ops):
    from pycuda import driver
    from pycuda import gpuarray as theirs

    stream = driver.Stream()

    class OnStream(ops.Softsign):
        def run(self, kernel, x):
            y = theirs.empty(x.shape, x.dtype)
            kernel(x, y, np.int64(x.size), block=(32, 1, 1), stream=stream)
            return [y]

    x = T.fvector()
    f = sg.function([x], OnStream()(x * 2) + 1)
    for seed in range(4):
        same(f(rand(5, seed=seed)), softsign(rand(5, seed=seed) * 2) + 1)


def test_an_op_stays_in_a_context_that_the_program_made(ops):
    from pycuda import driver

    own = driver.Device(0).make_context()
    try:
        kernel = ops.SourceModule(ops.SOURCE).get_function("softsign")

        class Compiled(ops.Softsign):
            make_thunk = sg.Op.make_thunk

            def perform(self, node, inputs, outputs):
                [outputs[0][0]] = self.run(kernel, *inputs)

        same(run(lambda x: Compiled()(x * 2) + 1, rand(5)), softsign(rand(5) * 2) + 1)
        assert driver.Context.get_current() == own
    finally:
        kernel = None
        own.pop()


def test_theanos_conversions_share_memory():
    from theano.misc import pycuda_init
    from theano.misc.pycuda_utils import to_cudandarray, to_gpuarray

    ours = gpuarray.array(rand(2, 3))
    theirs = to_gpuarray(ours[1])
    theirs.fill(7)
    same(ours, [rand(2, 3)[0], [7] * 3])
    assert to_cudandarray(theirs).gpudata == ours[1].gpudata and pycuda_init.pycuda_available
    same(to_gpuarray(ours.T, copyif=True).get(), np.asarray(ours).T)
    with pytest.raises(ValueError, match="not in C order"):
        to_gpuarray(ours.T)
    x = GpuArrayType("float32", [False])()
    same(sg.function([x], x.sum())(theirs), 21)


def test_pycudas_garbage_is_not_collected_during_a_capture(monkeypatch):
    """Freeing memory is forbidden then, and would spoil the graph."""
    from pycuda import driver

    graphs = get_context(None).kept(Graphs)
    capture = graphs.capture

    def capture_amid_garbage(enqueue):
        gc.collect()
        cycles = [[driver.mem_alloc(8)]]
        cycles[0].append(cycles[0])

        def littering():
            cycles.clear()
            kept.extend([] for _ in range(3 * gc.get_threshold()[0]))  # enough new objects to start the collector
            enqueue()

        return capture(littering)

    kept = []
    monkeypatch.setattr(graphs, "capture", capture_amid_garbage)
    x = T.fmatrix()
    f = sg.function([x], T.dot(x, x).sum())
    for _ in range(4):
        same(f(rand(3, 3)), (rand(3, 3) @ rand(3, 3)).sum())
    assert kept
