"""Let a part of a shared variable be overwritten before the call is sure to succeed, by keeping what was there.

That is what a cache needs, since the rest of the call reads it. Otherwise all of it would be copied at each call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgraph.dim import Facts
from symgraph.kernel import opcodes
from symgraph.kernel.steps import Kernel, Step
from symgraph.kernel.view import Access, Buffer, Touch
from symgraph.link.inline import copied


class Undo(NamedTuple):
    """`saves` run before all else. `restores` run only if the call fails."""

    saves: Sequence[Kernel] = ()
    restores: Sequence[Kernel] = ()


def partial_writers(steps: Sequence[Step], new: Buffer, old: Buffer, facts: Facts) -> list[Kernel]:
    """The kernels that write over a copy of `old` to make `new`, at places that do not depend on data.

    Empty unless that is all that writes `new`, and nothing else reads `old`.
    """
    first, *others = [step for step in steps if any(buffer.root is new for buffer in step.writes)]
    readers = [step for step in steps if any(buffer.root is old for buffer in step.reads)]
    if readers != [first] or copied(first, facts) is None:
        return []
    kernels = [step for step in others if isinstance(step, Kernel) and not step.explicit]
    is_direct = all(store.is_direct for kernel in kernels for store in kernel.stores)
    return kernels if is_direct and len(kernels) == len(others) else []


def undo_for(writers: Mapping[Buffer, Sequence[Kernel]], overwrites: Mapping[Buffer, Buffer]) -> Undo:
    """For each new value that is written over its old one, given its `partial_writers`."""
    saves = []
    restores = []
    for new, kernels in writers.items():
        for kernel in kernels if new in overwrites else ():
            for store in kernel.stores:
                written = store.access.buffer
                if written.root is not new:
                    continue
                alias = Buffer(written.dtype, written.shape, strides=written.strides)
                alias.parent = overwrites[new]
                place = Access(alias, store.access.position)
                kept = Buffer(written.dtype, kernel.extents).view().access
                saves.append(_copy(kernel, place, kept))
                restores.append(_copy(kernel, kept, place))
    return Undo(saves, restores)


def _copy(like: Kernel, source: Access, target: Access) -> Kernel:
    value = Touch(opcodes.LOAD, source, (None, None))
    return Kernel(like.extents, [Touch(opcodes.STORE, target, (None, None, value))], like.nodes)
