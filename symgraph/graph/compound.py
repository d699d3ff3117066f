"""Types whose values are several arrays, such as sparse matrices. Kernels read and write those arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from symgraph.graph.basic import ArrayType, Variable
from symgraph.kernel.compound import Compound
from symgraph.kernel.target import Target
from symgraph.kernel.view import View

Arrays: TypeAlias = Sequence[Any]  # NumPy's, or a device's


class CompoundType(ArrayType):
    """A segment takes and gives such a value as its parts, and an op's `lower_to` sees one `Compound`.

    A value on the host may have been changed by anyone, so kernels check it. One on a device is trusted.
    """

    def on_host(self) -> CompoundType:
        """The type of the same values in the host's memory."""
        return self

    def to_host(self, variable: Variable) -> Variable:
        """A variable of this type, as one of the type `on_host`."""
        return variable

    def part_types(self) -> Sequence[ArrayType]:
        raise NotImplementedError

    def split(self, value: Any) -> Arrays:
        """The parts of a value, without copies if it can be. If kernels cannot take it, parts that fail their check."""
        raise NotImplementedError

    def sound_copy(self, value: Any) -> Any:
        """A copy of a value on the host, whose parts need no check. ValueError if they do not fit together."""
        raise NotImplementedError

    def join(self, parts: Arrays) -> Any:
        """The value that kernels have made."""
        raise NotImplementedError

    def assemble(self, parts: Sequence[View]) -> Compound:
        """What the views of the parts make. Until it is `checked` or `trusted`, only its shape may be used."""
        raise NotImplementedError

    def stored_values(self, value: Variable, model: Variable) -> Variable | None:
        """The tensor of the numbers in `value`, if that is known to have the structure of `model`, of this type."""
        raise NotImplementedError

    def with_values(self, model: Variable, values: Variable) -> Variable:
        """The inverse of `stored_values`."""
        raise NotImplementedError


def is_compound(variable: Variable) -> bool:
    return isinstance(variable.type, CompoundType)


def parts_fit(variable: Variable, target: Target) -> bool:
    """Whether the variable is compound, and kernels on `target` can read its parts."""
    kind = variable.type
    return isinstance(kind, CompoundType) and kind.dtype in target.dtypes
