"""`matrix`, `ivector`, `ftensor4`, `dscalars` and the rest: a name for each common dtype and rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symgraph.ops.type import TensorType

PATTERNS = {"scalar": (), "vector": (False,), "matrix": (False, False), "row": (True, False), "col": (False, True)}
PATTERNS |= {f"tensor{rank}": (False,) * rank for rank in range(3, 8)}
PREFIXES = {"b": "int8", "w": "int16", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
PREFIXES |= {"c": "complex64", "z": "complex128"}


def _single(kind: str) -> Callable[..., Any]:
    def make(name: str | None = None, dtype: Any = None) -> Any:
        return TensorType(dtype, PATTERNS[kind])(name)

    make.__name__ = make.__qualname__ = kind
    make.__doc__ = f"A new {kind} variable, of dtype `config.floatX` unless one is given."
    return make


def _plural(single: Callable[..., Any]) -> Callable[..., Any]:
    def make(*names: Any) -> Any:
        """Several new variables: give their names, one string of one-letter names, or how many."""
        if len(names) == 1:
            names = (None,) * names[0] if isinstance(names[0], int) else tuple(names[0])
        variables = [single(name) for name in names]
        return variables[0] if len(variables) == 1 else variables

    return make


CONSTRUCTORS: dict[str, Any] = {}
for _kind, _pattern in PATTERNS.items():
    for _prefix in ("", *PREFIXES):
        _make = CONSTRUCTORS[_prefix + _kind] = TensorType(PREFIXES[_prefix], _pattern) if _prefix else _single(_kind)
        CONSTRUCTORS[_prefix + ("matrices" if _kind == "matrix" else _kind + "s")] = _plural(_make)
