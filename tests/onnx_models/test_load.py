"""Models as exporters write them, loaded and compared with ONNX Runtime."""

import itertools
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import FormatError
from symgraph.onnx import UnsupportedError, backend, load
from tests.onnx_models.support import UNCOMPILED, assert_close, compiled, session

RNG = np.random.default_rng(0)
PUBLISHED = os.environ.get("SYMGRAPH_TEST_ONNX") == "all"


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def parsed(text, opset=17, domains="", **weights):
    """A model from ONNX's own syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{domains}]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def agrees(model, *calls, mode=None):
    f = compiled(load(model), mode)
    run = session(model)
    for values in calls:
        assert_close(f(*values), run(*values), 1e-4)
    return f


def op_names(f):
    return [type(node.op).__name__ for node in f.maker.fgraph.toposort()]


def encoder():
    """A layer of BERT, with PyTorch's arithmetic on shapes."""
    text = """(int64[b, s] ids, int64[b, s] mask) => (float[b, s, 8] out) {
        shape = Shape(ids)
        b = Gather(shape, zero)
        s = Gather(shape, one)
        bs = Unsqueeze<axes = [0]>(b)
        ss = Unsqueeze<axes = [0]>(s)
        places = Slice(positions, zeros, ss, ones)
        words = Gather(table, ids)
        where = Gather(table, places)
        x = Add(words, where)
        split = Concat<axis = 0>(bs, ss, heads)
        projected = MatMul(x, w)
        parts = Reshape(projected, split)
        q = Transpose<perm = [0, 2, 1, 3]>(parts)
        k = Transpose<perm = [0, 2, 3, 1]>(parts)
        products = MatMul(q, k)
        scaled = Div(products, two)
        wide = Unsqueeze<axes = [1, 2]>(mask)
        asked = Concat<axis = 0>(bs, ones, ones, ss)
        is_kept = Equal(asked, minus_one)
        target = Where(is_kept, one, asked)
        expanded = Expand(wide, target)
        seen = Cast<to = 1>(expanded)
        added = Log(seen)
        scores = Add(scaled, added)
        weights = Softmax<axis = 3>(scores)
        mixed = MatMul(weights, q)
        turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(turned, same)
        out = Add(joined, x)
    }"""
    integers = {"zero": 0, "one": 1, "minus_one": -1, "zeros": [0], "ones": [1], "heads": [2, -1], "same": [0, 0, -1]}
    floats = {"table": normal(20, 8), "w": normal(8, 8) / 3, "two": np.float32(2)}
    return parsed(text, 11, positions=np.arange(16)[None], **integers, **floats)


def sentences(count, length, words=20):
    return RNG.integers(words, size=(count, length)), np.int64(np.arange(length) <= np.arange(count)[:, None] + 2)


def test_an_encoder_is_as_lean_as_one_written_by_hand():
    f = agrees(encoder(), sentences(2, 5), sentences(1, 1), sentences(3, 16))
    names = op_names(f)
    assert len(f.program.thunks) == names.count("Attention") == 1
    assert not {"Alloc", "Join", "Shape", "Softmax"} & set(names)


def test_sizes_that_go_through_a_matrix_or_int32_are_still_sizes():
    """The first is how PyTorch pads by a free size, and the second how Keras reads a shape."""
    text = """(float[a, b] x) => (float[] y, float[] z) {
        shape = Shape(x)
        less = Sub(shape, ones)
        listed = Concat<axis = 0>(less, ones)
        pairs = Reshape(listed, two_columns)
        sides = Transpose(pairs)
        pads = Reshape(sides, flat)
        y = Pad(x, pads)
        narrow = Cast<to = 6>(shape)
        turned = Gather(narrow, backwards)
        wide = Cast<to = 7>(turned)
        z = Reshape(x, wide)
    }"""
    model = parsed(text, ones=[1, 1], two_columns=[-1, 2], flat=[-1], backwards=[1, 0])
    assert len(agrees(model, [normal(2, 3)], [normal(1, 4)]).program.thunks) == 1


