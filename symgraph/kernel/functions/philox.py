"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

Words are 32 bits held in uint64s. The same code runs on NumPy arrays and on kernel expressions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
WORD = 0xFFFFFFFF


def block(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, ...]:
    """Four random words, for a counter of four words and a key of two."""
    a, b, c, d = counter
    for number in range(ROUNDS):
        first, second = (word + number * step for word, step in zip(key, KEY_STEPS, strict=True))
        left, right = (a & WORD) * MULTIPLIERS[0], (c & WORD) * MULTIPLIERS[1]
        a, b, c, d = (right >> 32) ^ b ^ first, right, (left >> 32) ^ d ^ second, left
    return a & WORD, b & WORD, c & WORD, d & WORD  # the high halves never reach the low ones, so are cleared once


def philox(element: Any, draw: Any, key: Any) -> Any:
    """The first 64 bits of the block whose counter is (element, draw). Low words come first throughout."""
    low, high, _, _ = block((element, element >> 32, draw, draw >> 32), (key, key >> 32))
    return low | (high << 32)
