"""The GPU templates, at sizes that bring out each form: packs, tiles, teams and fused rows."""

from itertools import accumulate

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cuda.api import bindings
from symgraph.device.gpu.template import TILE
from symgraph.gpu import GpuArrayType, get_context, gpuarray
from tests.helpers import rand, same, variables


def launched(function):
    """The variant of each kernel that the latest call launched."""
    [thunk] = function.program.thunks
    return [grid.key[1] for grid in thunk.latest.grids]


def block():
    return get_context(None).block


def on_device(build, *arrays):
    inputs = [GpuArrayType(array.dtype, [False] * array.ndim)() for array in arrays]
    return sg.function(inputs, build(*inputs))


@pytest.mark.parametrize("dtype, pack", [("float32", 4), ("float64", 2), ("int8", 16)])
def test_packs_cope_with_ragged_ends_and_any_alignment(gpu, dtype, pack):
    values = (50 * rand(40_040)).astype(dtype)
    whole = gpuarray.array(values)
    f = on_device(lambda x: x + x, whole)
    for part in (slice(0, 40_000), slice(0, 40_003), slice(1, 40_038)):
        same(f(whole[part]), 2 * values[part])
        assert [variant.pack for variant in launched(f)] == [pack]


def test_packs_mix_with_broadcast_strided_and_narrower_operands(gpu):
    x, row, column = rand(181, 403, dtype="float32"), rand(201, dtype="float32"), rand(181, dtype="float32")

    def build(x, row, column):
        return [x[:, :201] * row + column[:, None] - x[:, 1::2], x[:, :201] > row]

    inputs = variables(x, row, column)
    f = sg.function(inputs, build(*inputs))
    same(f(x, row, column), build(x, row, column))
    assert all(variant.pack == 4 for variant in launched(f))


def test_nvrtc_makes_one_instruction_of_a_pack(cuda):
    """It ignores some ways of writing an alignment, and then moves the elements one by one."""
    nvrtc, array = bindings("cuda.bindings.nvrtc"), gpuarray.zeros(40_000, "float32")
    f = on_device(lambda x: x + 1, array)
    f(array)
    [(_, source)] = f.program.thunks[0].latest.sources()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"pack.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_80"])
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    assert b"ld.global.v4" in ptx and b"st.global.v4" in ptx


def test_an_update_in_place_takes_each_pack_once(gpu):
    state = sg.shared(np.arange(40_001, dtype="float32"))
    sg.function([], updates=[(state, 2 * state + 1)])()
    same(state.get_value(), 2 * np.arange(40_001) + 1)


def test_transposes_go_through_tiles(gpu):
    x, y = rand(3, 130, 97, dtype="float32"), rand(3, 97, 130, dtype="float32")
    inputs = variables(x, y)
    f = sg.function(inputs, inputs[0].dimshuffle(0, 2, 1)[:, ::-1] + inputs[1])
    same(f(x, y), x.transpose(0, 2, 1)[:, ::-1] + y)
    assert [len(variant.tiled) for variant in launched(f)] == [int(block() > TILE)]


@pytest.mark.parametrize(
    "shape, axis, lanes, columns",
    [
        ((701, 50), 1, 8, False),
        ((301, 133), 1, 16, False),
        ((101, 333), 1, 32, False),
        ((9, 4099), 1, 256, False),
        ((301, 133), 0, 8, True),
        ((3301, 12), 0, 32, True),
        ((301, 333), None, 256, False),
        ((5, 9001), 0, 1, False),
        ((37, 20, 50), (0, 2), 128, False),
    ],
)
def test_each_form_of_reduction(gpu, shape, axis, lanes, columns):
    x = rand(*shape, dtype="float32")
    [v] = variables(x)
    f = sg.function([v], [v.sum(axis), v.max(axis), (v > 0.999).any(axis)])
    same(f(x), [x.sum(axis, "float64"), x.max(axis), (x > 0.999).any(axis)])
    assert launched(f)[0][2:4] == (min(lanes, block()), columns)
    assert launched(f)[0].pack == 4


def layer_norm(x, module):
    centred = x - x.mean(-1, keepdims=True)
    return centred / module.sqrt((centred * centred).mean(-1, keepdims=True) + np.float32(1e-5))


