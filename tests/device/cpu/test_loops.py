"""The CPU's loops give NumPy's results for every order of axes, length of rows, stride and size of element."""

import itertools

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import same, variables

DTYPES = ["float32", "float64", "int16", "uint8", "bool"]


def numbers(shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order, and among which there are ties."""
    values = np.random.default_rng(seed).integers(0, 100, shape)
    return values > 50 if dtype == "bool" else values.astype(dtype)


def check(formula, *cases):
    """One compiled function must agree with NumPy on each list of arrays."""
    inputs = variables(*cases[0])
    compiled = sg.function(inputs, formula(T, *inputs))
    for arrays in cases:
        same(compiled(*arrays), formula(np, *arrays))


@pytest.fixture(autouse=True)
def three_threads():
    with sg.config.change_flags(threads=3):
        yield


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposes(dtype):
    shapes = [(64, 64), (81, 145), (513, 517), (2, 1501), (3, 1025), (5, 777), (9, 300), (17, 130)]
    shapes += [shape[::-1] for shape in shapes]
    check(lambda _, x: x.T.copy(), *[[numbers(shape, dtype)] for shape in shapes])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1:])
def test_permutations_fuse_with_other_work(order):
    cases = []
    for shape in [(19, 21, 35), (3, 40, 70), (70, 40, 3)]:
        x = numbers(shape, "float32")
        cases.append([x, numbers(x.transpose(order).shape, "int16", 1)])
    check(lambda _, x, y: x.transpose(order) * y + 1, *cases)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_of_arrays_in_different_orders(axis):
    shapes = [(90, 150), (7, 400), (400, 7), (700, 300)]
    cases = [[numbers(shape, "float64"), numbers(shape[::-1], "float64", 1)] for shape in shapes]
    check(lambda _, x, y: (x * y.T).sum(axis), *cases)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_of_a_matrix(dtype, axis):
    shapes = [(3001, 2), (40001, 3), (1500, 5), (601, 17), (300, 41), (35, 301), (3, 70001), (21, 8300), (5, 3)]
    check(lambda _, x: [x.sum(axis), x.argmax(axis)], *[[numbers(shape, dtype)] for shape in shapes])


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2)])
def test_reductions_of_a_stack(axes):
    arrays = [numbers(shape, "float64") for shape in [(401, 3, 3), (5, 300, 3), (4, 70, 130), (40, 9, 11)]]
    check(lambda _, x: x.max(axes), *[[x] for x in arrays], *[[x.transpose(0, 2, 1).copy().mT] for x in arrays])


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_broadcasts_along_short_rows(dtype):
    shapes = [(1201, columns) for columns in (2, 3, 4, 5, 7, 10, 17, 70)]
    cases = [[numbers(shape, dtype), numbers(shape[0], dtype, 1), numbers(shape[1], dtype, 2)] for shape in shapes]
    check(lambda _, x, down, across: x * down[:, None] + across, *cases)


@pytest.mark.parametrize("columns", [3, 7, 19, 70])
def test_an_update_in_place_changes_each_element_once(columns):
    start = numbers((700, columns), "float32")
    step = numbers(columns, "float32", 1)
    state = sg.shared(start)
    sg.function([], updates={state: state * 2 + step})()
    same(state.get_value(), start * 2 + step)


@pytest.mark.parametrize("dtype", DTYPES)
def test_strided_and_reversed_views(dtype):
    x = numbers((30, 403), dtype)
    views = [x[::2, ::step] for step in (-1, 2, 3, 4, 5, -2)]
    check(lambda xp, a: xp.maximum(a, a[0]), *[[view] for view in views])


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_strided_and_reversed_writes(dtype):
    x, y, n = *variables(numbers((1, 1), dtype), numbers((1, 1), dtype)), T.lscalar()
    write = sg.function([x, y, n], T.set_subtensor(x[:, ::n], y))
    for step in (-1, 2, 3):
        target = numbers((40, 211), dtype)
        source = numbers(target[:, ::step].shape, dtype, 1)
        got = write(target, source, step)
        target[:, ::step] = source
        same(got, target)


def test_searches_find_the_first_of_equals_and_of_nans():
    rows = np.zeros((6, 1003), "float32")
    rows[1, [700, 701, 1002]] = 1
    rows[2, [3, 500, 900]] = 5, np.nan, np.nan
    rows[3, -1] = 1
    rows[4] = -np.inf
    rows[5] = np.arange(1003)
    check(lambda _, x: [x.argmax(1), x.argmin(1), x.argmax()], [rows], [rows[[0, 1, 3]]], [rows.T.copy().T])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_any_and_all_stop_only_when_settled(axis):
    cases = []
    for position in [(0, 0), (150, 700), (299, 1002)]:
        flags = np.zeros((300, 1003), bool)
        flags[position] = True
        cases += [[flags], [~flags]]
    check(lambda _, x: x.any(axis), *cases)
    check(lambda _, x: x.all(axis), *cases)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bool"])
def test_long_runs_of_narrow_elements(dtype):
    cases = [[numbers(size, dtype), numbers(size, dtype, 1)] for size in (9001, 3 * 64 * 1100 + 5, 400_037)]
    check(lambda xp, x, y: [xp.maximum(x, y), (x & y).max()], *cases)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_stacks_along_the_last_axis(count):
    for dtype in ("float32", "bool"):
        cases = [[numbers(shape, dtype, seed)[:, 1:] for seed in range(count)] for shape in [(70, 53), (2, 4)]]
        check(lambda xp, *parts: xp.stack(parts, 2), *cases)


@pytest.mark.parametrize("mask_shape", [(70, 130), (3, 1, 70, 130), (1, 5, 1, 130)])
def test_chains_over_several_leading_axes(mask_shape):
    def formula(xp, x, mask):
        shifted = xp.exp((x + mask) / 64)
        weights = shifted / shifted.sum(-1, keepdims=True)
        return [weights * weights.max(-1, keepdims=True), weights.sum((0, 1, 2))]

    x = T.dtensor4()
    mask = T.TensorType("float64", [size == 1 for size in mask_shape])()
    compiled = sg.function([x, mask], formula(T, x, mask))
    arrays = numbers((3, 5, 70, 130), "float64"), numbers(mask_shape, "float64", 1)
    same(compiled(*arrays), formula(np, *arrays))
    same(compiled(np.asfortranarray(arrays[0]), arrays[1]), formula(np, *arrays))


@pytest.mark.parametrize("size, stride, pad", [(3, 2, 1), (2, 2, 0), (3, 1, 2), (2, 3, 1), (5, 4, 2)])
def test_pooling_of_many_wide_images(size, stride, pad):
    x = T.ftensor4()
    pooled = T.signal.pool.pool_2d(x, (size, size), pad > 0, (stride, stride), (pad, pad))
    outputs = [pooled, sg.grad((pooled * pooled).sum(), x)]
    compiled, reference = sg.function([x], outputs), sg.function([x], outputs, sg.Mode("py", None))
    for shape in [(2, 7, 41, 71), (1, 2, 2, 1)]:
        same(compiled(numbers(shape, "float32")), reference(numbers(shape, "float32")))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
@pytest.mark.parametrize("cell", [(1, 3), (3, 3), (4, 4), (5, 2)])
def test_short_inner_axes_move_by_shuffles(dtype, cell):
    x = numbers((11_003, *cell), dtype)
    check(lambda _, x: x.transpose(0, 2, 1)[::-1, ::-1], [x])
    check(lambda _, x: [x.sum(2), x.argmax(1)], [x])


@pytest.mark.parametrize("shape", [(16, 2501), (700, 100), (900, 3, 40)])
def test_a_chain_finishes_each_rows_total_on_a_transposed_array(shape):
    check(lambda _, x: [x.argmin(-1), x - x.max(-1, keepdims=True)], [np.asfortranarray(numbers(shape, "float32"))])


@pytest.mark.parametrize("columns", [3, 17, 70])
def test_sizes_that_change_on_every_call(columns):
    """After a few, the choice of loops serves a class of sizes, and must hold for the next."""
    cases = [[numbers((rows, columns), "float32")] for rows in range(12_001, 12_200, 13)]
    check(lambda _, x: [x.T + 1, x.sum(0), x.argmax(1), x[:, ::-1] * x], *cases)


def any_layout(random, shape, dtype):
    """An array of this shape whose axes lie in any order, and may be spaced or reversed."""
    order = random.permutation(len(shape)) if random.random() < 0.5 else np.arange(len(shape))
    steps = random.choice([1, 1, 1, 1, 1, -1, 2, 3], len(shape))
    whole = numbers([shape[axis] * abs(steps[axis]) for axis in order], dtype, random.integers(99))
    return whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("seed", range(30))
def test_any_formula_on_any_layout(seed):
    random = np.random.default_rng(seed)
    shape = list(random.choice([1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 70], random.integers(2, 5)))
    shape[random.integers(len(shape))] = 1
    shape[shape.index(1)] = 1 + random.choice([3000, 40_000, 150_000]) // np.prod(shape)
    x = any_layout(random, shape, random.choice(DTYPES))
    y = any_layout(random, [size if random.random() < 0.7 else 1 for size in shape], x.dtype)
    axes = tuple(int(axis) for axis in np.flatnonzero(random.random(len(shape)) < 0.4))
    last = int(random.integers(len(shape)))
    formula = random.choice(
        [
            lambda xp, x, y: xp.maximum(x, y),
            lambda xp, x, y: [(x * y).sum(axes, "float64"), x < y],
            lambda xp, x, y: xp.minimum(x, y).max(axes, keepdims=True) > x,
            lambda xp, x, y: [x.argmin(last), (x > y).any(axes)],
        ]
    )
    inputs = [T.TensorType(array.dtype, [size == 1 for size in array.shape])() for array in (x, y)]
    same(sg.function(inputs, formula(T, *inputs))(x, y), formula(np, x, y))