def test_a_model_is_an_ordinary_graph(device, tmp_path):
    proto = encoder()
    model = load(proto)
    assert [list(model.inputs), list(model.outputs), list(model.weights)] == [["ids", "mask"], ["out"], ["table", "w"]]
    batch = sentences(2, 5)
    inputs, cost = list(model.inputs.values()), T.sqr(model.outputs["out"]).mean()
    step = sg.function(inputs, cost, updates=sg.optim.sgd(cost, model.weights, 0.01))

    def runtimes_cost(w):
        proto.graph.initializer[-2].CopyFrom(numpy_helper.from_array(w, "w"))
        return np.square(session(proto)(*batch)[0], dtype="float64").mean()

    before, direction = model.weights["w"].get_value(), normal(8, 8) / 300
    assert np.isclose(step(*batch), runtimes_cost(before), rtol=1e-5)
    gradient = (before - model.weights["w"].get_value()) / 0.01
    difference = (runtimes_cost(before + direction) - runtimes_cost(before - direction)) / 2
    assert np.isclose((gradient * direction).sum(), difference, rtol=2e-2)

    f = compiled(model, UNCOMPILED)
    sg.save(f, tmp_path / "tuned.sg")
    sg.onnx.export(sg.load(tmp_path / "tuned.sg"), tmp_path / "tuned.onnx")
    assert_close(session(tmp_path / "tuned.onnx")(*batch), f(*batch))


def test_sizes_broadcast_as_they_turn_out():
    text = """(float[a, b, 2, 2] x, float[c, d, 2, 2] y, float[?] z) => (float[] s, float[] p) {
        t = Mul(x, y)
        s = Sum(t, y, z)
        p = MatMul(x, y)
    }"""
    shapes = [(3, 4), (1, 4), (3, 1), (1, 1)]
    calls = [(normal(*a, 2, 2), normal(*b, 2, 2), normal(a[0] % 3 + 1)) for a, b in itertools.product(shapes, shapes)]
    f = agrees(parsed(text), *calls)
    with pytest.raises(ValueError, match="broadcast"):
        f(normal(3, 4, 2, 2), normal(2, 4, 2, 2), normal(2))

    model = load(parsed(text))
    x, y, z = model.inputs.values()
    gradients = sg.function([x, y, z], sg.grad(model.outputs["s"].sum(), [x, z]), UNCOMPILED)
    a, b = normal(1, 4, 2, 2), normal(3, 1, 2, 2)
    assert_close(gradients(a, b, normal(1)), [np.broadcast_to(b.sum(0), a.shape), [48]])


def test_sizes_of_one_name_that_differ_are_an_error():
    f = compiled(load(parsed("(float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }")))
    assert op_names(f) == ["Elemwise"]
    with pytest.raises(ValueError, match="differ"):
        f(normal(3), normal(1))


