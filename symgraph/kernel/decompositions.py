"""The library routines behind `eigh`, `svd` and `qr`. routines.py says what a routine is.

Every operand is a dense stack. `info` is an int64 for each matrix. It starts as 0, and changes if the iteration fails.
The signs of vectors depend on which way round a matrix is given, so here we do transpose: each matrix is stored column
by column, which is to say that the operand's rows are its columns. Only for QR may it hold a NaN or an infinity.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

from symgraph.kernel.routines import Routine

A = TypeVar("A")


class Decomposition(Routine[A]):
    """A routine that works in place on each matrix of a stack."""

    reads: ClassVar = {}
    batch_axes = 1

    def needs_workspace(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Syevd(Decomposition[A]):
    """Give the rising eigenvalues of the symmetric `a`, from its `lower` or its upper triangle.

    `a` becomes the eigenvectors, or without `vectors` undefined. Its size must be far from overflow and underflow.
    """

    name = "syevd"
    writes: ClassVar = {"a": 2, "values": 1, "info": 0}

    a: A
    values: A
    info: A
    _: KW_ONLY
    lower: bool
    vectors: bool


@dataclass(eq=False, repr=False)
class Gesdd(Decomposition[A]):
    """Give the factors of a = u diag(values) vt, with falling values. `a` becomes undefined.

    The shapes of `u` and `vt` say how many vectors are wanted: none, one for each value, or all.
    """

    name = "gesdd"
    writes: ClassVar = {"a": 2, "values": 1, "u": 2, "vt": 2, "info": 0}

    a: A
    values: A
    u: A
    vt: A
    info: A


@dataclass(eq=False, repr=False)
class Geqrf(Decomposition[A]):
    """Replace `a` with the R of a = Q R, and below that the reflectors whose product is Q. `taus` scale those."""

    name = "geqrf"
    writes: ClassVar = {"a": 2, "taus": 1}

    a: A
    taus: A


@dataclass(eq=False, repr=False)
class Orgqr(Decomposition[A]):
    """Replace `q`, whose first columns are the reflectors that `Geqrf` made, with as many columns of their product.

    Its other columns must be those of the identity, so that with no reflectors there is nothing to do.
    """

    name = "orgqr"
    reads: ClassVar = {"taus": 1}
    writes: ClassVar = {"q": 2}

    taus: A
    q: A


DECOMPOSITIONS = (Syevd, Gesdd, Geqrf, Orgqr)
