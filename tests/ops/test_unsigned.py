"""Unsigned sizes and positions mean what signed ones do: nothing negates them, or rounds them through a float."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.nnet.abstract_conv import bilinear_kernel_1D, bilinear_upsampling
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.helpers import rand, run, same

REFERENCE = sg.Mode("py", None)
X = rand(3, 3)
HUGE = np.uint64([2**64 - 1, 2**63, 1])

# Each takes a matrix, the scalar 2 and the vector [2, 1].
USES = {
    "tile": (lambda x, n, p: T.tile(x, n), np.tile(X, 2)),
    "tile by a vector": (lambda x, n, p: T.tile(x, p, 2), np.tile(X, [2, 1])),
    "roll": (lambda x, n, p: T.roll(x, n, 0), np.roll(X, 2, 0)),
    "wrap": (lambda x, n, p: T.take(x, p, 0, "wrap"), X[[2, 1]]),
    "clip": (lambda x, n, p: T.take(x[:2], p, 0, "clip"), X[[1, 1]]),
    "bincount": (lambda x, n, p: T.bincount(p, minlength=n + n), [0, 1, 1, 0]),
    "unravel_index": (lambda x, n, p: T.unravel_index(p, (n, n))[0], [1, 0]),
    "ravel_multi_index": (lambda x, n, p: T.ravel_multi_index([p, p], p, "clip"), [1, 1]),
    "upsampling": (lambda x, n, p: bilinear_upsampling(x[None, None], n)[0, 0, ::2, ::2], X),
    "kernel": (lambda x, n, p: bilinear_kernel_1D(n), [0.5, 1, 0.5]),
    "binomial": (lambda x, n, p: RandomStreams(0).binomial((1,), n, 1.0), [2]),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
@pytest.mark.parametrize("use", USES)
def test_an_unsigned_size_or_position(use, dtype):
    build, want = USES[use]
    same(run(build, X, np.array(2, dtype), np.array([2, 1], dtype)), want)


@pytest.mark.parametrize("mode", [None, REFERENCE], ids=["compiled", "reference"])
def test_a_huge_position_does_not_count_from_the_end(mode):
    for build in (lambda x, at: x[at], lambda x, at: T.extra_ops.to_one_hot(at, 3), lambda x, at: x[at[0]]):
        with pytest.raises(IndexError):
            run(build, X, HUGE[:1], mode=mode)
    remainders = [int(at) % 3 for at in HUGE]
    same(run(lambda x, at: T.take(x, at, 0, "wrap"), X, HUGE, mode=mode), X[remainders])
    same(run(lambda x, at: T.take(x, at, 0, "clip"), X, HUGE, mode=mode), X[[2, 2, 1]])
    same(run(lambda x, at: T.choose(at, x, mode="wrap"), X, HUGE, mode=mode), X[remainders, range(3)])
    same(run(lambda x, at: T.roll(x, at, 0), X, HUGE[1], mode=mode), np.roll(X, remainders[1], 0))
    same(run(lambda x, at: x[:at].shape, X, HUGE[0], mode=mode), [3, 3])


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_compares_uint64_with_int64_exactly(device, side):
    signed = np.int64([-(2**63), -1, 0, 2**60, 2**60 + 1, 2**63 - 1])
    unsigned = np.uint64([0, 2**60 + 1, 2**60 + 2, 2**63, 2**64 - 1])
    for x, v in (signed, unsigned), (unsigned, signed):
        want = [sum(a < b or (a == b and side == "right") for a in x.tolist()) for b in v.tolist()]
        for mode in (None, REFERENCE):
            assert run(lambda x, v: T.searchsorted(x, v, side), x, v, mode=mode).tolist() == want
