"""ONNX repeats any axis whose size turns out to be 1, and symgraph only those that are broadcastable by type.

An axis that is known to have size 1 is marked so, and sizes that are known to be equal need nothing. Only the rest go
through `alloc`, which repeats an axis by a stride that is chosen at each call.
"""

from __future__ import annotations

from collections.abc import Sequence

import symgraph.tensor as T
from symgraph import dim
from symgraph.dim import Dim, Sym
from symgraph.onnx.loading.call import Call
from symgraph.onnx.pieces import Size
from symgraph.ops.elemwise import pad_left
from symgraph.ops.methods import Tensor


def broadcast(c: Call, *operands: Tensor, own_axes: int = 0) -> list[Tensor]:
    """The operands in one rank, ready for an elementwise op. Their last `own_axes` are left alone."""
    rank = max(x.ndim for x in operands)
    padded = [pad_left(x, rank) for x in operands]
    axes = range(rank - own_axes)
    common = [common_size(c, [c.size(x, axis) for x in padded]) for axis in axes]
    return [_fitted(c, x, common) for x in padded]


def common_size(c: Call, sizes: Sequence[Size]) -> Size:
    """The size to which these broadcast."""
    found: Size = 1
    for size in sizes:
        have = _formula(c, found)
        other = _formula(c, size)
        if other == 1 or _covers(have, other):
            continue
        if have == 1 or _covers(other, have):
            found = size
        elif isinstance(have, int) and isinstance(other, int):
            raise ValueError(f"the sizes {have} and {other} do not broadcast.")
        else:
            found = T.switch(T.eq(found, 1), size, found)
    return found


def _formula(c: Call, size: Size) -> Dim:
    if isinstance(size, int):
        return size
    [formula] = c.known.elements(size) or ()
    return formula


def _uncut(size: Dim) -> Dim:
    """A simpler size that is 1 just when this is. A table of positions cut to `min(length, 512)` is the usual case."""
    while isinstance(size, Sym) and size.op in ("min", "max"):
        number, other = sorted(size.args, key=lambda arg: isinstance(arg, Sym))
        if not isinstance(number, int) or not (number > 1 if size.op == "min" else number < 1):
            break
        size = other
    return size


def _covers(size: Dim, other: Dim) -> bool:
    """Whether broadcasting the two is known to give `size`, if it is possible at all."""
    if isinstance(size, int):
        return size == other or (size != 1 and isinstance(other, Sym))
    pending: list[Dim] = [size]
    for part in pending:
        if _uncut(part) == _uncut(other):
            return True
        if isinstance(part, Sym) and part.op == "?" and part.args[0] == dim.equal(part.args[2], 1):
            pending += [arg for arg in part.args[1:] if arg not in pending]  # an earlier broadcast made it
    return False


def _fitted(c: Call, x: Tensor, common: Sequence[Size]) -> Tensor:
    sizes = c.sizes(x)
    ones = []
    is_in_doubt = False
    for axis, (own, size) in enumerate(zip(c.shape(x), common, strict=False)):
        if own == 1:
            ones.append(axis)
        elif _uncut(own) != _uncut(_formula(c, size)):
            sizes[axis] = size
            is_in_doubt = True
    return T.addbroadcast(T.alloc(x, *sizes) if is_in_doubt else x, *ones)
