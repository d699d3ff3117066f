"""Compiled functions as C function pointers."""

import ctypes
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import LowLevelCallable, integrate, ndimage

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile import CFunction
from symgraph.device.cpu import table
from symgraph.errors import DeviceError


@pytest.fixture(autouse=True)
def on_the_cpu():
    with sg.change_flags(device="cpu"):
        yield


def at(array):
    return array.ctypes.data_as(ctypes.POINTER(np.ctypeslib.as_ctypes_type(array.dtype)))


def test_scipy_integrates_it_after_all_else_is_gone():
    x = T.dscalar()
    callback = LowLevelCallable(CFunction(sg.function([x], T.exp(-x * x)), "double (double x)").ctypes)
    gc.collect()
    assert integrate.quad(callback, -np.inf, np.inf)[0] == pytest.approx(np.sqrt(np.pi))


def test_scipys_other_signatures():
    x = T.dvector()
    product = CFunction(sg.function([x], x.prod()), "double (int, double *x, void *)", {x: (2,)})
    assert integrate.nquad(LowLevelCallable(product.ctypes), [(0, 1), (0, 2)])[0] == pytest.approx(1)

    f = sg.function([x], [x.max() - x.min(), T.constant(1, dtype="int32")])
    spread = CFunction(f, "int (double *window, intptr_t, double *result, void *)", {x: (9,)})
    image = np.random.default_rng(0).normal(size=(6, 7))
    filtered = ndimage.generic_filter(image, LowLevelCallable(spread.ctypes), 3)
    np.testing.assert_allclose(filtered, ndimage.generic_filter(image, np.ptp, 3))


def test_outputs_may_be_inputs_constants_or_each_other():
    x = T.TensorType("float32", shape=(2, 3))()
    scale = T.fscalar()
    unused = T.lscalar()
    y = x.T * scale
    f = sg.function([x, unused, scale], [y, x, y, T.constant(np.arange(3))], on_unused_input="ignore")
    native = CFunction(f, "int (const float *x, int64_t n, float s, float *a, float *b, float *c, int64_t *d)")
    value = np.arange(6, dtype="float32").reshape(2, 3)
    results = [np.zeros(shape, "float32") for shape in [(3, 2), (2, 3), (3, 2)]] + [np.zeros(3, "int64")]
    assert native.ctypes(at(value), 7, 1.5, *map(at, results)) == 0
    for found, expected in zip(results, [value.T * 1.5, value, value.T * 1.5, [0, 1, 2]], strict=True):
        np.testing.assert_array_equal(found, expected)
    assert CFunction(sg.function([scale], scale), "float (float x)").ctypes(2.5) == 2.5


def test_shared_variables_are_fixed_and_may_give_sizes():
    data = sg.shared(np.array([1.0, -2, 3, 4]))
    count = sg.shared(2)
    x = T.dscalar()
    native = CFunction(sg.function([x], (data[data > 0][:count] * x).sum()), "double (double x)")
    data.set_value(np.zeros(4))
    assert native.ctypes(2) == 8


def test_a_failed_check_is_reported_and_leaves_no_trace():
    positions = T.TensorType("int64", shape=(2,))()
    f = sg.function([positions], T.constant(np.array([1.0, 2, 4]))[positions].sum())
    as_result = CFunction(f, "double (int64_t *at)").ctypes
    as_status = CFunction(f, "int (int64_t *at, double *sum)", on_failure=9).ctypes
    total = np.zeros(())
    assert np.isnan(as_result(at(np.array([0, 3]))))
    assert as_status(at(np.array([0, 3])), at(total)) == 9
    assert as_result(at(np.array([0, 2]))) == 5
    assert (as_status(at(np.array([1, 2])), at(total)), total) == (0, 6)


def test_threads_run_loops_and_libraries_at_once(monkeypatch):
    monkeypatch.setattr(table, "POLL_WORK", 1)  # a look for signals, which needs the GIL, would come at every step
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(60, 60)) + 20 * np.eye(60)
    x = T.TensorType("float64", shape=(60, 60))()
    states, _ = sg.scan(lambda state: T.tanh(T.linalg.solve(matrix + state, x)), outputs_info=x, n_steps=3)
    native = CFunction(sg.function([x], states[-1]), "void (double *x, double *y)")

    def work(value):
        expected = value
        for _ in range(3):
            expected = np.tanh(np.linalg.solve(matrix + expected, value))
        for _ in range(20):
            found = np.empty_like(value)
            native.ctypes(at(value), at(found))
            np.testing.assert_allclose(found, expected, atol=1e-12)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, rng.normal(size=(4, 60, 60))))


def test_what_cannot_be_done_is_explained():
    x = T.dvector("x")
    n = T.lscalar("n")
    total = sg.function([x], x.sum())
    state = sg.shared(0.0)
    in_python = sg.as_op([T.dvector], [T.dvector])(np.sort)
    plain = "double (double *x)"
    for f, signature, error, message in [
        (total, "double", ValueError, "expected a signature"),
        (total, "double (char *x)", ValueError, "cannot use 'char"),
        (total, "double (double *)", TypeError, "1 inputs and 1 outputs"),
        (total, "double (float *x)", TypeError, "parameter 0 .* is float32"),
        (total, "double (double x)", TypeError, "must be a pointer"),
        (total, "void (double *x, double y)", TypeError, "must be a pointer"),
        (sg.function([x], x.sum(), updates={state: state + 1}), plain, ValueError, "has updates"),
        (sg.function([x], x.sum(), mode="FAST_COMPILE"), plain, DeviceError, "runs it in Python"),
        (sg.function([x], in_python(x).sum()), plain, DeviceError, "needs Python for .*sort"),
        (sg.function([x, n], x[n]), "double (double *x, int64_t n)", DeviceError, "depends on the inputs' values"),
    ]:
        with pytest.raises(error, match=message):
            CFunction(f, signature, {x: (3,)})
    with pytest.raises(ValueError, match="give its shape"):
        CFunction(total, plain)
    with pytest.raises(TypeError, match="an address"):
        pickle.dumps(CFunction(total, plain, {x: (3,)}))
