"""Functions that branch or loop, and are still one pure instruction to the kernel that calls them.

Such a function is written with a `Builder`'s `local`, `when`, `loop` and `break_if`. Unlike a kernel's, its conditions
may differ from lane to lane: a CPU runs a block if any lane needs it, and lets only those lanes `set` a local. So no
result depends on its neighbours. A loop's bounds must be constants, and a `break_if` must stand directly in its loop.
"""

from __future__ import annotations

from collections.abc import Callable

from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, Scalar


class Stepwise:
    """Decorates a function whose first parameter is the builder for its statements."""

    def __init__(self, write: Callable[..., Expr]) -> None:
        self.write = write


Function = Callable[..., Expr] | Stepwise


def statements(function: Function, *args: Expr) -> list[Expr]:
    """What a function does, in order. The last is its value."""
    if not isinstance(function, Stepwise):
        return [function(*args)]
    k = Builder((), None)
    k.keep(function.write(k, *args))
    return k.effects


def branch(k: Builder, condition: Expr, chosen: Scalar, otherwise: Expr) -> Expr:
    """Like `where`, but the work that only `chosen` needs is skipped unless `condition` holds."""
    result = k.local(otherwise)
    with k.when(condition):
        result.set(chosen)
    return result.get()
