"""save and load: round trips, other devices, damage, and files from earlier versions."""

import io
import json
import lzma
import os
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import FormatError
from symgraph.storage.archive import VERSION
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.contract.table import ROWS
from tests.helpers import rand, same

FIXTURES = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sg"


def training_step():
    x, rate, w, steps = T.dmatrix("x"), T.dscalar("rate"), sg.shared(rand(3, 2), "w"), sg.shared(0, "steps")
    steps.default_update = steps + 1
    cost = (T.dot(x, w) ** 2).sum()
    outputs = {"cost": cost, "steps": steps}
    return sg.function([x, sg.In(rate, value=0.125)], outputs, updates=[(w, w - rate * sg.grad(cost, w))]), w


def check_training_step(step, w):
    x, start = rand(4, 3), rand(3, 2)
    assert [step(x=x * 0)["steps"], w.name] == [0, "w"]
    same(step(x)["cost"], ((x @ start) ** 2).sum())
    same(w.get_value(), start - 0.25 * x.T @ x @ start)


def test_a_file_saved_on_one_device_loads_on_another(device, path):
    sg.save(training_step(), path)
    with sg.change_flags(device="cpu"):
        check_training_step(*sg.load(path))
        sg.save(training_step(), path)
    step, w = sg.load(path)
    assert (w.type.device is None) == (device == "cpu")
    check_training_step(step, w)


# as_op and a gradient override are Python code, which a file never holds; collectives belong to a running job.
SAVED = {name: row for name, row in ROWS.items() if not re.search("as_op|override|^distributed", name)}


def row_graph(row):
    """The inputs, and the outputs followed by gradients."""
    inputs = [T.tensor(x.dtype, [size == 1 for size in x.shape]) for x in map(np.asarray, row.inputs)]
    outputs = row.build(*inputs)
    outputs = [T.as_tensor_variable(out) for out in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    floats = [x for x in inputs if x.dtype[0] == "f" and row.gradients]
    outputs += sg.grad(sum(abs(out).sum() for out in outputs), floats, disconnected_inputs="ignore")
    return inputs, outputs


@pytest.mark.parametrize("name", SAVED)
def test_every_op_and_its_gradient_round_trip(name, path):
    row = SAVED[name]
    inputs, outputs = row_graph(row)
    sg.save([inputs, outputs], path)
    loaded, original = (
        sg.function(*graph, sg.Mode("py", None), on_unused_input="ignore")(*row.inputs)
        for graph in (sg.load(path), (inputs, outputs))
    )
    for got, want in zip(loaded, original, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_format_still_loads(version, path):
    path.write_bytes(lzma.decompress((FIXTURES / f"format{version}.sg.xz").read_bytes()))
    saved = sg.load(path)
    check_training_step(*saved["training"])
    assert len(saved["cases"]) > 150
    for name, (inputs, outputs, values, wanted) in saved["cases"].items():
        results = sg.function(inputs, outputs[: len(wanted)], sg.Mode("py", None), on_unused_input="ignore")(*values)
        for got, want in zip(results, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-5, err_msg=name)


def test_state_of_every_kind_is_kept(path):
    k, total = T.iscalars("k", "total")
    matrix = sg.shared(scipy.sparse.csr_matrix(np.eye(2)))
    draws = RandomStreams(1).uniform((2,))
    with sg.change_flags(floatX="float32"):
        outputs = [k / 3, total, sg.sparse.dense_from_sparse(matrix), draws, T.clip(k, -np.inf, np.inf)]
    f = sg.function([k, sg.In(total, value=1, update=total + k)], outputs)
    f(5)
    sg.save(f, path)
    got = sg.load(path)(2)
    assert got[0].dtype == "float32"
    same(got, [np.float32(2 / 3), 6, np.eye(2), f(2)[3], 2])


def test_a_deep_graph(path):
    y = x = T.dscalar()
    for _ in range(3000):
        y = y + 1
    sg.save((x, y), path)
    x, y = sg.load(path)
    assert sg.function([x], y, sg.Mode("py", None))(0) == 3000


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    class Mine(sg.Op):
        itypes = otypes = (T.dscalar,)

    sg.save(sg.shared(1.0), path)
    with pytest.raises(TypeError, match="cannot hold a Mine"):
        sg.save(Mine()(T.dscalar()), path)
    monkeypatch.setattr(os, "fsync", lambda handle: os.close(-1))
    with pytest.raises(OSError, match=r"model\.sg"):
        sg.save(sg.shared(2.0), path)
    assert (sg.load(path).get_value(), list(path.parent.iterdir())) == (1, [path])


def test_damage_is_refused_or_harmless(path):
    sg.save(training_step(), path)
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for trial in range(200):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + (b"" if trial % 4 == 0 else bytes([whole[at] ^ 16]) + whole[at + 1 :]))
        try:
            loaded = sg.load(path)
        except FormatError as error:
            refused += "model.sg" in str(error)
        else:  # a ZIP has some bytes that nothing reads
            check_training_step(*loaded)
    assert refused > 150


def edit(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        parts = {entry: archive.read(entry) for entry in archive.namelist()}
    parts[name] = change(parts[name])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for entry, data in parts.items():
            archive.writestr(entry, data)


def npy_header(dtype, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("graph.json", lambda text: json.dumps(json.loads(text) | {"version": VERSION + 1}), "Upgrade"),
        ("graph.json", lambda text: text.replace(b'"Dot"', b'"Popen"'), "'Popen', which this symgraph does not have"),
        ("graph.json", lambda text: text.replace(b'"float64"', b'"int8"', 1), "damaged"),
        ("graph.json", lambda text: "[" * 100_000, "damaged"),
        ("graph.json", lambda text: "{}", "not written by symgraph"),
        ("0.npy", lambda data: npy_header("<f8", (10**12,)), "oversized"),
        ("0.npy", lambda data: npy_header("|O", (1,)) + bytes(8), "not numbers"),
    ],
)
def test_refusals_say_why(path, name, change, message):
    sg.save(training_step(), path)
    edit(path, name, change)
    with pytest.raises(FormatError, match=message):
        sg.load(path)


def test_a_part_that_would_inflate_is_refused(path):
    sg.save(sg.shared(1.0), path)
    edit(path, "0.npy", lambda data: bytes(10**7), zipfile.ZIP_DEFLATED)
    with pytest.raises(FormatError, match="oversized"):
        sg.load(path)
