"""Record what a computation does with some integers, as straight-line Python that does it again for others."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


class Trace:
    """Each comparison becomes a guard: the recorded code returns None if it would have come out otherwise."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known: dict[str, Any] = {}

    def let(self, source: str, value: int) -> Traced:
        if source not in self._known:
            self._known[source] = Traced(self, f"t{len(self.lines)}", value)
            self.lines.append(f"{self._known[source].name} = {source}")
        return self._known[source]

    def guard(self, condition: str, holds: bool) -> bool:
        if condition not in self._known:
            self._known[condition] = holds
            self.lines.append(f"if {'not ' * holds}{condition}: return None")
        return holds


def _arithmetic(symbol: str, function: Callable[[int, int], int], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | Traced):
            return NotImplemented
        a, b = (settled(other), settled(self)) if reflected else (settled(self), settled(other))
        if not isinstance(a, Traced) and not isinstance(b, Traced):
            return function(a, b)
        for constant, rest in ((b, a), (a, b))[: 2 if symbol in "+*" else 1]:
            if not isinstance(constant, Traced):
                if (symbol, constant) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
                    return rest
                if (symbol, constant) in (("*", 0), ("%", 1)):
                    return 0
        return self.trace.let(f"{source(a)} {symbol} {source(b)}", function(concrete(a), concrete(b)))

    return method


def _comparison(symbol: str, function: Callable[[int, int], bool]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | Traced):
            return NotImplemented
        a, b, holds = settled(self), settled(other), function(self.value, concrete(other))
        if a is not b and (isinstance(a, Traced) or isinstance(b, Traced)):
            self.trace.guard(f"{source(a)} {symbol} {source(b)}", holds)
            self.fixed |= symbol == "==" and holds and not isinstance(b, Traced)
        return holds

    return method


class Traced:
    """Stands in for an int, but is not one, so nothing can use its value unrecorded: asking for it fixes it."""

    __slots__ = ("fixed", "name", "trace", "value")

    def __init__(self, trace: Trace, name: str, value: int) -> None:
        self.trace, self.name, self.value, self.fixed = trace, name, value, False

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv), _arithmetic("//", operator.floordiv, True)
    __pow__ = _arithmetic("**", operator.pow)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.__eq__(self.value)
        return self.value

    def __hash__(self) -> int:
        return hash(self.__index__())


def settled(number: Any) -> Any:
    """A plain int if a guard has fixed the value."""
    return number.value if isinstance(number, Traced) and number.fixed else number


def concrete(number: Any) -> int:
    """This run's value, with no guard."""
    return number.value if isinstance(number, Traced) else number


def source(number: Any) -> str:
    return number.name if isinstance(number, Traced) else f"({int(number)})"
