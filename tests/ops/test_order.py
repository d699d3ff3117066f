"""Sorts and selection on data and shapes that take each of their paths."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu import sorting
from tests.helpers import same, variables

DTYPES = ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]


def patterns(shape, dtype):
    """Any bits at all; few values; values that differ only in their last bits, beside outliers; and monotonic ones."""
    rng = np.random.default_rng(shape)
    dtype = np.dtype(dtype)
    few = rng.integers(-2, 3, shape).astype(dtype)
    if dtype.kind == "b":
        return [few]
    unsigned = f"u{dtype.itemsize}"
    anything = rng.integers(2 ** (8 * dtype.itemsize), size=shape, dtype=unsigned).view(dtype)
    close = (np.ones(shape, dtype).view(unsigned) + rng.integers(99, size=shape, dtype=unsigned)).view(dtype)
    close[..., ::9] = anything[..., ::9]
    if dtype.kind == "f":
        few = rng.choice(np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype), shape)
    if dtype.kind in "iu":
        few[..., -3:] = np.iinfo(dtype).max  # the key that rows are padded with
    rising = np.sort(anything, kind="stable")
    return [anything, few, close, rising, rising[..., ::-1]]


def check_sorts(f, shapes, dtype):
    for shape in shapes:
        for x in patterns(shape, dtype):
            values, order = f(x)
            assert values.tobytes() == np.sort(x, kind="stable").tobytes()
            np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))


def sorts(dtype):
    x = T.matrix(dtype=dtype)
    return sg.function([x], [x.sort(), x.argsort()])


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_keep_the_order_and_bits_of_ties(dtype):
    with sg.config.change_flags(threads=2):
        check_sorts(sorts(dtype), [(1, 1), (40, 5), (30, 300), (1, 9001), (3, 4099)], dtype)


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_a_long_row_is_shared_among_any_number_of_threads(threads):
    with sg.config.change_flags(threads=threads):
        check_sorts(sorts("float64"), [(1, 40001), (2, 16384), (1, 131101)], "float64")


def test_sizes_that_keep_changing():
    check_sorts(sorts("int64"), [(1 + n % 2, 4000 + 13 * n) for n in range(30)], "int64")


def test_sorts_do_without_numpys_routine(monkeypatch):
    monkeypatch.setattr(sorting, "_library", lambda: None)
    check_sorts(sorts("float32"), [(3, 70)], "float32")
    check_topk("float32", [(2, 700)], [3, -200])


def best(x, k):
    """By Python's own stable sort."""

    def of_row(row):
        keys = [(value != value, 0 if value != value else value) for value in row.tolist()]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=k > 0)[: abs(k)]

    return np.array([of_row(row) for row in x])


def check_topk(dtype, shapes, counts, mode=None):
    x, k = T.matrix(dtype=dtype), T.lscalar()
    f = sg.function([x, k], T.topk_and_argtopk(x, k), mode)
    for shape in shapes:
        for value in patterns(shape, dtype):
            for count in [count for count in counts if abs(count) <= shape[1]]:
                values, positions = f(value, count)
                np.testing.assert_array_equal(positions, best(value, count))
                assert values.tobytes() == np.take_along_axis(value, positions, 1).tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float64"])
def test_topk_of_each_kind_of_number(dtype):
    check_topk(dtype, [(5, 7), (2, 3001)], [1, -7, 40, -300, 3001])


def test_topk_on_each_device(device):
    check_topk("float32", [(2, 333)], [3, -70])


def test_topk_by_the_reference_linker():
    check_topk("float32", [(3, 50)], [4, -4], sg.Mode("py"))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_topk_along_any_axis_and_its_gradient(axis):
    value = np.random.default_rng(0).normal(size=(200, 130, 2))
    [x] = variables(value)
    top = T.topk(x, 2, axis)
    got, gradient = sg.function([x], [top, sg.grad((top**2).sum(), x)])(value)
    wanted = np.take(np.sort(value, axis), [-1, -2], axis or 0)
    same([got, gradient], [wanted, 2 * value * np.isin(value, wanted)])


def test_sorts_inside_a_loop():
    value = np.random.default_rng(0).normal(size=(3, 500))
    [x] = variables(value)
    results, _ = sg.scan(lambda row: [row.sort(), row.argsort(), T.argtopk(row, 3)], [x])
    same(sg.function([x], results)(value), [np.sort(value), np.argsort(value), best(value, 3)])


@pytest.mark.parametrize("dtype", ["complex64", "float16"])
def test_complex_numbers_and_halves(dtype):
    value = np.array([1.5 + 1j, 1.25, 1.5 - 1j, -3])
    value = (value if dtype == "complex64" else value.real).astype(dtype)
    [x] = variables(value)
    got = sg.function([x], [x.sort(), x.argsort(), T.topk(x, 1), x.sort().searchsorted(x)])(value)
    same(got, [np.sort(value), np.argsort(value, kind="stable"), value[:1], np.sort(value).searchsorted(value)])


@pytest.mark.parametrize("shape", [(3, 5000), (6, 9000), (20, 1024), (70, 512), (9000, 3), (5000, 4)])
def test_running_sums_round_as_numpys_do_however_lines_are_shared(shape):
    value = np.random.default_rng(0).normal(size=shape).astype("float32")
    [x] = variables(value)
    with sg.change_flags(threads=2):
        for axis, got in enumerate(sg.function([x], [x.cumsum(0), x.cumsum(1)])(value)):
            np.testing.assert_array_equal(got, value.cumsum(axis))


def test_nonzero_and_searchsorted_at_any_length(device):
    x, v = T.btensor3(), T.bvector()
    f = sg.function([x, v], [T.nonzero(x, True), x.flatten().sort().searchsorted(v)])
    wanted = np.arange(-1, 20, dtype="int8")
    for shape in [(0, 2, 2), (1, 1, 1), (2, 4, 4), (1, 3, 11), (5, 7, 9)]:
        for most in (1, 2, 20):
            value = np.random.default_rng(0).integers(most, size=shape, dtype="int8")
            same(f(value, wanted), [np.array(value.nonzero()), np.sort(value, None).searchsorted(wanted)])
