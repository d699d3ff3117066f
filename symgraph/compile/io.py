"""Options on a function's inputs and outputs."""

from __future__ import annotations

from symgraph.graph.basic import Variable
from symgraph.ops.methods import TensorLike


class In:
    """An input with options.

    `value` is its default, and `name` its keyword. With `update`, the default is replaced after each call. Functions
    share a default if one's `value` is the other's `container[key]`. `strict` refuses any conversion; `allow_downcast`
    allows lossy ones. A caller's array is never written to or kept, so `mutable` and `borrow` change nothing.
    """

    def __init__(
        self,
        variable: Variable,
        name: str | None = None,
        value: object = None,
        update: TensorLike | None = None,
        mutable: bool | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        autoname: bool = True,
        implicit: bool | None = None,
        borrow: bool | None = None,
        shared: bool = False,
    ) -> None:
        if not isinstance(variable, Variable):
            raise TypeError(f"A function's input must be a variable, not {variable!r}.")
        self.variable = variable
        self.value = value
        self.update = update
        self.name = name or (variable.name if autoname else None)
        self.mutable = mutable
        self.borrow = borrow
        self.implicit = implicit
        self.shared = shared
        self.strict = strict
        self.allow_downcast = allow_downcast

    def __repr__(self) -> str:
        return f"In({self.variable})"


class Out:
    """An output with options. Every call returns new arrays, so `borrow` changes nothing."""

    def __init__(self, variable: Variable, borrow: bool = False) -> None:
        self.variable = variable
        self.borrow = borrow

    def __repr__(self) -> str:
        return f"Out({self.variable})"
