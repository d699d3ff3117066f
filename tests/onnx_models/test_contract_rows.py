"""Each row of the contract gives NumPy's values in ONNX Runtime at two sizes, or is refused for a listed op."""

import re
from contextlib import suppress

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.testing import built_outputs
from tests.contract.table import ROWS
from tests.onnx_models.support import UNCOMPILED, exported

TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 1e-4}
# What docs/onnx.md says is refused. A row's other outputs are still checked.
LEFT_OUT = re.compile(
    r"complex|Sparse|random draw|runs Python|update of effects|AllGather|AllReduce|Broadcast|FFT"
    r"|^(Cofactors|Eig|Expm|Lines|lstsq|QR|SVD|NonMaxSuppression|RoiPool|Yolo)"
    r"|\{(betainc|gammainc|[ij][01v]|nextafter|tri_gamma|erfc_excess|erfc_hazard)"
)
# Rows that spell out the sizes of their inputs, or whose sizes are the values of scalars.
FIXED_SIZES = re.compile(r"halves-order|linalg-(solve-integers|tensorinv|tensorsolve)|tensor-(specify_shape|alloc)")


def variations(inputs):
    """The inputs with shorter axes, and then with longer ones. Axes of one length change together."""
    lengths = sorted({n for x in inputs for n in x.shape if n > 1}, reverse=True)
    for change in (lambda n: np.arange(n - 1), lambda n: np.arange(2 * n) % n):
        for chosen in [*[{n} for n in lengths], set(lengths)]:
            for axes in (slice(None), slice(1)):
                picks = [[np.arange(n) for n in x.shape] for x in inputs]
                for own in picks:
                    own[axes] = [change(len(at)) if len(at) in chosen else at for at in own[axes]]
                other = [x[np.ix_(*own)] if x.ndim else x for x, own in zip(inputs, picks, strict=True)]
                if any(a.shape != b.shape for a, b in zip(other, inputs, strict=True)):
                    yield other


def listed(results):
    return [for_numpy(np.asarray(x)) for x in (results if isinstance(results, list | tuple) else [results])]


def check(found, expected, tolerance):
    for position, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert a.shape == b.shape, f"output {position}"
        if a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, err_msg=f"output {position}")
        else:
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            floor = tolerance * min(float(scale), 1)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=floor, err_msg=f"output {position}")


def second_size(row, sample, function, tolerance):
    """Inputs of other shapes that the row's graph and its reference both take."""
    for inputs in variations(sample):
        with suppress(Exception):
            check(listed(function(*map(for_numpy, inputs))), listed(row.reference(*inputs)), tolerance)
            return [inputs]
    return []


def exportable(inputs, outputs, path):
    """The positions of the outputs that are not refused."""
    kept = []
    for position, x in enumerate(outputs):
        try:
            sg.onnx.export(sg.function(inputs, x, UNCOMPILED, on_unused_input="ignore"), path)
            kept.append(position)
        except sg.onnx.UnsupportedError as error:
            reasons = re.findall(r"(?m)^  (\S.*)", str(error))
            assert reasons and all(map(LEFT_OUT.search, reasons)), reasons
    return kept


def for_numpy(x):
    """ONNX Runtime exchanges no bfloat16 with NumPy, so it goes in and out as float32."""
    return x.astype("float32") if x.dtype == "bfloat16" else x


@pytest.mark.parametrize("name", ROWS)
@np.errstate(all="ignore")
def test_row(name, tmp_path):
    row, path = ROWS[name], tmp_path / "row.onnx"
    sample = [np.array(value) for value in row.inputs]
    inputs = [T.TensorType(for_numpy(x).dtype, [n == 1 for n in x.shape])() for x in sample]
    outputs = built_outputs(row.build, [T.cast(x, value.dtype) for x, value in zip(inputs, sample, strict=True)])
    tolerance = row.rtol or max(TOLERANCES.get(str(x.dtype), 1e-9) for x in sample + outputs)
    outputs = list(map(for_numpy, outputs))
    try:
        kept = range(len(outputs))
        run = exported(inputs, outputs, path)
    except sg.onnx.UnsupportedError:
        if not (kept := exportable(inputs, outputs, path)):
            return
        run = exported(inputs, [outputs[k] for k in kept], path)
    others = second_size(row, sample, sg.function(inputs, outputs, UNCOMPILED, on_unused_input="ignore"), tolerance)
    assert others or FIXED_SIZES.match(name) or not any(x.ndim for x in sample)
    for values in [sample, *others]:
        found = run(*map(for_numpy, values))
        assert [x.dtype.name for x in found] == [outputs[k].dtype for k in kept]
        expected = listed(row.reference(*values))
        check(found, [expected[k] for k in kept], tolerance)
