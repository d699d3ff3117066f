"""Segments with compound values, such as sparse matrices. The device sees only the arrays that those are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import islice

from symgraph.device.base import Arrays, Results
from symgraph.errors import DeviceError
from symgraph.graph.basic import Variable
from symgraph.graph.compound import CompoundType
from symgraph.link.code import Code
from symgraph.link.partition import Segment
from symgraph.link.thunks import NativeThunk, Run


def _compound_type(variable: Variable) -> CompoundType | None:
    return variable.type if isinstance(variable.type, CompoundType) else None


def in_parts(segment: Segment) -> Segment:
    """The segment with new variables, one for each part, in place of each compound input and output."""
    wholes: dict[Variable, Sequence[Variable]] = {}
    for variable in (*segment.inputs, *segment.outputs):
        if kind := _compound_type(variable):
            wholes[variable] = [part.make_variable() for part in kind.part_types()]
    return segment._replace(
        inputs=_flattened(segment.inputs, wholes), outputs=_flattened(segment.outputs, wholes), wholes=wholes
    )


def _flattened(variables: Sequence[Variable], wholes: Mapping[Variable, Sequence[Variable]]) -> list[Variable]:
    return [part for variable in variables for part in wholes.get(variable, [variable])]


class CompoundThunk(NativeThunk):
    """Runs the `code` of `in_parts(segment)`.

    Kernels take only the usual form of a value, and check that it is so. A call that fails is repeated by the program
    that `otherwise` makes, which leaves compound values to Python. A true error then comes again.
    """

    def __init__(self, code: Code, segment: Segment, otherwise: Callable[[], Run]) -> None:
        super().__init__(code)
        self._inputs = list(map(_compound_type, segment.inputs))
        self._outputs = list(map(_compound_type, segment.outputs))
        self._joins = any(self._outputs)
        self._otherwise = cache(otherwise)

    def __call__(self, arrays: Arrays) -> Results:
        parts = []
        for kind, value in zip(self._inputs, arrays, strict=True):
            if kind is None:
                parts.append(value)
            else:
                parts += kind.split(value)
        try:
            results = super().__call__(parts)
        except (MemoryError, DeviceError):
            raise
        except Exception:  # no input is overwritten until nothing can fail
            pass
        else:
            return self._joined(results) if self._joins else results
        return list(self._otherwise()(arrays))

    def _joined(self, results: Results) -> Results:
        rest = iter(results)
        joined = []
        for kind in self._outputs:
            joined.append(next(rest) if kind is None else kind.join(list(islice(rest, len(kind.part_types())))))
        return joined