@pytest.mark.parametrize("shape", [(5, 1), (70, 10), (150, 301), (11, 3001), (3, 50, 260), (2, 3, 5, 7)])
def test_softmax_and_layer_norm_are_one_launch(gpu, shape):
    x = 5 * rand(*shape, dtype="float32")
    [v] = variables(x)
    softmax, norm = sg.function([v], T.nnet.softmax(v)), sg.function([v], layer_norm(v, T))
    same(softmax(x), scipy.special.softmax(x, -1))
    same(norm(x), layer_norm(x.astype("float64"), np))
    assert len(launched(softmax)) == len(launched(norm)) == 1
    assert launched(softmax)[0].room or shape[-1] == 1


@pytest.mark.parametrize("shape, lanes, trips", [((601, 60), 8, 4), ((37, 1021), 64, 4), ((70, 4100), 256, 8)])
def test_long_chains_keep_their_rows_in_registers(gpu, shape, lanes, trips):
    x = rand(shape[0], shape[1] + 1, dtype="float32")
    view = gpuarray.array(x)[:, 1:]  # only some rows are aligned
    f = on_device(T.nnet.softmax, view)
    same(f(view), scipy.special.softmax(x[:, 1:], -1))
    [chain] = launched(f)
    assert chain.lanes == min(lanes, block())
    assert lanes > block() or (chain.trips == trips and all(chain.held))  # a smaller team may not hold a row


def test_a_chain_that_updates_in_place_reads_the_old_row(gpu):
    x = rand(130, 260, dtype="float32")
    state = sg.shared(x)
    sg.function([], updates=[(state, layer_norm(state, T))])()
    same(state.get_value(), layer_norm(x.astype("float64"), np))


def test_tiny_launches_that_recur_are_joined(gpu):
    def step(module, x, h, w):
        h = h + 0.5 * module.dot(module.tanh(module.dot(h, w) + x), w.T)
        return h[::-1] / abs(h).max() - h.mean(0)

    xs, h, w = rand(80, 5, 23), rand(5, 23, seed=1), rand(23, 23) / 9
    inputs = variables(xs, h, w)
    f = sg.function(inputs, sg.scan(lambda *args: step(T, *args), *inputs)[0])
    same(f(xs, h, w), list(accumulate(xs, lambda h, x: step(np, x, h, w), initial=h))[1:])
    assert any(getattr(variant, "rows", None) == 0 for variant in launched(f))


def test_rows_too_long_for_shared_memory_pass_through_global_memory(gpu):
    x = rand(7, 10_001, dtype="float32")
    [v] = variables(x)
    f = sg.function([v], T.nnet.softmax(v))
    same(f(x), scipy.special.softmax(x, -1))


@pytest.mark.parametrize("shape", [(4, 6, 6), (26, 36, 36)])
def test_chains_whose_values_cross_inner_axes_or_rows(gpu, shape):
    def build(x, module):
        e = module.exp(x - x.max(2, keepdims=True))
        crossed = e / e.sum(1, keepdims=True) + e.transpose(0, 2, 1) + e[:, ::-1]
        return [crossed, crossed.sum(0), crossed.sum((1, 2))]

    x = rand(*shape)
    [v] = variables(x)
    same(sg.function([v], build(v, T))(x), build(x, np))


@pytest.mark.parametrize("deterministic", ["default", "more"])
def test_scatters_collide_safely_at_every_width(gpu, deterministic):
    rows = np.random.default_rng(0).integers(0, 5, 300)
    values = [(3 * rand(300, 7)).astype(dtype) for dtype in ("float32", "float64", "int64", "int32", "int8")]
    index, *inputs = variables(rows, *values)
    added = [T.inc_subtensor(T.zeros((5, 7), v.dtype)[index], v) for v in inputs]
    with sg.change_flags(deterministic=deterministic):
        f = sg.function([index, *inputs], added)
        results = f(rows, *values)
    assert deterministic == "default" or launched(f)[-1][:2] == (1, 1)  # a thread for each column
    for got, value in zip(results, values, strict=True):
        want = np.zeros((5, 7), value.dtype)
        np.add.at(want, rows, value)
        same(got, want)
        assert deterministic == "default" or got.tobytes() == want.tobytes()  # NumPy too adds in order
