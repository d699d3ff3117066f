"""`matrix`, `ivector`, `ftensor4`, `dscalars` and the rest: a name for each common dtype and rank."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from symgraph.errors import user_line
from symgraph.ops.methods import DTypeLike, Tensor
from symgraph.ops.type import Sizes, TensorType, as_static_shape, shapes_agree

__all__ = [
    "bcol", "bcols", "bmatrices", "bmatrix", "brow", "brows", "bscalar", "bscalars", "btensor3", "btensor3s",
    "btensor4", "btensor4s", "btensor5", "btensor5s", "btensor6", "btensor6s", "btensor7", "btensor7s", "bvector",
    "bvectors", "ccol", "ccols", "cmatrices", "cmatrix", "col", "cols", "crow", "crows", "cscalar", "cscalars",
    "ctensor3", "ctensor3s", "ctensor4", "ctensor4s", "ctensor5", "ctensor5s", "ctensor6", "ctensor6s", "ctensor7",
    "ctensor7s", "cvector", "cvectors", "dcol", "dcols", "dmatrices", "dmatrix", "drow", "drows", "dscalar", "dscalars",
    "dtensor3", "dtensor3s", "dtensor4", "dtensor4s", "dtensor5", "dtensor5s", "dtensor6", "dtensor6s", "dtensor7",
    "dtensor7s", "dvector", "dvectors", "fcol", "fcols", "fmatrices", "fmatrix", "frow", "frows", "fscalar", "fscalars",
    "ftensor3", "ftensor3s", "ftensor4", "ftensor4s", "ftensor5", "ftensor5s", "ftensor6", "ftensor6s", "ftensor7",
    "ftensor7s", "fvector", "fvectors", "icol", "icols", "imatrices", "imatrix", "irow", "irows", "iscalar", "iscalars",
    "itensor3", "itensor3s", "itensor4", "itensor4s", "itensor5", "itensor5s", "itensor6", "itensor6s", "itensor7",
    "itensor7s", "ivector", "ivectors", "lcol", "lcols", "lmatrices", "lmatrix", "lrow", "lrows", "lscalar", "lscalars",
    "ltensor3", "ltensor3s", "ltensor4", "ltensor4s", "ltensor5", "ltensor5s", "ltensor6", "ltensor6s", "ltensor7",
    "ltensor7s", "lvector", "lvectors", "matrices", "matrix", "row", "rows", "scalar", "scalars", "tensor3", "tensor3s",
    "tensor4", "tensor4s", "tensor5", "tensor5s", "tensor6", "tensor6s", "tensor7", "tensor7s", "vector", "vectors",
    "wcol", "wcols", "wmatrices", "wmatrix", "wrow", "wrows", "wscalar", "wscalars", "wtensor3", "wtensor3s",
    "wtensor4", "wtensor4s", "wtensor5", "wtensor5s", "wtensor6", "wtensor6s", "wtensor7", "wtensor7s", "wvector",
    "wvectors", "zcol", "zcols", "zmatrices", "zmatrix", "zrow", "zrows", "zscalar", "zscalars", "ztensor3",
    "ztensor3s", "ztensor4", "ztensor4s", "ztensor5", "ztensor5s", "ztensor6", "ztensor6s", "ztensor7", "ztensor7s",
    "zvector", "zvectors",
]  # fmt: skip

_PATTERNS: dict[str, tuple[bool, ...]] = {
    "scalar": (),
    "vector": (False,),
    "matrix": (False, False),
    "row": (True, False),
    "col": (False, True),
    **{f"tensor{rank}": (False,) * rank for rank in range(3, 8)},
}
# In the order of their prefixes: b, w, i, l, f, d, c and z.
_DTYPES = ("int8", "int16", "int32", "int64", "float32", "float64", "complex64", "complex128")


class _Single(Protocol):
    def __call__(self, name: str | None = None, dtype: DTypeLike = None, shape: Sizes | None = None) -> Tensor: ...


class _Plural(Protocol):
    def __call__(self, *names: int | str | Sequence[str | None] | None) -> Tensor | list[Tensor]: ...


def _single(kind: str) -> _Single:
    pattern = _PATTERNS[kind]

    def make(name: str | None = None, dtype: DTypeLike = None, shape: Sizes | None = None) -> Tensor:
        if shape is None:
            return TensorType(dtype, pattern)(name)
        sizes = as_static_shape(shape)
        implied = TensorType(dtype, pattern).shape
        if not shapes_agree(sizes, implied):
            raise ValueError(f"A {kind} has a shape like {implied}, not {sizes}.\nAt {user_line()}")
        return TensorType(dtype, shape=[one or size for one, size in zip(implied, sizes, strict=True)])(name)

    make.__name__ = make.__qualname__ = kind
    make.__doc__ = (
        f"A new {kind} variable, of dtype `config.floatX` unless one is given.\n\n"
        "`shape` gives its sizes, with None for each that may vary. An axis of size 1 is broadcastable."
    )
    return make


def _plural(single: Callable[[str | None], Tensor]) -> _Plural:
    def make(*names: int | str | Sequence[str | None] | None) -> Tensor | list[Tensor]:
        """Several new variables: give their names, one string of one-letter names, or how many."""
        variables = [single(name) for name in _listed(names)]
        return variables[0] if len(variables) == 1 else variables

    return make


def _listed(names: Sequence[int | str | Sequence[str | None] | None]) -> list[str | None]:
    if len(names) == 1 and isinstance(names[0], int):
        return [None] * names[0]
    if len(names) == 1 and isinstance(names[0], Iterable):
        return list(names[0])
    listed = [name for name in names if name is None or isinstance(name, str)]
    if len(listed) < len(names):
        raise TypeError(f"A variable's name must be a string, but the names are {names}.\nAt {user_line()}")
    return listed


def _types(kind: str) -> list[TensorType]:
    return [TensorType(dtype, _PATTERNS[kind]) for dtype in _DTYPES]


def _plurals(kind: str) -> list[_Plural]:
    return [_plural(single) for single in _types(kind)]


scalar = _single("scalar")
scalars = _plural(scalar)
bscalar, wscalar, iscalar, lscalar, fscalar, dscalar, cscalar, zscalar = _types("scalar")
bscalars, wscalars, iscalars, lscalars, fscalars, dscalars, cscalars, zscalars = _plurals("scalar")

vector = _single("vector")
vectors = _plural(vector)
bvector, wvector, ivector, lvector, fvector, dvector, cvector, zvector = _types("vector")
bvectors, wvectors, ivectors, lvectors, fvectors, dvectors, cvectors, zvectors = _plurals("vector")

matrix = _single("matrix")
matrices = _plural(matrix)
bmatrix, wmatrix, imatrix, lmatrix, fmatrix, dmatrix, cmatrix, zmatrix = _types("matrix")
bmatrices, wmatrices, imatrices, lmatrices, fmatrices, dmatrices, cmatrices, zmatrices = _plurals("matrix")

row = _single("row")
rows = _plural(row)
brow, wrow, irow, lrow, frow, drow, crow, zrow = _types("row")
brows, wrows, irows, lrows, frows, drows, crows, zrows = _plurals("row")

col = _single("col")
cols = _plural(col)
bcol, wcol, icol, lcol, fcol, dcol, ccol, zcol = _types("col")
bcols, wcols, icols, lcols, fcols, dcols, ccols, zcols = _plurals("col")

tensor3 = _single("tensor3")
tensor3s = _plural(tensor3)
btensor3, wtensor3, itensor3, ltensor3, ftensor3, dtensor3, ctensor3, ztensor3 = _types("tensor3")
btensor3s, wtensor3s, itensor3s, ltensor3s, ftensor3s, dtensor3s, ctensor3s, ztensor3s = _plurals("tensor3")

tensor4 = _single("tensor4")
tensor4s = _plural(tensor4)
btensor4, wtensor4, itensor4, ltensor4, ftensor4, dtensor4, ctensor4, ztensor4 = _types("tensor4")
btensor4s, wtensor4s, itensor4s, ltensor4s, ftensor4s, dtensor4s, ctensor4s, ztensor4s = _plurals("tensor4")

tensor5 = _single("tensor5")
tensor5s = _plural(tensor5)
btensor5, wtensor5, itensor5, ltensor5, ftensor5, dtensor5, ctensor5, ztensor5 = _types("tensor5")
btensor5s, wtensor5s, itensor5s, ltensor5s, ftensor5s, dtensor5s, ctensor5s, ztensor5s = _plurals("tensor5")

tensor6 = _single("tensor6")
tensor6s = _plural(tensor6)
btensor6, wtensor6, itensor6, ltensor6, ftensor6, dtensor6, ctensor6, ztensor6 = _types("tensor6")
btensor6s, wtensor6s, itensor6s, ltensor6s, ftensor6s, dtensor6s, ctensor6s, ztensor6s = _plurals("tensor6")

tensor7 = _single("tensor7")
tensor7s = _plural(tensor7)
btensor7, wtensor7, itensor7, ltensor7, ftensor7, dtensor7, ctensor7, ztensor7 = _types("tensor7")
btensor7s, wtensor7s, itensor7s, ltensor7s, ftensor7s, dtensor7s, ctensor7s, ztensor7s = _plurals("tensor7")