@pytest.mark.parametrize(
    "kind, gates, options", [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1"), ("GRU", 3, "")]
)
def test_recurrent_layers_on_sequences_of_several_lengths(kind, gates, options):
    text = f"""(float[t, b, 3] x, int32[b] lengths, float[2, b, 4] first) => (float[] y, float[] h) {{
        y, h = {kind}<hidden_size = 4, direction = "bidirectional"{options}>(x, w, r, bias, lengths, first)
    }}"""
    model = parsed(text, w=normal(2, 4 * gates, 3), r=normal(2, 4 * gates, 4), bias=normal(2, 8 * gates))
    calls = [(normal(5, 3, 3), np.int32([5, 2, 3]), normal(2, 3, 4)), (normal(1, 1, 3), np.int32([1]), normal(2, 1, 4))]
    agrees(model, *calls, mode=None if kind == "LSTM" else UNCOMPILED)


def test_windows_and_resizing_with_free_sizes():
    text = """(float[n, 2, h, w] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f, int64[] at) {
        a = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, filters)
        b = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)
        c = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER">(x, filters)
        shape = Shape(x)
        d = Resize<mode = "linear">(a, , , shape)
        e = Resize(x, , scales)
        f, at = MaxPool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)
    }"""
    model = parsed(text, 19, filters=normal(2, 2, 3, 4), scales=np.float32([1, 1, 1.7, 0.6]))
    agrees(model, [normal(2, 2, 7, 8)], [normal(1, 2, 4, 9)], mode=UNCOMPILED)
    assert list(load(model).weights) == ["filters"]


def test_ties_and_zeros_have_the_gradients_that_models_were_trained_with():
    text = """(float[1, 1, h, w] x) => (float[] y) {
        r = Relu(x)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    }"""
    model = load(parsed(text))
    x = model.inputs["x"]
    f = sg.function([x], sg.grad(model.outputs["y"].sum(), x), UNCOMPILED)
    assert_close(f(np.float32([[[[1, 1, 0, 0]] * 2]]))[0, 0], [[0.25, 0.25, 0, 0]] * 2)


def test_loops_and_branches_read_what_lies_around_them():
    text = """(float[n, 2] x, int64 most, bool go) => (float[] last, float[] rows) {
        last, rows = Loop<body = step (int64 i, bool on, float[2] h) => (bool more, float[2] new, float[2] row) {
            count = Shape<end = 1>(x)
            is_inside = Less(i, count)
            row = If<then_branch = a () => (float[2] own) { own = Gather(x, i) },
                     else_branch = b () => (float[2] other) { other = Abs(h) }>(is_inside)
            new = Add(h, row)
            total = ReduceSum<keepdims = 0>(new)
            more = Less(total, limit)
        }>(most, go, first)
    }"""
    model = parsed(text, first=np.float32([1, 2]), limit=np.float32(100))
    x = abs(normal(3, 2))
    agrees(model, (x, 2, True), (x, 2**63 - 1, True), (x, 5, False))
    loaded = load(model)
    gradient = sg.grad(loaded.outputs["last"].sum(), loaded.inputs["x"])
    assert_close([gradient.eval(dict(zip(loaded.inputs.values(), (x, 4, True), strict=True)))], [np.full((3, 2), 2)])


def test_a_models_own_functions_and_old_opsets():
    text = """(float[n] x) => (float[n] y) { t = own.Leak<slope = 0.5>(x) y = own.Leak(t) }
    <domain: "own", opset_import: ["": 17]>
    Leak<slope: float = 0.25>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    """
    assert_close(compiled(load(parsed(text, domains=', "own": 1')), UNCOMPILED)([-8, 1]), [[-1, 1]])
    text = """(float[2, 3, 4] x, float[3] bias) => (float[] y) {
        s = Add<broadcast = 1, axis = 1>(x, bias)
        c = Clip<min = -1.0>(s)
        y = Softmax(c)
    }"""
    x, bias = normal(2, 3, 4), normal(3)
    model = load(parsed(text, 6, bias=bias))
    powers = np.exp(np.maximum(x + bias[:, None], -1))
    assert_close(compiled(model, UNCOMPILED)(x), [powers / powers.sum((1, 2), keepdims=True)])


def test_a_rank_that_an_input_decides():
    model = parsed("(float[a, b] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    with pytest.raises(UnsupportedError, match=r"ReduceSum node 'y'.*\['axes'\].*`values`"):
        load(model)
    x = normal(2, 3)
    fixed = load(model, sizes={"a": 2}, values={"axes": [1]})
    assert list(fixed.inputs) == ["x"] and fixed.outputs["y"].type.shape == (2,)
    prepared = backend.prepare(model, "CPU", mode=UNCOMPILED)
    assert_close([prepared.run([x, [0]])["y"], *prepared.run({"axes": [1], "x": x})], [x.sum(0), x.sum(1)])
    assert_close(backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [x]), [-x])
    with pytest.raises(ValueError, match="no size 'c'"):
        load(model, sizes={"c": 2})


def test_a_rank_that_a_size_decides():
    """PyTorch writes `x.squeeze(0)` so."""
    text = """(float[?, 3] x) => (float[] y) {
        rows = Shape<end = 1>(x)
        is_one = Equal(rows, one)
        y = If<then_branch = a () => (float[] p) { p = Squeeze(x, zero) },
               else_branch = b () => (float[] q) { q = Identity(x) }>(is_one)
    }"""
    model = parsed(text, one=[1], zero=[0])
    with pytest.raises(UnsupportedError, match=r"differ in rank.*`sizes`"):
        load(model)
    assert load(model, sizes={"x": (1, None)}).outputs["y"].ndim == 1
    prepared = backend.prepare(model, mode=UNCOMPILED)
    assert [prepared.run([normal(rows, 3)])[0].shape for rows in (1, 2, 2)] == [(3,), (2, 3), (2, 3)]
    assert len(prepared.functions) == 2


def test_random_draws_differ_between_calls():
    f = compiled(load(parsed("(float[n] x) => (float[n] y) { y = RandomNormalLike<mean = 3.0, scale = 2.0>(x) }")))
    [a], [b] = f(normal(4000)), f(normal(4000))
    assert abs(a.mean() - 3) < 0.2 and abs(a.std() - 2) < 0.2 and abs(np.corrcoef(a, b)[0, 1]) < 0.1


def test_one_error_lists_all_that_is_unsupported():
    text = """(float[n] x, seq(float[n]) many, string[n] words, bool c) => (float[n] y) {
        a = com.microsoft.FastGelu(x)
        b = com.microsoft.FastGelu(a)
        y = If<then_branch = t () => (float[n] p) { p = Mystery(b) },
               else_branch = e () => (float[n] q) { q = DequantizeLinear(x, x) }>(c)
    }"""
    model = parsed(text, 99, ', "com.microsoft": 1')
    with pytest.raises(UnsupportedError) as caught:
        load(model)
    for part in ["opset 99", "FastGelu', in 2 nodes", "Mystery", "DequantizeLinear", "STRING", "'many'"]:
        assert part in str(caught.value)
    assert not backend.is_compatible(model) and backend.is_compatible(encoder())


def test_damaged_files_are_refused(tmp_path):
    whole = encoder().SerializeToString()
    short, dangling, cyclic = encoder(), encoder(), encoder()
    short.graph.initializer[-2].raw_data = bytes(12)
    del dangling.graph.node[3]
    cyclic.graph.node[0].input[0] = "out"
    misfit = parsed("(float[2, 3] x) => (float[] y) { y = MatMul(x, x) }")
    endless = parsed(
        '(float x) => (float y) { y = own.F(x) } <domain: "own", opset_import: ["own": 1]> F(a) => (b) { b = own.F(a) }'
    )
    contents = [b"not a model", whole.replace(b"mask", b"ma\xd9k"), whole.replace(b"Softmax", b"Softma\xd9")]
    contents += [whole[:length] for length in range(0, len(whole), 97)]
    for content in contents + [model.SerializeToString() for model in (short, dangling, cyclic, misfit, endless)]:
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(FormatError, match=r"Cannot load .*model\.onnx"):
            load(tmp_path / "model.onnx")


def test_external_data_must_lie_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    value = normal(4)
    for file in (tmp_path / "outside", folder / "inside"):
        file.write_bytes(bytes(8) + value.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")

    def loaded(location, offset=8):
        model = parsed("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=value)
        [tensor] = model.graph.initializer
        onnx.external_data_helper.set_external_data(tensor, location, offset)
        tensor.ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return load(folder / "model.onnx")

    assert_close([loaded("inside").weights["w"].get_value()], [value])
    for location in ("../outside", str(tmp_path / "outside"), "link"):
        with pytest.raises(FormatError, match="outside the model's folder"):
            loaded(location)
    with pytest.raises(FormatError, match="no such file"):
        loaded("missing")
    with pytest.raises(FormatError, match="does not hold"):
        loaded("inside", offset=12)


def test_names_stay_text(device):
    odd = "1 / 0) */ \"'\\ {0} %s <b>\n#é"
    values = [helper.make_tensor_value_info(name, 1, [odd, 2]) for name in (odd, odd + "out")]
    nodes = [helper.make_node("Mul", [odd, odd + "w"], [odd + "out"], name=odd)]
    graph = helper.make_graph(
        nodes, odd, values[:1], values[1:], [numpy_helper.from_array(np.float32([2, 3]), odd + "w")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    assert list(load(model).weights) == [odd + "w"]
    assert_close([backend.prepare(model).run({odd: np.ones((1, 2), "float32")})[odd + "out"]], [[[2, 3]]])


@pytest.mark.skipif(not PUBLISHED, reason="it downloads a model: run `make test-models`")
def test_a_published_model():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = load(path)
    f, run = compiled(model), session(path)
    assert len(f.program.thunks) == 1 and op_names(f).count("Attention") == 6 and "Alloc" not in op_names(f)
    for count, length in [(1, 1), (1, 512), (2, 130), (1, 16), (3, 7)]:
        ids, mask = sentences(count, length, words=30522)
        batch = ids, mask, ids % 2
        np.testing.assert_allclose(f(*batch), run(*batch), rtol=0, atol=1e-4)

    first, second, _ = (model.outputs["last_hidden_state"].mean(1)[k] for k in range(3))
    cost = T.sqr(first - second).sum()
    step = sg.function(list(model.inputs.values()), cost, updates=sg.optim.adam(cost, model.weights, 1e-5))
    means = run(*batch)[0].mean(1)
    assert np.isclose(step(*batch), np.square(means[0] - means[1]).sum(), rtol=1e-4)
    assert step(*batch) < 0.95 * np.square(means[0] - means[1]).sum()
