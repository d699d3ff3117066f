"""Record what a computation does with some integers, as straight-line Python that does it again for others."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

Integer: TypeAlias = "int | Traced"

_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1}  # the right operand that leaves the left one as it is
_ZEROS = {"*": 0, "%": 1}  # the right operand that gives 0
_COMMUTATIVE = ("+", "*")


class Trace:
    """The recording, in `lines`. Each comparison becomes a guard, which returns None if it would come out otherwise."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values: dict[str, Traced] = {}  # by their source
        self._guarded: set[str] = set()

    def let(self, source: str, value: int) -> Traced:
        """A name for the Python expression `source`, which has `value` in this run."""
        if source not in self._values:
            name = f"t{len(self.lines)}"
            self._values[source] = Traced(self, name, value)
            self.lines.append(f"{name} = {source}")
        return self._values[source]

    def guard(self, condition: str, holds: bool) -> None:
        if condition not in self._guarded:
            self._guarded.add(condition)
            differs = f"not {condition}" if holds else condition
            self.lines.append(f"if {differs}: return None")


def _arithmetic(
    symbol: str, function: Callable[[int, int], int], reflected: bool = False
) -> Callable[[Traced, object], Integer]:
    """The method of `Traced` for an operator. It records nothing where a plain operand settles the result."""
    identity = _IDENTITIES.get(symbol)
    zero = _ZEROS.get(symbol)
    commutative = symbol in _COMMUTATIVE

    def method(self: Traced, other: object) -> Any:  # mypy knows NotImplemented only in a method's own `def`
        if not isinstance(other, int | Traced):
            return NotImplemented
        left = settled(self)
        right = settled(other)
        if reflected:
            left, right = right, left
        if isinstance(left, int):
            if isinstance(right, int):
                return function(left, right)
            if commutative:
                left, right = right, left
        if isinstance(right, int):
            if right == identity:
                return left
            if right == zero:
                return 0
        return self.trace.let(f"{source(left)} {symbol} {source(right)}", function(concrete(left), concrete(right)))

    return method


def _comparison(symbol: str, function: Callable[[int, int], bool]) -> Callable[[Traced, object], bool]:
    """The method of `Traced` for a comparison. It gives this run's answer, and guards it unless it is certain."""

    def method(self: Traced, other: object) -> Any:  # mypy knows NotImplemented only in a method's own `def`
        if not isinstance(other, int | Traced):
            return NotImplemented
        holds = function(self.value, concrete(other))
        left = settled(self)
        right = settled(other)
        if left is not right and (isinstance(left, Traced) or isinstance(right, Traced)):
            self.trace.guard(f"{source(left)} {symbol} {source(right)}", holds)
            if symbol == "==" and holds and isinstance(right, int):
                self.fixed = True
        return holds

    return method


class Traced:
    """Stands in for an int, but is not one, so nothing can use its value unrecorded: asking for it fixes it."""

    __slots__ = ("fixed", "name", "trace", "value")

    def __init__(self, trace: Trace, name: str, value: int) -> None:
        self.trace = trace
        self.name = name  # in the recorded code
        self.value = value  # in this run
        self.fixed = False  # a guard lets no other value past

    __add__ = _arithmetic("+", operator.add)
    __sub__ = _arithmetic("-", operator.sub)
    __mul__ = _arithmetic("*", operator.mul)
    __mod__ = _arithmetic("%", operator.mod)
    __floordiv__ = _arithmetic("//", operator.floordiv)
    __pow__ = _arithmetic("**", operator.pow)

    __radd__ = _arithmetic("+", operator.add, reflected=True)
    __rsub__ = _arithmetic("-", operator.sub, reflected=True)
    __rmul__ = _arithmetic("*", operator.mul, reflected=True)
    __rmod__ = _arithmetic("%", operator.mod, reflected=True)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, reflected=True)

    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)

    def __neg__(self) -> Integer:
        return self * -1

    def __abs__(self) -> Integer:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if not self.fixed:
            self.trace.guard(f"{self.name} == {source(self.value)}", True)
            self.fixed = True
        return self.value

    def __hash__(self) -> int:
        return hash(self.__index__())


def settled(number: Integer) -> Integer:
    """A plain int if a guard has fixed the value."""
    return number.value if isinstance(number, Traced) and number.fixed else number


def concrete(number: Integer) -> int:
    """This run's value, with no guard."""
    return number.value if isinstance(number, Traced) else number


def source(number: Integer) -> str:
    """The number in the recorded code."""
    return number.name if isinstance(number, Traced) else f"({int(number)})"
