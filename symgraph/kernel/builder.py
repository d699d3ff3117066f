"""Write a kernel statement by statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import BOOL, INT64
from symgraph.errors import Blamed
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, Scalar, boolean, expression, index, lift
from symgraph.kernel.opcodes import Opcode
from symgraph.kernel.steps import Assertion, Failure, Kernel
from symgraph.kernel.view import Position, Touch, View, as_mask, domain


class Local:
    """A mutable scalar of one point of the index space. It lasts until the end of the block that made it."""

    def __init__(self, builder: Builder, declaration: Expr) -> None:
        self._builder = builder
        self._declaration = declaration

    def get(self) -> Expr:
        """Its value at this place in the kernel."""
        return self._builder.emit(Expr(opcodes.GET, self._declaration.dtype, (self._declaration,)))

    def set(self, value: Scalar) -> None:
        """Give it another value of the same dtype."""
        dtype = self._declaration.dtype
        self._builder.emit(Expr(opcodes.SET, dtype, (self._declaration, lift(value, dtype))))


class Builder:
    """Statements that run at each point of `shape`; `index` is that point.

    Points run in any order and at once, so they may write the same element only through `scatter`.
    `view[...]` loads what the kernel never writes; `read` loads what it may have written.
    A kernel of nothing but stores, scatters and checks does all its loads first, and can be fused.
    """

    def __init__(self, shape: Sequence[Dim], node: Blamed | None) -> None:
        self.extents, axes = domain(shape)
        self.index = tuple([index(axis) for axis in axes])
        self.node = node
        self.effects: list[Expr] = []
        self._open_loops = 0
        self._trips: Dim | None = None

    def emit(self, statement: Expr) -> Expr:
        """Add a statement as it is, unchecked. The other methods are built on this one."""
        self.effects.append(statement)
        return statement

    def read(self, view: View, position: Position, mask: Expr | None = None) -> Expr:
        """An element as it is at this place in the kernel, or 0 where `mask` is false."""
        access, offset = view.locate(position)
        return self.emit(Touch(opcodes.READ, access, (offset, as_mask(mask))))

    def store(self, view: View, position: Position, value: Scalar, mask: Expr | None = None) -> None:
        """Set an element that no other point touches, unless `mask` is false."""
        self._write(opcodes.STORE, view, position, value, mask)

    def scatter(
        self, view: View, position: Position, value: Scalar, mask: Expr | None = None, add: bool = True
    ) -> None:
        """Add to an element, or without `add` set it, where several points may pick the same one."""
        self._write(opcodes.SCATTER, view, position, value, mask, "add" if add else None)

    def _write(
        self, op: Opcode, view: View, position: Position, value: Scalar, mask: Expr | None, combine: str | None = None
    ) -> None:
        access, offset = view.locate(position)
        self.emit(Touch(op, access, (offset, as_mask(mask), lift(value, view.dtype)), combine))

    def check(self, holds: Expr, kind: type[Exception], message: str, first: Scalar = 0, second: Scalar = 0) -> None:
        """Make the call raise unless `holds`. The kernel runs on, so it must stay in bounds either way."""
        holds = boolean(holds, "The condition of `check`")
        shown = [value.cast(INT64) if isinstance(value, Expr) else lift(value, INT64) for value in (first, second)]
        self.emit(Assertion(Failure(kind, message, self.node), (holds, *shown)))

    def local(self, value: Expr) -> Local:
        """A new variable that starts as `value`."""
        value = expression(value, "The first value of a local")
        return Local(self, self.emit(Expr(opcodes.LOCAL, value.dtype, (value,))))

    def keep(self, value: Expr) -> Expr:
        """Compute `value` here. Otherwise that happens where it is first used, which may be inside a loop."""
        return self.local(value).get()

    @contextmanager
    def loop(self, start: Scalar, stop: Scalar, trips: Dim | None = None) -> Iterator[Expr]:
        """Run the block for each int64 from `start` up to `stop`.

        `trips` is about how often that is at one point. It tells a device whether the kernel is worth its threads.
        """
        if trips is not None:
            self._trips = trips if self._trips is None else dim.maximum(self._trips, trips)
        self._open_loops += 1
        yield self.emit(Expr(opcodes.FOR, INT64, (lift(start, INT64), lift(stop, INT64))))
        self.emit(Expr(opcodes.END, BOOL))
        self._open_loops -= 1

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Run the block only if `condition` holds."""
        self.emit(Expr(opcodes.IF, BOOL, (boolean(condition, "The condition of `when`"),)))
        yield
        self.emit(Expr(opcodes.END, BOOL))

    def break_if(self, condition: Expr) -> None:
        """Leave the innermost loop if `condition` holds."""
        if not self._open_loops:
            raise ValueError("`break_if` must be inside the builder's `loop`. To end `ctx.loop`, give it a `stop`.")
        self.emit(Expr(opcodes.BREAK, BOOL, (boolean(condition, "The condition of `break_if`"),)))

    def finish(self) -> Kernel:
        """The kernel of the statements so far. `Lowering.kernel` calls this."""
        explicit = any(effect.op.is_control for effect in self.effects)
        return Kernel(self.extents, self.effects, [self.node], explicit=explicit, trips=self._trips)
