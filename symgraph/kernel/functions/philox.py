"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

Words are 32 bits held in uint64s. The same code runs on NumPy arrays and on kernel expressions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from symgraph.kernel.expr import Expr

Words = TypeVar("Words", np.ndarray, Expr)

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
WORD = 0xFFFFFFFF


def block(counter: Sequence[Words], key: Sequence[Words]) -> tuple[Words, Words, Words, Words]:
    """Four random words, for a counter of four words and a key of two."""
    a, b, c, d = counter
    for number in range(ROUNDS):
        left = (a & WORD) * MULTIPLIERS[0]
        right = (c & WORD) * MULTIPLIERS[1]
        a = (right >> 32) ^ b ^ (key[0] + number * KEY_STEPS[0])
        b = right
        c = (left >> 32) ^ d ^ (key[1] + number * KEY_STEPS[1])
        d = left
    return a & WORD, b & WORD, c & WORD, d & WORD  # the high halves never reach the low ones, so are cleared once


def philox(element: Words, draw: Words, key: Words) -> Words:
    """The first 64 bits of the block whose counter is (element, draw). Low words come first throughout."""
    low, high, _, _ = block((element, element >> 32, draw, draw >> 32), (key, key >> 32))
    both: Words = low | (high << 32)
    return both
