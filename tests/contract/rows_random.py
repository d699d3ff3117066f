"""Random ops, as functions of a given state."""

import numpy as np

import symgraph as sg
from symgraph.ops.rng.host import SpawnStates
from symgraph.ops.rng.philox import PhiloxUniform
from symgraph.tensor import raw_random
from tests.contract.row import Row


def philox_uniform(state, element):
    """One float64 draw, with Python's integers, as the paper states the rounds."""
    key, draw = map(int, state)
    (k1, k0), (c3, c2), (c1, c0) = (divmod(value, 2**32) for value in (key, draw, element))
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(c0 * 0xD2511F53, 2**32), divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return ((c1 * 2**32 + c0) // 2**12 + 0.5) / 2**52


def spawned(seed, number):
    words = np.random.RandomState(seed).randint(2**32, size=4, dtype="uint32")
    return np.random.RandomState([*words, number])


ROWS = [
    Row(
        "philox",
        lambda state, x: x * PhiloxUniform("float64")(state, x.shape[0], x.shape[1]),
        lambda state, x: x * np.reshape([philox_uniform(state, k) for k in range(x.size)], x.shape),
        [np.array([2**63 + 12345, 2**33 + 1], "uint64"), np.linspace(1, 2, 10).reshape(2, 5)],
        empty=[[1, 2], np.zeros((0, 5))],
    ),
    Row(
        "host",
        lambda low: raw_random.uniform(sg.shared(np.random.RandomState(1)), low=low, high=9)[1],
        lambda low: np.random.RandomState(1).uniform(low, 9),
        [np.arange(4)],
    ),
    Row(
        "spawned",
        lambda low: raw_random.uniform(SpawnStates()(sg.shared(np.random.RandomState(1)), 2)[0], low=low, high=9)[1],
        lambda low: spawned(1, 0).uniform(low, 9),
        [np.arange(4)],
    ),
]
