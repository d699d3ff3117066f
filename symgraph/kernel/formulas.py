"""Sizes that are run-time values of a plan, so that one plan serves a whole class of them.

Where a plan would hold an int it may hold a `Formula`, which is a cell of the plan's `Sheet`. Code that binds or
encodes a plan is written for ints, and takes either. What it does with a size decides how wide the class is:

| It | Then |
|---|---|
| computes with + - * // %, `larger` or `smaller` | the result is another formula |
| asks for `typical(size)` | it gets a plain int, and promises that any answer would be right, if not as quick |
| compares | the outcome becomes a condition of the class |
| needs a true int, for `range`, an index or a hash | the class is left with that one value |

So code that was written with no thought of formulas is still right, and only binds more often.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple, TypeGuard, cast

LIMIT = 2**63  # cells hold int64
GROWTH = 8
SLACK = 2**16


class Operation(IntEnum):
    """What a cell computes from two others. Division rounds down, and gives 0 for a divisor of 0."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    REMAINDER = 4
    SMALLER = 5
    LARGER = 6
    LESS = 7
    EQUAL = 8
    REQUIRE = 9  # that the two are equal


_FUNCTIONS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.DIVIDE: lambda a, b: a // b if b else 0,
    Operation.REMAINDER: lambda a, b: a % b if b else 0,
    Operation.SMALLER: min,
    Operation.LARGER: max,
    Operation.LESS: lambda a, b: int(a < b),
    Operation.EQUAL: lambda a, b: int(a == b),
    Operation.REQUIRE: lambda a, b: int(a == b),
}
_COMMUTATIVE = (Operation.ADD, Operation.MULTIPLY, Operation.SMALLER, Operation.LARGER, Operation.EQUAL)
_IDENTITIES = {Operation.ADD: 0, Operation.SUBTRACT: 0, Operation.MULTIPLY: 1, Operation.DIVIDE: 1}  # on the right
_ZEROS = {Operation.MULTIPLY: 0, Operation.REMAINDER: 1}  # the right operand that gives 0
_OF_EQUALS = {Operation.SUBTRACT: 0, Operation.LESS: 0, Operation.EQUAL: 1}


class Line(NamedTuple):
    """cell = operation(a, b). All three are positions among the cells."""

    operation: Operation
    cell: int
    a: int
    b: int


class Sheet:
    """The formulas of one plan, and the conditions under which it is right. The first cells are the `unknowns`.

    `values` are at first those of the call that the plan is made for. Once the sheet is `sealed` they are those of
    the latest `evaluate`, and a formula acts as the plain int that it then is.

    `moving` numbers those unknowns that may change on the device during a call, where the host cannot follow them.
    """

    def __init__(self, unknowns: Sequence[int], moving: Iterable[int] = ()) -> None:
        self.moving = set(moving)  # and the cells that depend on them
        self.values = list(unknowns)
        self.unknowns = [as_int(Formula(self, cell)) for cell in range(len(unknowns))]
        self.sealed = False
        self.program: list[Line] = []  # made by `seal`
        self._lines: dict[int, Line] = {}  # by cell
        self._conditions: dict[int, Line] = {}
        self._formulas: dict[tuple[Operation, int, int], Formula] = {}
        self._constants: dict[int, int] = {}  # the cell of each

    def _new_cell(self, value: int) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def cell(self, number: int) -> int:
        """The position of a formula or a constant among the cells."""
        if is_formula(number):
            return number.cell
        if number not in self._constants:
            self._constants[number] = self._new_cell(int(number))
        return self._constants[number]

    def number(self, cell: int) -> int:
        """The constant or the formula that a cell holds."""
        is_constant = self._constants.get(self.values[cell]) == cell
        return self.values[cell] if is_constant else as_int(Formula(self, cell))

    def apply(self, operation: Operation, a: int, b: int) -> int:
        value = _FUNCTIONS[operation](typical(a), typical(b))
        if self.sealed or not (varies(a) or varies(b)):
            return value
        if not all(-LIMIT <= number < LIMIT for number in (typical(a), typical(b), value)):
            is_settled = operation in (Operation.LESS, Operation.EQUAL)  # by the constant being out of range
            return value if is_settled else _FUNCTIONS[operation](int(a), int(b))
        if operation in _COMMUTATIVE and (not varies(a) or (varies(b) and self.cell(b) < self.cell(a))):
            a, b = b, a
        if not varies(b):
            b = typical(b)
            if b == _IDENTITIES.get(operation):
                return a
            if b == _ZEROS.get(operation):
                return 0
        if a is b and operation in (*_OF_EQUALS, Operation.SMALLER, Operation.LARGER):
            return _OF_EQUALS.get(operation, a)
        key = operation, self.cell(a), self.cell(b)
        if key not in self._formulas:
            cell = self._new_cell(value)
            self._lines[cell] = Line(operation, cell, key[1], key[2])
            self._formulas[key] = Formula(self, cell)
            if self.moves(a) or self.moves(b):
                self.moving.add(cell)
        return as_int(self._formulas[key])

    def moves(self, number: int) -> bool:
        """Whether it depends on a moving unknown."""
        return varies(number) and self.cell(number) in self.moving

    def pin(self, formula: Formula) -> int:
        """Make it a condition that the formula has the value that it has now."""
        value = self.values[formula.cell]
        if not self.sealed and not formula.is_pinned:
            formula.is_pinned = True
            self._conditions[formula.cell] = Line(Operation.REQUIRE, self._new_cell(1), formula.cell, self.cell(value))
        return value

    def require(self, holds: bool) -> None:
        """For a comparison that is made only to be a condition of the class, which making it has seen to."""
        assert holds, "the sizes that a plan is made for must be in its class"

    def promise(self, value: int) -> int:
        """A formula that has `value` now, and that `fulfil` will define."""
        return as_int(Formula(self, self._new_cell(value)))

    def fulfil(self, promised: int, number: int) -> None:
        cell = self.cell(promised)
        self._lines[cell] = Line(Operation.ADD, cell, self.cell(number), self.cell(0))

    def seal(self, wanted: Iterable[int] | None = None) -> None:
        """Put in order the lines that the conditions need, and those of the `wanted` cells; by default of all."""
        self.sealed = True
        lines = self._lines | {line.cell: line for line in self._conditions.values()}
        conditions = [line.cell for line in self._conditions.values()]
        pending = [*conditions, *(self._lines if wanted is None else wanted)][::-1]
        while pending:
            line = lines.get(pending[-1])
            if line is None:
                pending.pop()
            elif missing := [cell for cell in (line.a, line.b) if cell in lines]:
                pending += missing
            else:
                self.program.append(lines.pop(line.cell))

    def evaluate(self, unknowns: Sequence[int]) -> bool:
        """Whether these are in the class. If so, every cell is up to date. device/cpu/sheets.py does this natively."""
        values = self.values
        values[: len(unknowns)] = unknowns
        for operation, cell, a, b in self.program:
            values[cell] = _FUNCTIONS[operation](values[a], values[b])
            if operation is Operation.REQUIRE and not values[cell]:
                return False
        return True


