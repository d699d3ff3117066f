"""Checks that every rank of a job runs together. test_mpi.py starts it."""

import itertools
import multiprocessing
import subprocess
import sys
from unittest import mock

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.distributed import (
    RankError,
    all_gather,
    all_reduce,
    broadcast,
    collectives,
    data_parallel,
    local_rank,
    local_rows,
    rank,
    size,
)
from tests.helpers import op_names, rand, same

EVERY = np.stack([rand(2, 3, seed=k) for k in range(size())])
MINE, x = EVERY[rank()], T.dmatrix("x")


def values():
    outputs = [all_reduce(x, op) for op in ("sum", "mean", "max", "min")] + [broadcast(x.T, 1), all_gather(x > 0)]
    outputs += [all_reduce(T.constant(rank())), all_gather(x[:0])]
    wanted = [EVERY.sum(0), EVERY.mean(0), EVERY.max(0), EVERY.min(0), EVERY[1].T, EVERY > 0]
    same(sg.function([x], outputs)(MINE), [*wanted, sum(range(size())), EVERY[:, :0]])


def extreme_values(dtype):
    """A row for each rank. Its columns would overflow, cancel, or differ in sign or in being NaN."""
    if dtype == "bool":
        pool = [False, True]
    elif "int" in dtype:
        limits = np.iinfo(dtype)
        pool = [limits.min, limits.max, limits.max // 2 + 1, 1, 100]
    else:
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0, 1, -2, 2.0**-14, 49152, -49152]
        pool += [2.0**26, -(2.0**26)] if dtype == "float32" else []
        pool += [1 + 1j, 1 - 1j] if "complex" in dtype else []
    return np.array(list(itertools.product(pool, repeat=size())), sg.dtype.as_dtype(dtype).numpy).T


def every_dtype():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for dtype in ["bool", *integers, "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]:
        every, mine, names = extreme_values(dtype), T.vector(dtype=dtype), ("sum", "mean", "max", "min")
        results = sg.function([mine], [all_reduce(mine, name) for name in names], mode="FAST_COMPILE")(every[rank()])
        for name, got in zip(names, results, strict=True):
            assert got.dtype == getattr(mine, name)().dtype, (dtype, name)
            is_exact = dtype in ("bool", *integers) and name != "mean"
            with np.errstate(all="ignore"):
                wide = every if is_exact else every.astype("complex128" if "complex" in dtype else "float64")
                want = getattr(wide, name)(0).astype(got.dtype)
            if is_exact:
                np.testing.assert_array_equal(got, want, f"{name} of {dtype}")
            else:
                np.testing.assert_allclose(got.astype(wide.dtype), want.astype(wide.dtype), 1e-6, 0, err_msg=dtype)


def in_pieces():
    with mock.patch.object(collectives, "MOST_BYTES", 32):
        values()


def children_are_no_ranks():
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(size) == 1
    code = "from symgraph import distributed; print(distributed.size())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "1\n"


def halves():
    """Each rank adds so little that a sum of halves would lose it."""
    for dtype, large in (("float16", 2048), ("bfloat16", 256)):
        h = T.vector(dtype=dtype)
        f = sg.function([h], [all_reduce(h), all_reduce(h, "max"), all_gather(h)[0], broadcast(h)])
        results = f(np.array([1 if rank() else large], dtype))
        total = np.array(large + size() - 1.0).astype(dtype)
        assert [(result.dtype, float(result[0])) for result in results] == [(dtype, float(total))] + [
            (dtype, large)
        ] * 3


def gradients():
    """Rank k's cost is (k + 1) times the sum of squares of the result."""
    results = [all_reduce(x), broadcast(x, 1), all_gather(x), all_reduce(x, "max")]
    f = sg.function([x], [T.grad((rank() + 1) * T.sqr(result).sum(), x) for result in results])
    shares = [EVERY.sum(0), MINE * (rank() == 1), MINE, MINE * (MINE == EVERY.max(0))]
    same(f(MINE), [size() * (size() + 1) * share for share in shares])


def order_is_that_of_building():
    outputs = [all_reduce(x), all_reduce(10 * x), all_reduce(100 * x)]
    step = -1 if rank() else 1
    same(sg.function([x], outputs[::step])(MINE)[::step], [scale * EVERY.sum(0) for scale in (1, 10, 100)])


def nothing_is_merged_or_dropped():
    twice = all_reduce(x) + all_reduce(x)
    only_shape = all_reduce(x).zeros_like() if rank() else all_reduce(x)
    branch = sg.ifelse.ifelse(T.constant(rank() == 0), all_reduce(x), x)
    f = sg.function([x], [twice, only_shape, branch])
    assert op_names(f).count("AllReduce") == 4
    total = EVERY.sum(0)
    same(f(MINE), [2 * total, 0 * total, MINE] if rank() else [2 * total, total, total])


def disagreement_is_an_error_on_every_rank():
    with np.testing.assert_raises_regex(RankError, r"(?s)rank 0: AllReduce.*\(1, 3\).*rank 1: AllReduce.*\(2, 3\)"):
        all_reduce(x).eval({x: MINE if rank() else MINE[:1]})


def training():
    """Parameters of two dtypes, on batches that are uneven or leave a rank empty."""
    starts = [MINE[0], MINE[1], np.float32(rank() + 2), MINE[:1]]
    a, b, c, d = parameters = [sg.shared(start) for start in starts]
    cost = (x * a + x * x * b).sum(1).mean() * c.astype("float64") + x.mean() * d.sum()
    for options, buffers in [({}, 2), ({"buffer_bytes": 48}, 3)]:
        f = sg.function([x], data_parallel(cost, parameters, weight=x.shape[0], **options))
        assert op_names(f).count("AllReduce") == buffers
        for batch in (rand(7, 3), rand(1, 3)):
            means, squares = batch.mean(0), (batch**2).mean(0)
            wanted = [
                2 * means,
                2 * squares,
                means @ EVERY[0, 0] + squares @ EVERY[0, 1],
                np.full((1, 3), means.mean()),
            ]
            same(f(local_rows(batch)), wanted)
    same([p.get_value() for p in parameters], [EVERY[0, 0], EVERY[0, 1], 2, EVERY[0, :1]])
    same(data_parallel((x * a).sum(), [a])[0].eval({x: MINE}), EVERY.sum(1).mean(0))


if __name__ == "__main__":
    values()
    in_pieces()
    every_dtype()
    children_are_no_ranks()
    halves()
    gradients()
    order_is_that_of_building()
    nothing_is_merged_or_dropped()
    disagreement_is_an_error_on_every_rank()
    training()
    print(f"passed on {size()} ranks, as local rank {local_rank()}\n", end="")
