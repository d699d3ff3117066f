"""Programs as Theano's users wrote them, exported and run by ONNX Runtime."""

import inspect
import itertools

import numpy as np
import onnx
import pytest
from scipy import signal, special

import symgraph as sg
import symgraph.tensor as T
from symgraph import cli
from symgraph.gpu.kernels import gpu_contiguous
from symgraph.gpu.linalg import GpuCusolverSolve
from symgraph.ifelse import ifelse
from symgraph.onnx import files
from symgraph.onnx.standard import all_nodes
from symgraph.tensor import nnet
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from symgraph.tensor.signal.pool import pool_2d, pool_3d
from tests.onnx_models.support import UNCOMPILED, assert_close, compiled, exported, session

RNG = np.random.default_rng(0)
TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def agrees(path, inputs, outputs, *calls, tolerance=1e-11):
    """ONNX Runtime gives what NumPy's bodies do. So does the model, if it is loaded again."""
    run = exported(inputs, outputs, path)
    reference = sg.function(inputs, outputs, UNCOMPILED, on_unused_input="ignore")
    again = compiled(sg.onnx.load(path), UNCOMPILED)
    for values in calls:
        expected = reference(*values)
        assert_close(run(*values), expected, tolerance)
        assert_close(again(*values), expected, tolerance)


def normal(*shape, dtype="float64"):
    return RNG.normal(size=shape).astype(dtype)


def kinds(path):
    return [node.op_type for node in all_nodes(onnx.load(path).graph.node)]


