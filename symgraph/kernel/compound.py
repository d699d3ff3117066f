"""Values that kernels know as several arrays."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.dim import Dim
from symgraph.kernel.expr import Affine, Expr
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import Access, Buffer, Position, View, own_axes


class Compound(View):
    """What a variable such as a sparse matrix lowers to. It has a shape and a dtype, but its elements lie in parts."""

    def __init__(self, shape: Sequence[Dim], dtype: str) -> None:
        super().__init__(Buffer(dtype, shape), shape, own_axes(shape))

    def parts(self, ctx: Lowering) -> Sequence[View]:
        """The arrays from which its type makes a value."""
        raise NotImplementedError

    def trusted(self, ctx: Lowering) -> Compound:
        """The same value, whose parts are known to fit together. The call raises if it is too large for kernels."""
        raise NotImplementedError

    def checked(self, ctx: Lowering) -> Compound:
        """The same value, once the call is made to raise if its parts do not fit together."""
        raise NotImplementedError

    def reindex(self, shape: Sequence[Dim], position: Sequence[Affine | Expr | Dim]) -> View:
        raise TypeError("There can be no view of a value that lies in several arrays.")

    def locate(self, position: Position) -> tuple[Access, Expr | None]:
        raise TypeError("A value that lies in several arrays must be read through those.")
