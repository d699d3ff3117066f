"""Types whose values are several arrays, such as sparse matrices. Kernels on the host can read those where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import ArrayType, Variable
from symgraph.kernel.compound import Compound
from symgraph.kernel.target import Target
from symgraph.kernel.view import View


class CompoundType(ArrayType):
    """A segment takes and gives such a value as its parts, and an op's `lower_to` sees one `Compound`."""

    def part_types(self) -> Sequence[ArrayType]:
        raise NotImplementedError

    def split(self, value: Any) -> Sequence[np.ndarray]:
        """The parts of a value, without copies if it can be. If kernels cannot take it, parts that fail their check."""
        raise NotImplementedError

    def join(self, parts: Sequence[np.ndarray]) -> Any:
        """The value that kernels have made."""
        raise NotImplementedError

    def assemble(self, parts: Sequence[View]) -> Compound:
        """What the views of the parts make. Until it has been `checked`, only its shape may be used."""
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
    return isinstance(kind, CompoundType) and target.shares_host_memory and kind.dtype in target.dtypes
