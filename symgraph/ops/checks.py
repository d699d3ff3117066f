"""Checks for functions that are composed of other ops, so that an error names the function that the user called."""

from __future__ import annotations

from symgraph.errors import user_line
from symgraph.ops.inferred_sizes import SizeFormula
from symgraph.ops.math import cast
from symgraph.ops.methods import Integer, Tensor
from symgraph.ops.shape import as_size
from symgraph.ops.static import StaticValues
from symgraph.ops.type import as_tensor_variable


def bad(caller: str, fault: str, kind: type[Exception] = ValueError) -> Exception:
    """An error in an argument of the function `caller`."""
    return kind(f"{caller}: {fault}.\nAt {user_line()}")


def known_size(size: Integer) -> int | None:
    """The value of an integer scalar, if constants and the sizes in types settle it."""
    [value] = StaticValues(with_sizes=True).elements(as_tensor_variable(size)) or [None]
    return value


def checked_size(size: Integer, holds: Tensor, caller: str, fault: str, *shown: Integer) -> Tensor:
    """`size`, which raises ValueError unless `holds`, a comparison of sizes. `fault` has a `{}` for each of `shown`.

    The check is made now if it can be, and else with the others on sizes, before any kernel runs.
    """
    verdict = known_size(holds)
    if verdict == 0:
        raise bad(caller, fault.format(*map(known_size, shown)))
    if verdict is not None:
        return as_size(size, caller)
    condition = 1, ValueError, f"{fault}.", tuple(range(2, 2 + len(shown)))
    return SizeFormula(caller, (), 0, [condition])(size, cast(holds, "int64"), *shown)