def _arithmetic(operation: Operation, reflected: bool = False) -> Callable[[Formula, object], int]:
    def method(self: Formula, other: object) -> Any:  # mypy knows NotImplemented only in a method's own `def`
        if not isinstance(other, int | Formula):
            return NotImplemented
        operands = as_int(self), as_int(other)
        return self.sheet.apply(operation, *(operands[::-1] if reflected else operands))

    return method


def _comparison(operation: Operation, reflected: bool = False, outcome: int = 1) -> Callable[[Formula, object], bool]:
    compute = _arithmetic(operation, reflected)

    def method(self: Formula, other: object) -> Any:
        result = compute(self, other)
        if result is NotImplemented:
            return result
        if operation is Operation.EQUAL and isinstance(other, int) and typical(result):
            int(self)  # which makes it a constant from here on
            return bool(outcome)
        return int(result) == outcome

    return method


class Formula:
    """Stands in for an int, but is not one, so nothing can depend on its value unnoticed."""

    __slots__ = ("cell", "is_pinned", "sheet")

    def __init__(self, sheet: Sheet, cell: int) -> None:
        self.sheet = sheet
        self.cell = cell
        self.is_pinned = False

    __add__ = __radd__ = _arithmetic(Operation.ADD)
    __mul__ = __rmul__ = _arithmetic(Operation.MULTIPLY)
    __sub__ = _arithmetic(Operation.SUBTRACT)
    __floordiv__ = _arithmetic(Operation.DIVIDE)
    __mod__ = _arithmetic(Operation.REMAINDER)
    __rsub__ = _arithmetic(Operation.SUBTRACT, reflected=True)
    __rfloordiv__ = _arithmetic(Operation.DIVIDE, reflected=True)
    __rmod__ = _arithmetic(Operation.REMAINDER, reflected=True)

    __lt__ = _comparison(Operation.LESS)
    __gt__ = _comparison(Operation.LESS, reflected=True)
    __ge__ = _comparison(Operation.LESS, outcome=0)
    __le__ = _comparison(Operation.LESS, reflected=True, outcome=0)
    __eq__ = _comparison(Operation.EQUAL)
    __ne__ = _comparison(Operation.EQUAL, outcome=0)

    def __pow__(self, exponent: int) -> int:
        return reduce(operator.mul, [as_int(self)] * exponent, 1)

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return larger(as_int(self), -self)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.sheet.pin(self)

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return repr(self.sheet.values[self.cell])


def as_int(number: int | Formula) -> int:
    """For the type checker, to which the code that takes formulas speaks only of ints."""
    return cast("int", number)


def is_formula(number: object) -> TypeGuard[Formula]:
    return type(number) is Formula


def varies(number: object) -> bool:
    """Whether it is a formula that may have another value in another call."""
    return type(number) is Formula and not number.is_pinned


def typical(number: int) -> int:
    """Its value in the call that the plan is made for. A choice that rests on this must be right for any other."""
    return number.sheet.values[number.cell] if is_formula(number) else number


def steady(size: int) -> int:
    """At least `size`, but the same throughout a call. It leaves a size that moves room to grow."""
    sheet = size.sheet if is_formula(size) else None
    if sheet is None or not sheet.moves(size):
        return size
    most = GROWTH * typical(size) + SLACK
    sheet.require(size <= most)
    return most


def apply(operation: Operation, a: int, b: int) -> int:
    """The operation, on ints or formulas. It sets no condition."""
    for number in (a, b):
        if is_formula(number):
            return number.sheet.apply(operation, a, b)
    return _FUNCTIONS[operation](a, b)


def larger(*numbers: int) -> int:
    return reduce(lambda a, b: apply(Operation.LARGER, a, b), numbers)


def smaller(*numbers: int) -> int:
    return reduce(lambda a, b: apply(Operation.SMALLER, a, b), numbers)
