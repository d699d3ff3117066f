"""The single operations that `python -m benchmarks.operations` times. A name starts with the kind of operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Formula = Callable[..., Any]
Inputs = Callable[[np.random.Generator], list[np.ndarray]]


class Case(NamedTuple):
    """`formula(xp, *arrays)` serves NumPy, and each library that has no spelling of its own."""

    inputs: Inputs
    formula: Formula | None = None
    symgraph: Formula | None = None  # it is given symgraph.tensor
    torch: Formula | None = None
    jax: Formula | None = None  # it is given jax, not jax.numpy
    gradient: bool = False  # time that of the result's sum of squares, for the first input
    tolerance: float = 1e-3


# Inputs


def draw(random: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return random.integers(0, min(np.iinfo(dtype).max, 10**6), shape, dtype)
    values = random.standard_normal(shape, "float64" if dtype in ("float64", "complex128") else "float32")
    if kind == "c":
        return (values + 1j * random.standard_normal(shape)).astype(dtype)
    return values > 0 if kind == "b" else values.astype(dtype)


def arrays(dtype: str, *shapes: tuple[int, ...]) -> Inputs:
    return lambda random: [draw(random, shape, dtype) for shape in shapes]


def f32(*shapes: tuple[int, ...]) -> Inputs:
    return arrays("float32", *shapes)


def f64(*shapes: tuple[int, ...]) -> Inputs:
    return arrays("float64", *shapes)


def between(low: float, high: float, dtype: str, count: int = 1) -> Inputs:
    return lambda random: [random.uniform(low, high, 600_000).astype(dtype) for _ in range(count)]


def definite(*shape: int, right: tuple[int, ...] | None = None) -> Inputs:
    def make(random: np.random.Generator) -> list[np.ndarray]:
        factor = random.standard_normal(shape)
        matrices = factor @ factor.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1])
        return [matrices] if right is None else [matrices, random.standard_normal(right)]

    return make


def indexed(shape: tuple[int, ...], axis: int, count: int) -> Inputs:
    return lambda random: [draw(random, shape, "float32"), random.integers(shape[axis], size=count)]


# Families


def transposed(inputs: Inputs, *order: int) -> Case:
    return Case(inputs, lambda _, x: x.transpose(order), torch=lambda _, x: x.permute(order))


def reduced(name: str, inputs: Inputs, axis: int | tuple[int, ...] | None) -> Case:
    in_torch = {"max": "amax", "min": "amin"}.get(name, name)
    axes = [] if axis is None else [axis]
    return Case(inputs, lambda _, x: getattr(x, name)(axis), torch=lambda _, x: getattr(x, in_torch)(*axes))


def softmax(inputs: Inputs, axis: int) -> Case:
    return Case(
        inputs,
        symgraph=lambda T, x: T.nnet.softmax(x, axis),
        torch=lambda _, x: x.softmax(axis),
        jax=lambda jax, x: jax.nn.softmax(x, axis),
    )


def masked_softmax(xp: Any, x: Any, mask: Any) -> Any:
    scores = xp.where(mask > -1, x, -1e9)
    weights = xp.exp(scores - (scores.amax(-1) if hasattr(scores, "amax") else scores.max(-1))[..., None])
    return weights / weights.sum(-1)[..., None]


def pooled(shape: tuple[int, ...], mode: str, size: int, stride: int, pad: int, gradient: bool = False) -> Case:
    def in_jax(jax: Any, x: Any) -> Any:
        geometry = (1, 1, size, size), (1, 1, stride, stride), [(0, 0), (0, 0), (pad, pad), (pad, pad)]
        if mode == "max":
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *geometry)
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, *geometry) / size**2

    ours = "max" if mode == "max" else "average_inc_pad"
    return Case(
        f32(shape),
        symgraph=lambda T, x: T.signal.pool.pool_2d(x, (size, size), True, (stride, stride), (pad, pad), ours),
        torch=lambda torch, x: getattr(torch.nn.functional, f"{mode}_pool2d")(x, size, stride, pad),
        jax=in_jax,
        gradient=gradient,
    )


def function(name: str, inputs: Inputs) -> Case:
    return Case(inputs, lambda xp, *values: getattr(xp, name)(*values))


def special(name: str, inputs: Inputs) -> Case:
    def in_jax(_: Any, x: Any) -> Any:
        import jax.scipy.special

        return getattr(jax.scipy.special, name)(x)

    return Case(inputs, None, lambda T, x: getattr(T, name)(x), lambda t, x: getattr(t.special, name)(x), in_jax)


def ordered(inputs: Inputs) -> Case:
    return Case(inputs, lambda xp, x: xp.sort(x, -1), torch=lambda _, x: x.sort(-1)[0])


def largest(inputs: Inputs, k: int) -> Case:
    """Their sum, since the libraries order them differently."""
    return Case(
        inputs,
        lambda xp, x: xp.partition(x, -k, -1)[..., -k:].sum(-1),
        lambda T, x: T.topk(x, k).sum(-1),
        lambda _, x: x.topk(k, sorted=False)[0].sum(-1),
        lambda jax, x: jax.lax.top_k(x, k)[0].sum(-1),
    )


def added_at(xp: Any, x: Any, at: Any) -> Any:
    total = xp.zeros_like(x)
    xp.add.at(total, at, x)
    return total


def scattered(inputs: Inputs) -> Case:
    return Case(
        inputs,
        added_at,
        lambda T, x, at: T.inc_subtensor(T.zeros_like(x)[at], x),
        lambda torch, x, at: torch.zeros_like(x).index_add_(0, at, x),
        lambda jax, x, at: jax.numpy.zeros_like(x).at[at].add(x),
    )


def sparse_product(rows: int, stored: int, columns: int) -> Case:
    """A square CSR matrix, which is given as its three arrays, with so many elements in a row, times a dense one."""

    def inputs(random: np.random.Generator) -> list[np.ndarray]:
        indices = (np.arange(stored) * (rows // stored) + random.integers(rows // stored, size=(rows, stored))).ravel()
        starts = np.arange(rows + 1, dtype="int32") * stored
        data, dense = f32(indices.shape, (rows, columns))(random)
        return [data, indices.astype("int32"), starts, dense]

    def in_scipy(_: Any, data: Any, indices: Any, starts: Any, dense: Any) -> Any:
        import scipy.sparse

        return scipy.sparse.csr_array((data, indices, starts), (rows, rows)) @ dense

    def ours(_: Any, data: Any, indices: Any, starts: Any, dense: Any) -> Any:
        from symgraph import sparse

        return sparse.dot(sparse.CSR(data, indices, starts, np.array([rows, rows], "int32")), dense)

    def in_torch(torch: Any, data: Any, indices: Any, starts: Any, dense: Any) -> Any:
        return torch.sparse_csr_tensor(starts, indices, data, (rows, rows), check_invariants=False) @ dense

    def in_jax(_: Any, data: Any, indices: Any, starts: Any, dense: Any) -> Any:
        from jax.experimental import sparse

        return sparse.BCSR((data, indices, starts), shape=(rows, rows)) @ dense

    return Case(inputs, in_scipy, ours, in_torch, in_jax)


def linalg(inputs: Inputs, formula: Formula) -> Case:
    return Case(inputs, lambda xp, *values: formula(xp.linalg, *values))


def padded(shape: tuple[int, ...], mode: str) -> Case:
    """With a border round the last two axes."""
    widths = [(0, 0)] * (len(shape) - 2) + [(1, 1)] * 2
    return Case(
        f32(shape), lambda xp, x: xp.pad(x, widths, mode), torch=lambda t, x: t.nn.functional.pad(x, (1,) * 4, mode)
    )


def repeated(inputs: Inputs, times: int, axis: int) -> Case:
    return Case(inputs, lambda xp, x: xp.repeat(x, times, axis), torch=lambda _, x: x.repeat_interleave(times, axis))


def mixed(xp: Any, x: Any, y: Any) -> Any:
    return xp.exp(-x * x) * y + x


MILLION = (1_000_000,)
POINTS = (500_000, 3)
CASES = {
    "transpose_1024": transposed(f32((1024, 1024)), 1, 0),
    "transpose_odd": transposed(f32((1501, 1203)), 1, 0),
    "transpose_float64": transposed(f64((1024, 2048)), 1, 0),
    "transpose_bytes": transposed(arrays("uint8", (2000, 3000)), 1, 0),
    "transpose_to_planes": transposed(arrays("uint8", (8, 480, 640, 3)), 0, 3, 1, 2),
    "transpose_to_pixels": transposed(f32((16, 3, 224, 224)), 0, 2, 3, 1),
    "transpose_channels_first": transposed(f32((16, 28, 28, 128)), 0, 3, 1, 2),
    "transpose_heads": transposed(f32((8, 256, 12, 64)), 0, 2, 1, 3),
    "transpose_reversed_axes": transposed(f32((101, 127, 131)), 2, 1, 0),
    "transpose_many_3x3": transposed(f64((100_000, 3, 3)), 0, 2, 1),
    "transpose_and_add": Case(f32((1400, 1400)), lambda _, x: x + x.T),
    "reduce_sum_all": reduced("sum", f32((3_000_000,)), None),
    "reduce_sum_columns": reduced("sum", f32((3000, 1000)), 0),
    "reduce_sum_3_columns": reduced("sum", f32(POINTS), 0),
    "reduce_sum_17_columns": reduced("sum", f64((60_000, 17)), 0),
    "reduce_sum_3_rows": reduced("sum", f32((3, 700_000)), 0),
    "reduce_sum_rows_of_2": reduced("sum", f64((500_000, 2)), 1),
    "reduce_sum_rows_of_5": reduced("sum", f32((400_000, 5)), 1),
    "reduce_sum_rows_of_17": reduced("sum", f32((100_000, 17)), 1),
    "reduce_sum_middle": reduced("sum", f32((200, 100, 100)), 1),
    "reduce_sum_int32": reduced("sum", arrays("int32", (2000, 1000)), 1),
    "reduce_sum_bools": reduced("sum", arrays("bool", (2000, 2000)), 0),
    "reduce_mean_channels": reduced("mean", f32((32, 64, 28, 28)), (0, 2, 3)),
    "reduce_max_all": reduced("max", f32((3_000_000,)), None),
    "reduce_max_rows": reduced("max", f64((1000, 1000)), 1),
    "reduce_max_columns": reduced("max", f32((2000, 1000)), 0),
    "reduce_max_bytes": reduced("max", arrays("uint8", (2000, 4000)), 1),
    "reduce_min_rows_of_7": reduced("min", arrays("int64", (150_000, 7)), 1),
    "reduce_any_rows": reduced("any", arrays("bool", (4000, 1000)), 1),
    "reduce_all_true": Case(lambda _: [np.ones(8_000_000, bool)], lambda _, x: x.all()),
    "reduce_prod_gradient": Case(f32((2000, 500)), lambda _, x: (1 + x / 64).prod(1), gradient=True),
    "argmax_all": reduced("argmax", f32((3_000_000,)), None),
    "argmax_long_rows": reduced("argmax", f32((100, 30_000)), 1),
    "argmax_rows_of_10": reduced("argmax", f32((200_000, 10)), 1),
    "argmax_rows_of_200": reduced("argmax", f32((10_000, 200)), 1),
    "argmax_columns": reduced("argmax", f32((1500, 1000)), 0),
    "argmax_int16": reduced("argmax", arrays("int16", (1000, 4000)), 1),
    "argmin_float64": reduced("argmin", f64((1000, 1500)), 1),
    "map_float32": Case(f32(MILLION, MILLION), lambda _, x, y: x * y + x),
    "map_bytes": Case(arrays("uint8", (4_000_000,), (4_000_000,)), lambda _, x, y: x + y),
    "map_comparison": Case(f32(MILLION, MILLION), lambda _, x, y: x < y),
    "map_row_of_3": Case(f32(POINTS, (3,)), lambda _, x, y: x - y),
    "map_column_on_3": Case(f32(POINTS, POINTS[:1]), lambda _, x, y: x * y[:, None]),
    "map_row_of_7": Case(f32((200_000, 7), (7,)), lambda _, x, y: x * y),
    "map_row_of_17": Case(f32((100_000, 17), (17,)), lambda _, x, y: x + y),
    "map_tanh_gradient": Case(f32(MILLION), lambda xp, x: xp.tanh(x), gradient=True),
    "view_every_other": Case(f32((1500, 2000)), lambda _, x: x[:, ::2] * 2),
    "view_reversed": Case(f32((1500, 1000)), lambda _, x: x[::-1, ::-1], torch=lambda _, x: x.flip(0, 1)),
    "view_3_of_8_columns": Case(f32((300_000, 8)), lambda _, x: x[:, 2:5]),
    "join_columns": Case(f32((1500, 700), (1500, 301)), lambda xp, x, y: xp.concatenate([x, y], 1)),
    "join_rows": Case(f32((1000, 1000), (700, 1000)), lambda xp, x, y: xp.concatenate([x, y], 0)),
    "join_short_rows": Case(f32(POINTS, (500_000, 1)), lambda xp, x, y: xp.concatenate([x, y], 1)),
    "join_stack_last": Case(f32(*[(500_000,)] * 3), lambda xp, *parts: xp.stack(parts, 1)),
    "join_repeat_each": repeated(f32((1000, 1000)), 2, 1),
    "join_repeat_rows": repeated(f32((1000, 500)), 4, 0),
    "join_tile": Case(f32((300, 301)), lambda xp, x: xp.tile(x, (4, 5))),
    "join_pad": padded((16, 64, 30, 30), "constant"),
    "join_pad_reflect": padded((8, 32, 62, 62), "reflect"),
    "pool_max_3x3": pooled((8, 32, 90, 90), "max", 3, 2, 1),
    "pool_max_2x2": pooled((32, 32, 48, 48), "max", 2, 2, 0),
    "pool_max_3x3_stride_1": pooled((16, 128, 28, 28), "max", 3, 1, 1),
    "pool_avg_3x3": pooled((8, 32, 90, 90), "avg", 3, 2, 1),
    "pool_avg_7x7": pooled((64, 512, 7, 7), "avg", 7, 7, 0),
    "pool_max_3x3_gradient": pooled((8, 32, 90, 90), "max", 3, 2, 1, gradient=True),
    "pool_max_2x2_gradient": pooled((32, 32, 48, 48), "max", 2, 2, 0, gradient=True),
    "pool_avg_3x3_gradient": pooled((8, 32, 90, 90), "avg", 3, 2, 1, gradient=True),
    "softmax_rows_of_3": softmax(f32(POINTS), 1),
    "softmax_rows_of_10": softmax(f32((100_000, 10)), 1),
    "softmax_long_rows": softmax(f32((64, 20_000)), 1),
    "softmax_leading": softmax(f32((1000, 1000)), 0),
    "softmax_channels": softmax(f32((4, 21, 128, 128)), 1),
    "softmax_masked": Case(f32((8, 12, 128, 128), (128, 128)), masked_softmax),
    "function_pow": function("pow", between(0.1, 5, "float32", 2)),
    "function_log": function("log", between(0.01, 50, "float32")),
    "function_log1p_float64": function("log1p", between(-0.9, 9, "float64")),
    "function_tan": function("tan", between(-1.4, 1.4, "float32")),
    "function_arcsin": function("arcsin", between(-1, 1, "float32")),
    "function_arctan2_float64": function("arctan2", between(-3, 3, "float64", 2)),
    "function_sinh_float64": function("sinh", between(-5, 5, "float64")),
    "function_arcsinh": function("arcsinh", between(-9, 9, "float32")),
    "function_erf": special("erf", between(-3, 3, "float32")),
    "function_erfinv": special("erfinv", between(-0.99, 0.99, "float32")),
    "function_gammaln_float64": special("gammaln", between(0.1, 20, "float64")),
    "function_divide_int32": Case(arrays("int32", MILLION), lambda _, x: x // 7),
    "function_remainder_int64": Case(arrays("int64", MILLION), lambda _, x: x % 10),
    "half_formula": Case(arrays("float16", MILLION, MILLION), mixed, tolerance=1e-2),
    "half_sum_rows": reduced("sum", arrays("float16", (2000, 1000)), 1)._replace(tolerance=1e-2),
    "half_transpose": transposed(arrays("float16", (1500, 1500)), 1, 0),
    "complex_formula": Case(arrays("complex64", (400_000,), (400_000,)), mixed),
    "complex_divide": Case(arrays("complex128", (300_000,), (300_000,)), lambda _, x, y: x / (y + 9)),
    "complex_abs": Case(arrays("complex64", (600_000,)), lambda _, x: abs(x)),
    "complex_sum_rows": reduced("sum", arrays("complex64", (1000, 1000)), 1),
    "fft_rows": Case(arrays("complex64", (300, 1024)), lambda xp, x: xp.fft.fft(x)),
    "fft_2d": Case(arrays("complex128", (384, 500)), lambda xp, x: xp.fft.fft2(x)),
    "order_sort_long": ordered(f32((400_000,))),
    "order_sort_int64_rows": ordered(arrays("int64", (400, 1000))),
    "order_sort_rows_of_8": ordered(f32((50_000, 8))),
    "order_argsort_rows": Case(f64((1000, 300)), lambda xp, x: xp.argsort(x, 1)),
    "order_top_5_of_1000": largest(f32((1000, 1000)), 5),
    "order_top_100_of_many": largest(f32((16, 80_000)), 100),
    "prefix_rows": Case(f32((1500, 1000)), lambda _, x: x.cumsum(1)),
    "prefix_columns": Case(f32((1500, 1000)), lambda _, x: x.cumsum(0)),
    "prefix_long_int64": Case(arrays("int64", MILLION), lambda _, x: x.cumsum(0)),
    "index_rows": Case(indexed((30_000, 128), 0, 12_000), lambda _, x, at: x[at]),
    "index_columns": Case(indexed((1000, 2000), 1, 700), lambda _, x, at: x[:, at]),
    "index_elements": Case(indexed(MILLION, 0, 500_000), lambda _, x, at: x[at]),
    "index_add_rows": scattered(indexed((15_000, 48), 0, 15_000)),
    "index_add_elements": scattered(indexed((500_000,), 0, 500_000)),
    "sparse_times_matrix": sparse_product(5000, 20, 32),
    "sparse_times_column": sparse_product(40_000, 10, 1),
    "linalg_cholesky": linalg(definite(600, 600), lambda la, a: la.cholesky(a)),
    "linalg_cholesky_many_4x4": linalg(definite(10_000, 4, 4), lambda la, a: la.cholesky(a)),
    "linalg_solve": linalg(definite(400, 400, right=(400, 20)), lambda la, a, b: la.solve(a, b)),
    "linalg_solve_many_5x5": linalg(definite(6000, 5, 5, right=(6000, 5, 1)), lambda la, a, b: la.solve(a, b)),
    "linalg_inverse_many_3x3": linalg(definite(10_000, 3, 3), lambda la, a: la.inv(a)),
    "linalg_eigh": linalg(definite(150, 150), lambda la, a: la.eigh(a)[1] ** 2),
    "linalg_eigh_many_3x3": linalg(definite(3000, 3, 3), lambda la, a: la.eigh(a)[1] ** 2),
    "linalg_svd": linalg(f64((200, 100)), lambda la, a: la.svd(a, full_matrices=False)[0] ** 2),
    "linalg_qr": linalg(f64((400, 150)), lambda la, a: la.qr(a)[0] ** 2),
}
