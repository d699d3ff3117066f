"""Make large inputs from the small samples of a row of the contract, knowing nothing of its op.

A scheme gives some ways to do so, and the first is taken that the row's reference accepts. Sizes that are equal in the
samples stay equal, sizes of 1 stay 1, and values stay within the samples' range.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]
Way = Callable[[Sequence[Shape], int], list[Shape]]  # from the samples' shapes, and the elements of the largest input


def _each_size(shapes: Sequence[Shape], new: Callable[[int], int]) -> list[Shape]:
    return [tuple(new(size) if size > 1 else size for size in shape) for shape in shapes]


def _rank(shapes: Sequence[Shape]) -> int:
    return max(sum(size > 1 for size in shape) for shape in shapes)


def _factor(shapes: Sequence[Shape], elements: int) -> float:
    return elements / max(map(math.prod, shapes))


def _leading(shapes: Sequence[Shape]) -> int:
    """The first size above 1 of the largest input."""
    return next(size for size in max(shapes, key=math.prod) if size > 1)


def powers_of_two(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    return _each_size(shapes, lambda _: 2 ** max(1, int(math.log2(elements)) // _rank(shapes)))


def odd_sizes(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    factor = max(2, _factor(shapes, elements) ** (1 / _rank(shapes)))
    return _each_size(shapes, lambda size: int(size * factor) | 1)


def leading_axes(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    """Of every input that starts with the leading size."""
    old = _leading(shapes)
    new = max(old, int(old * _factor(shapes, elements))) | 1
    return [(new, *shape[1:]) if shape[:1] == (old,) else shape for shape in shapes]


def leading_size(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    """Wherever it occurs."""
    old = _leading(shapes)
    times = max(shape.count(old) for shape in shapes)
    new = max(old, int(old * _factor(shapes, elements) ** (1 / times))) | 1
    return _each_size(shapes, lambda size: new if size == old else size)


def first_axis(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    """Of the first input alone, even if its size is 1."""
    first, *others = shapes
    return [(max(2, elements // math.prod(first[1:])) | 1, *first[1:]), *others]


def stacked(shapes: Sequence[Shape], elements: int) -> list[Shape]:
    count = max(2, int(_factor(shapes, elements))) | 1
    return [(count, *shape) if len(shape) >= 2 else shape for shape in shapes]


def is_square(shape: Shape) -> bool:
    return len(shape) >= 2 and shape[-1] == shape[-2] > 1


class Scheme(NamedTuple):
    ways: Sequence[Way]
    dtype: str  # what float64 samples become, unless the user chooses
    suits: Callable[[Sequence[Shape]], bool] = lambda _: True


SCHEMES = {
    "large": Scheme([powers_of_two], "float32"),
    "odd": Scheme([odd_sizes, first_axis], "float64"),
    "short": Scheme(
        [leading_axes, leading_size, first_axis],
        "float32",
        lambda shapes: _rank(shapes) > 1 and not any(len(shape) == 2 and is_square(shape) for shape in shapes),
    ),
    "tiny": Scheme([stacked], "float64", lambda shapes: any(len(shape) == 2 and is_square(shape) for shape in shapes)),
}


def can_grow(samples: Sequence[np.ndarray]) -> bool:
    return any(sample.size > 1 for sample in samples)


def grown(samples: Sequence[np.ndarray], way: Way, elements: int, dtype: str) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    shapes = way([sample.shape for sample in samples], elements)
    new_sizes = {size for shape in shapes for size in shape} - {size for sample in samples for size in sample.shape}
    shortest = min(size for shape in shapes for size in shape if size > 1)
    arrays = []
    for sample, shape in zip(samples, shapes, strict=True):
        if shape == sample.shape:
            values = sample
        elif sample.dtype == "int64" and shortest in new_sizes:  # indices, which may go further now that all axes do
            values = random.integers(shortest, size=shape)
        else:
            values = _like(sample, shape, random)
        arrays.append(values.astype(dtype if sample.dtype == "float64" else sample.dtype))
    return arrays


def _like(sample: np.ndarray, shape: Shape, random: np.random.Generator) -> np.ndarray:
    if sample.dtype.kind in "biu" or np.array_equal(sample, np.round(sample)):
        return random.choice(sample.ravel(), shape)
    if sample.dtype.kind == "c":
        return _like(sample.real, shape, random) + 1j * _like(sample.imag, shape, random)
    if is_square(sample.shape) and is_square(shape):  # every factorisation accepts these, and they are well conditioned
        noise = random.uniform(-0.2, 0.2, shape) / math.sqrt(shape[-1])
        return noise + noise.swapaxes(-1, -2) + np.diag(np.linspace(1, 3, shape[-1]))
    return random.uniform(float(sample.min()), float(sample.max()), shape)
