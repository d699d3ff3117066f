"""Write a kernel statement by statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from symgraph.dim import Dim
from symgraph.kernel.expr import Expr, index, lift
from symgraph.kernel.steps import Failure, Kernel, Write
from symgraph.kernel.view import View, domain


class Local:
    """A mutable scalar of one point of the index space."""

    def __init__(self, builder: Builder, declaration: Expr) -> None:
        self._builder, self._declaration = builder, declaration

    def get(self) -> Expr:
        return self._builder.emit("get", self._declaration.dtype, self._declaration)

    def set(self, value: Any) -> None:
        dtype = self._declaration.dtype
        self._builder.emit("set", dtype, self._declaration, lift(value, dtype))


class Builder:
    """Statements that run at each point of `shape`; `index` is that point.

    Points run in any order and at once, so they may write the same element only through `scatter`.
    `view[...]` loads what the kernel never writes; `read` loads what it may have written.
    A kernel of nothing but stores, scatters and checks does all its loads first, and can be fused.
    """

    def __init__(self, shape: Sequence[Dim], node: Any) -> None:
        self.extents, axes = domain(shape)
        self.index = tuple([index(axis) for axis in axes])
        self.node = node
        self.effects: list[Expr] = []

    def emit(self, op: str, dtype: str, *args: Expr | None, attr: Any = None) -> Expr:
        self.effects.append(Expr(op, dtype, args, attr))
        return self.effects[-1]

    def read(self, view: View, position: Any, mask: Expr | None = None) -> Expr:
        access, offset = view.locate(position)
        return self.emit("read", view.dtype, offset, mask, attr=access)

    def store(self, view: View, position: Any, value: Any, mask: Expr | None = None) -> None:
        access, offset = view.locate(position)
        self.emit("store", view.dtype, offset, mask, lift(value, view.dtype), attr=Write(access))

    def scatter(self, view: View, position: Any, value: Any, mask: Expr | None = None, add: bool = True) -> None:
        """Add to an element, or without `add` set it, where several points may pick the same one."""
        access, offset = view.locate(position)
        write = Write(access, "add" if add else None)
        self.emit("scatter", view.dtype, offset, mask, lift(value, view.dtype), attr=write)

    def check(self, holds: Expr, kind: type[Exception], message: str, first: Any = 0, second: Any = 0) -> None:
        """Make the call raise unless `holds`. The kernel runs on, so it must stay in bounds either way."""
        values = [v.cast("int64") if isinstance(v, Expr) else lift(v, "int64") for v in (first, second)]
        self.emit("check", "bool", holds, *values, attr=Failure(kind, message, self.node))

    def local(self, value: Expr) -> Local:
        return Local(self, self.emit("local", value.dtype, value))

    def keep(self, value: Expr) -> Expr:
        """Compute `value` here. Otherwise that happens where it is first used, which may be inside a loop."""
        return self.local(value).get()

    @contextmanager
    def loop(self, start: Any, stop: Any) -> Iterator[Expr]:
        """Run the block for each int64 from `start` up to `stop`."""
        yield self.emit("for", "int64", lift(start, "int64"), lift(stop, "int64"))
        self.emit("end", "bool")

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        self.emit("if", "bool", condition)
        yield
        self.emit("end", "bool")

    def break_if(self, condition: Expr) -> None:
        """Leave the innermost loop."""
        self.emit("break", "bool", condition)

    def finish(self) -> Kernel:
        explicit = any(effect.op not in ("store", "scatter", "check") for effect in self.effects)
        return Kernel(self.extents, self.effects, [self.node], explicit=explicit)
