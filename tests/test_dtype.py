"""The dtype table agrees with NumPy, and is the only place that knows a dtype by its spelling."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.dtype import DTYPES, as_dtype


@pytest.mark.parametrize("name", DTYPES)
def test_a_row_agrees_with_numpy(name):
    row, known = as_dtype(name), np.dtype(name)
    flags = row.is_bool, row.is_signed, row.is_unsigned, row.is_float, row.is_complex
    kind = "f" if name == "bfloat16" else known.kind  # which NumPy calls void
    assert flags == tuple(kind == letter for letter in "biufc")
    assert (row.size, row.numpy, np.dtype(row)) == (known.itemsize, known, known)
    assert np.can_cast(name, row.compute) and np.can_cast(row.compute, row.accumulator)
    assert as_dtype(known) is as_dtype(known.type) is as_dtype(known.newbyteorder()) is row
    assert pickle.loads(pickle.dumps(row)) is row


def test_blas_letters():
    letters = {name: row.blas for name, row in DTYPES.items() if row.blas}
    assert letters == {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def test_an_unknown_dtype_is_refused_with_the_choices():
    with pytest.raises(TypeError, match=r"datetime64.*the choices are bool, int8"):
        as_dtype("datetime64[s]")


def test_a_variables_dtype_is_a_plain_string():
    x = T.vector(dtype=DTYPES["float32"])
    assert {type(v.dtype) for v in (x, x.sum(), x + 1, x.astype(DTYPES["int8"]), x.mean())} == {str}
    assert x.type.element is DTYPES["float32"]


def test_no_module_tests_a_dtype_by_its_spelling():
    spelling = re.compile(r'dtype(\[0\]|\.startswith|\.endswith)|"(u?int|float|complex)" (not )?in [\w.]*dtype\b')
    sources = Path(sg.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if spelling.search(path.read_text("utf-8"))] == []


def test_a_dtype_with_no_maths_library_is_not_given_anothers():
    assert (DTYPES["float32"].maths_name("sin"), DTYPES["float64"].maths_name("sin")) == ("sinf", "sin")
    with pytest.raises(TypeError, match="no sin for float16"):
        DTYPES["float16"].maths_name("sin")
