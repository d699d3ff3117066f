"""Elementwise functions of the values that a sparse matrix stores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from symgraph.ops import math
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.sparse.methods import Sparse, SparseLike
from symgraph.ops.sparse.structure import csm_data, with_data
from symgraph.ops.sparse.type import as_sparse_variable


class OnData(Protocol):
    """A function of a sparse matrix, and of a scalar for each further operand that it has."""

    def __call__(self, x: SparseLike, *scalars: TensorLike) -> Sparse: ...


def _on_data(function: Callable[..., Tensor]) -> OnData:
    def apply(x: SparseLike, *scalars: TensorLike) -> Sparse:
        """The tensor function of this name, on the values that a sparse matrix stores. Its gradient is structured."""
        x = as_sparse_variable(x)
        return with_data(x, function(csm_data(x), *scalars))

    return apply


# Those that leave 0 as it is keep their names.
arcsin = _on_data(math.arcsin)
arcsinh = _on_data(math.arcsinh)
arctan = _on_data(math.arctan)
arctanh = _on_data(math.arctanh)
ceil = _on_data(math.ceil)
deg2rad = _on_data(math.deg2rad)
expm1 = _on_data(math.expm1)
floor = _on_data(math.floor)
log1p = _on_data(math.log1p)
rad2deg = _on_data(math.rad2deg)
rint = _on_data(math.round_half_to_even)
sgn = _on_data(math.sgn)
sin = _on_data(math.sin)
sinh = _on_data(math.sinh)
sqr = _on_data(math.sqr)
sqrt = _on_data(math.sqrt)
tan = _on_data(math.tan)
tanh = _on_data(math.tanh)
trunc = _on_data(math.trunc)

# The others say that they skip what is not stored.
structured_add = _on_data(math.add)
structured_exp = _on_data(math.exp)
structured_log = _on_data(math.log)
structured_maximum = _on_data(math.maximum)
structured_minimum = _on_data(math.minimum)
structured_pow = _on_data(math.pow)
structured_sigmoid = _on_data(math.sigmoid)
