"""Symbolic sizes: simplifying them never changes their values, and equal ones are one object."""

import operator
import random

import pytest

from symgraph import dim
from symgraph.dim import Check, Facts

# Each operation, on Dims and on ints.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dim.minimum, min),
    (dim.maximum, max),
    (dim.less, lambda a, b: int(a < b)),
    (dim.at_most, lambda a, b: int(a <= b)),
    (dim.equal, lambda a, b: int(a == b)),
    (lambda a, b: 0 if b == 0 else a // b, lambda a, b: a // b if b else 0),
    (lambda a, b: 0 if b == 0 else a % b, lambda a, b: a % b if b else 0),
    (lambda a, b: dim.select(a, b, a + b), lambda a, b: b if a else a + b),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_have_pythons_values(seed):
    rng = random.Random(seed)
    values = [rng.randrange(4), rng.randrange(4), rng.randrange(-4, 4)]
    pairs = [(dim.symbol(f"arrays[{k}]", natural=k < 2), value) for k, value in enumerate(values)]
    pairs += [(n, n) for n in (-1, 0, 1, 2)]
    for _ in range(200):
        (a, x), (b, y), (symbolic, plain) = rng.choice(pairs), rng.choice(pairs), rng.choice(OPERATIONS)
        if abs(plain(x, y)) < 1000:
            pairs.append((symbolic(a, b), plain(x, y)))
    assert list(dim.evaluator([[size for size, _ in pairs]])(values)[0]) == [value for _, value in pairs]
    assert all(value >= 0 for size, value in pairs if dim.is_natural(size))


def test_equal_expressions_are_one_object():
    n, m = dim.symbol("n", natural=True), dim.symbol("m")
    assert n * m + 1 is n * m + 1
    assert (n + 2) - 2 is n * 1 is n // 1 is dim.maximum(n, 0)
    assert (n - n, n * 0, dim.less(n, 0), dim.equal(n, n)) == (0, 0, 0, 1)
    assert dim.maximum(m, 0) is not m


def test_a_deep_expression_needs_no_recursion():
    n = total = dim.symbol("arrays[0]")
    for _ in range(5000):
        total = total + n
    assert dim.evaluator([[total]])([2]) == ((10002,),)


def test_facts_prefer_constants_then_sizes_that_values_do_not_change():
    facts, fixed, dynamic = Facts(), dim.symbol("n"), dim.symbol("k", dynamic=True)
    assert facts.unite(dynamic, fixed) is fixed
    assert facts.find(dynamic) is fixed
    facts.unite(dynamic, 3)
    assert (facts.find(fixed), facts.find(dynamic)) == (3, 3)


def test_a_failed_check_shows_its_values():
    n = dim.symbol("arrays[0]")
    evaluate = dim.evaluator([[n]], [Check(dim.less(n, 5), IndexError, "{} is beyond {}.", (n, (n + 1, 5)), None)])
    assert evaluate([4]) == ((4,),)
    with pytest.raises(IndexError, match=r"7 is beyond \(8, 5\)"):
        evaluate([7])