def test_names_dimensions_and_weights(path, device):
    x, row = T.fmatrix("x"), T.frow("x")
    w, scale = sg.shared(normal(3, 2, dtype="float32"), "w"), sg.shared(np.float32(2), "w")
    f = sg.function([x, row], {"scores": T.dot(x + row, w) * scale, "same": x, "weights": w})
    w.set_value(np.ones((3, 2), "float32"))
    sg.onnx.export(f, path)
    graph = onnx.load(path).graph
    shapes = {
        value.name: [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in [*graph.input, *graph.output]
    }
    assert shapes == {
        "x": ["x_axis0", "x_axis1"],
        "x_2": [1, "x_2_axis1"],
        "scores": ["x_axis0", 2],
        "same": ["x_axis0", "x_axis1"],
        "weights": [3, 2],
    }
    assert [tensor.name for tensor in graph.initializer] == list(sg.onnx.load(path).weights) == ["w", "w_2"]
    value = normal(4, 3, dtype="float32")
    found = dict(zip(f.returns, session(path)(value, value[:1]), strict=True))
    assert_close([found["scores"], found["same"]], [(value + value[0]) @ np.ones((3, 2)) * 2, value])


def test_a_graph_that_was_built_for_a_gpu(path, gpu):
    a, b = sg.gpu.GpuArrayType("float32", [False] * 2)("a"), sg.shared(np.ones((2, 1), "float32"))
    run = exported([a], [GpuCusolverSolve()(gpu_contiguous(a), b) + 1], path)
    assert_close(run(np.float32([[0, 2], [4, 0]])), [[[1.25], [1.5]]])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_filters_are_flipped_as_scipy_does(path, dtype):
    x, w = T.tensor4(dtype=dtype), sg.shared(normal(1, 1, 3, 5, dtype=dtype))
    modes = {"valid": "valid", "full": "full", "half": "same"}
    run = exported([x], [nnet.conv2d(x, w, border_mode=mode)[0, 0] for mode in modes], path)
    image = normal(1, 1, 6, 7, dtype=dtype)
    expected = [signal.convolve2d(image[0, 0], w.get_value()[0, 0], mode) for mode in modes.values()]
    assert_close(run(image), expected, TOLERANCES[dtype])
    assert kinds(path).count("Conv") == (3 if dtype == "float32" else 0)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_convolutions_and_their_gradients(path, dtype):
    x, w = T.tensor4(dtype=dtype), T.tensor4(dtype=dtype)
    outputs = [
        nnet.conv2d(x[:, :2], w, border_mode="half", subsample=(2, 3)),
        nnet.conv2d(x, w, border_mode="full", filter_dilation=(2, 1), num_groups=2),
        nnet.conv2d(x, w, border_mode=((0, 2), 1), subsample=(3, 2), filter_flip=False, num_groups=2),
    ]
    outputs += sg.grad(sum((y**2).mean() for y in outputs), [x, w])
    outputs += [nnet.conv1d(x[:, :2, 0], w[:, :, 0]), nnet.conv3d(x[:, None], w[:, None], border_mode="half")]
    calls = [(normal(2, 4, 7, 8, dtype=dtype), normal(4, 2, 3, 2, dtype=dtype))]
    calls += [(normal(1, 4, 6, 5, dtype=dtype), normal(2, 2, 2, 4, dtype=dtype))]
    agrees(path, [x, w], outputs, *calls, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_pooling(path, dtype):
    x, size = T.tensor4(dtype=dtype), T.lscalar()
    windows = [((2, 3), False, None, None), ((3, 2), False, (2, 3), None), ((3, 3), True, (2, 1), (1, 2))]
    modes = ["max", "sum", "average_inc_pad", "average_exc_pad"]
    outputs = [pool_2d(x, *window, mode=mode) for window, mode in itertools.product(windows, modes)]
    outputs += [sg.grad((outputs[4] ** 2).sum() + (outputs[-1] ** 2).sum(), x)]
    outputs += [pool_2d(x[0, 0], (2, 2), False), pool_3d(x, (2, 2, 2), False), pool_2d(x, (size, 2), False)]
    calls = [(normal(2, 3, 7, 8, dtype=dtype) - 5, 2), (normal(1, 2, 2, 1, dtype=dtype), 3)]
    agrees(path, [x, size], outputs, *calls, tolerance=TOLERANCES[dtype])


def test_a_pooling_layer_is_one_node(path):
    x = T.ftensor4()
    exported([x], [pool_2d(x, (2, 2), True)], path)
    assert kinds(path) == ["MaxPool", "Identity"]


def test_loops(path):
    xs, first, n = T.dmatrix(), T.dmatrix(), T.lscalar()
    w = sg.shared(normal(3, 3) / 2)
    taps, _ = sg.scan(
        lambda before, after, old, last: T.tanh(T.dot(last, w) + before * after - old),
        [{"input": xs, "taps": [-1, 1]}],
        [{"initial": first, "taps": [-2, -1]}],
    )
    (backward, doubled), _ = sg.scan(lambda x, h: [h / 2 + x, x * 2], xs, [first[0], None], go_backwards=True)
    early, _ = sg.scan(lambda h: (h * 3, sg.until(abs(h).sum() > 20)), None, first[0], n_steps=n)
    nested, _ = sg.map(
        lambda x: sg.reduce(lambda a, b: ifelse(a > 0, a + b, b / 2), x, T.constant(1.0, dtype="float64"))[0], xs
    )
    outputs = [taps, backward[-1], doubled, early, nested, *sg.grad(taps.sum() + early.sum(), [xs, first, w])]
    agrees(path, [xs, first, n], outputs, (normal(6, 3), normal(2, 3), 50), (normal(3, 3), normal(2, 3), 2))
    assert {"Loop", "If"} <= set(kinds(path))


def test_a_loop_of_no_steps(path):
    xs = T.dmatrix()
    sums, _ = sg.scan(lambda x, h: h * 2 + x, xs, T.ones([xs.shape[1]], "float64"))
    agrees(path, [xs], [sums, sums.sum(0)], [normal(0, 3)], [normal(2, 4)])


def test_only_the_branch_that_is_taken_runs(path):
    x, at = T.dvector(), T.lscalar()
    agrees(path, [x, at], [ifelse(at < x.shape[0], x[at] * x, x[:1])], (normal(3), 1), (normal(3), 7))


def test_a_chain_of_branches_is_not_copied_into_each(path):
    x = y = T.dscalar()
    for k in range(12):
        y = ifelse(x > k, T.sin(y), T.cos(y)) if k % 2 else ifelse(x > k, T.sin(y), x) + y
    agrees(path, [x], [y], [0.5], [7.5])
    assert kinds(path).count("If") == 12


def test_slices_of_every_kind(path):
    x, start, stop, step = T.dvector(), *T.lscalars(3)
    run = exported([x, start, stop, step], [x[start:stop:step], x[start::step], x[:stop:step], x[-7::-2]], path)
    value = np.arange(5.0)
    for a, b, c in itertools.product([-9, -5, -1, 0, 2, 5, 9], [-9, -5, -1, 0, 2, 5, 9], [-2, -1, 1, 3]):
        assert_close(run(value, a, b, c), [value[a:b:c], value[a::c], value[:b:c], value[-7::-2]])


def test_advanced_indexing_and_writes(path):
    x, rows, columns = T.dtensor3(), T.ivector(), T.lmatrix()

    def parts(x):
        return [x[rows, :, columns], x[1:, rows, columns], x[0, None, :, rows], x[x > 0], x[::-1, -1], x[..., columns]]

    outputs = parts(x)
    outputs += [T.inc_subtensor(part, T.sqr(part)) for part in parts(x)] + [T.set_subtensor(p, 7) for p in parts(x)]
    calls = [(normal(3, 4, 5), np.int32([0, -1, 0]), [[1], [-2]]), (normal(2, 2, 2), np.int32([1]), [[0, 1, 1]])]
    agrees(path, [x, rows, columns], outputs, *calls)


def test_float64_functions_keep_their_precision(path):
    x = T.dvector()
    pairs = {
        T.arctan: np.arctan, T.arcsinh: np.arcsinh, T.sinh: np.sinh, T.expm1: np.expm1, T.log1p: np.log1p,
        T.arcsin: np.arcsin, T.arccos: np.arccos, T.arctanh: np.arctanh, T.erf: special.erf, T.erfc: special.erfc,
        nnet.sigmoid: special.expit, nnet.softplus: lambda x: np.logaddexp(x, 0), T.gamma: special.gamma,
        lambda x: T.log(nnet.sigmoid(x)): special.log_expit, T.psi: special.psi,
    }  # fmt: skip
    value = np.outer([-1, 1], [1e-200, 1e-9, 1e-3, 0.2, 0.3, 0.7, 0.999, 1.3, 4.5, 20.1, 100.7]).ravel()
    run = exported([x], [function(x) for function in pairs], path)
    with np.errstate(invalid="ignore"):
        for function, found in zip(pairs.values(), run(value), strict=True):
            np.testing.assert_allclose(found, function(value), rtol=1e-11, err_msg=str(function))


class Doubling(sg.Op):
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * 2


def test_all_that_is_refused_is_listed_with_its_line(path):
    x, count = T.dvector(), sg.shared(0, "count")
    first_line = inspect.currentframe().f_lineno + 1
    step = count + 1
    noise = MRG_RandomStreams(1).uniform(x.shape)
    more_noise = RandomStreams(1).normal(x.shape)
    doubled = Doubling()(x)
    roots, _ = sg.map(lambda row: T.j0(row + Doubling()(row)), T.outer(doubled, x))
    f = sg.function([x], roots + noise + more_noise, UNCOMPILED, updates={count: step})
    with pytest.raises(sg.onnx.UnsupportedError) as caught:
        sg.onnx.export(f, path)
    reasons = ["update of count", "random draw", "random draw", "Doubling: it runs Python", "j0"]
    lines = str(caught.value).splitlines()
    for number, reason in enumerate(reasons, first_line):
        assert any(reason in a and f"line {number}:" in b for a, b in itertools.pairwise(lines)), reason
    assert not path.exists()


def test_dropout_that_is_switched_off_is_no_draw(path):
    x, is_training = T.dvector(), T.bscalar()
    y = T.switch(is_training, nnet.dropout(x, rng=1), x * 2)
    sg.onnx.export(sg.function([x], y, UNCOMPILED, givens={is_training: np.int8(0)}), path)
    assert_close(session(path)([1.0, 2.0]), [[2, 4]])


def test_large_weights_go_beside_the_model(path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 10_000)
    x, values = T.dmatrix(), [normal(40, 30).T, normal(40, 50), normal(50)]
    a, b, bias = [sg.shared(value, borrow=True) for value in values]
    run = exported([x], [x @ a @ b + bias], path)
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
    value = normal(2, 30)
    expected = value @ values[0] @ values[1] + values[2]
    assert_close([*run(value), *compiled(sg.onnx.load(path), UNCOMPILED)(value)], [expected] * 2)


def test_the_command(path, tmp_path, capsys):
    x, w = T.dvector("x"), sg.shared(2.0)
    saved = str(tmp_path / "model.sg")
    sg.save(sg.function([x], x * w), saved)
    assert cli.main(["export", saved, str(path)]) == 0
    assert_close(session(path)([1.0, 2.0]), [[2, 4]])

    sg.save({"train": sg.function([], updates={w: w + 1}), "predict": sg.function([x], x + w)}, saved)
    assert cli.main(["export", saved, str(path), "--entry", "predict"]) == 0
    for arguments, message in [
        ([saved, str(path)], "--entry: train, predict"),
        ([saved, str(path), "--entry", "train"], "keeps no state"),
        ([str(path), saved], "Cannot load"),
        ([saved + "x", str(path)], "No such file"),
    ]:
        assert cli.main(["export", *arguments]) == 1
        assert message in capsys.readouterr().err
    assert_close(session(path)([1.0, 2.0]), [[3, 4]])
