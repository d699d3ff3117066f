"""Every row under `vmap`, with its first gradients, against a Python loop over the examples."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.walk import substitute
from symgraph.testing import Trial
from tests.contract.table import FAMILIES, ROWS, case

EXAMPLES = 3
TOGETHER = 8  # rows in one function
# A collective runs once for each rank, so no loop can hold it.
MAPPABLE = {name: row for name, row in ROWS.items() if not name.startswith("distributed-")}
# Examples cannot choose between branches of different shapes, so that row's condition is always shared.
SHARED = {"ifelse": {0}}
BATCHES = {
    f"{family}-{start}": rows[start : start + TOGETHER]
    for family, rows in FAMILIES.items()
    if family != "distributed"
    for start in range(0, len(rows), TOGETHER)
}


def varied(array, example, reorder):
    """Floats are scaled, which keeps a matrix symmetric or definite. With `reorder`, other arrays are rotated."""
    if array.dtype.kind in "biu":
        return np.roll(array, example) if reorder and array.ndim else array
    return np.asarray(array * (1 - example / 32), array.dtype)


class Mapped:
    """A case whose arguments at `positions` are mapped, with what the loop gives."""

    def __init__(self, built, positions):
        self.built = built
        sample = built.trial(built.sample).arrays
        for reorder in (True, False):
            examples = [
                [varied(x, k, reorder) if at in positions else x for at, x in enumerate(sample)]
                for k in range(EXAMPLES)
            ]
            try:
                wanted = [np.stack(parts) for parts in zip(*[built.plain(*x) for x in examples], strict=True)]
                break
            except (AssertionError, IndexError, ValueError):  # rotated indices may be invalid, or change a shape
                if not reorder:
                    raise
        columns = enumerate(zip(*examples, strict=True))
        self.trial = Trial([np.stack(xs) if at in positions else xs[0] for at, xs in columns], wanted)
        self.arguments = [
            T.tensor(x.dtype, (False, *x.broadcastable)) if at in positions else x.type()
            for at, x in enumerate(built.arguments)
        ]
        in_axes = [0 if at in positions else None for at in range(len(sample))]
        self.results = sg.vmap(self.one_example, in_axes)(*self.arguments)

    def one_example(self, *arguments):
        return substitute(self.built.results, dict(zip(self.built.arguments, arguments, strict=True)))


def mappable(built):
    return tuple(at for at in range(len(built.arguments)) if at not in SHARED.get(built.name, ()))


def check(cases, mode):
    arguments = [x for one in cases for x in one.arguments]
    results = [x for one in cases for x in one.results]
    compiled = sg.function(arguments, results, mode, no_default_updates=True, on_unused_input="ignore")
    got = compiled(*[x for one in cases for x in one.trial.arrays])
    for one in cases:
        one.built.compare(got, one.trial, "under vmap")
        del got[: len(one.results)]


@pytest.mark.parametrize("name", MAPPABLE)
def test_each_argument_alone_and_all_together(name):
    built = case(ROWS[name], 1)
    choices = {(at,) for at in mappable(built)} | {mappable(built)}
    check([Mapped(built, positions) for positions in sorted(choices) if positions], sg.Mode("py", None))


@pytest.mark.parametrize("batch", BATCHES)
def test_kernels(batch):
    cases = [case(row, 1) for row in BATCHES[batch]]
    check([Mapped(built, mappable(built)) for built in cases if built.arguments], None)
