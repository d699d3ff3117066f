"""Loops and branches, against the same recurrences written in Python."""

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from tests.contract.row import Row
from tests.helpers import rand


def unrolled(step, rows, start):
    states = [start]
    for row in rows:
        states.append(step(row, states[-1]))
    return np.array(states)[1:]


def recurrence(name, make_step, inputs, **options):
    """A row for `make_step(library, *constants)`, which loops over the first input from the second."""
    return Row(
        name,
        lambda xs, start, *rest: sg.scan(make_step(T, *rest), xs, start)[0],
        lambda xs, start, *rest: unrolled(make_step(np, *rest), xs, start),
        inputs,
        special_values=False,
        **options,
    )


def fibonacci(xs, start):
    states = list(start)
    for far, near in zip(xs[:-2], xs[2:], strict=True):
        states.append(np.sin(states[-3]) * far + states[-1] * near)
    return np.array(states[3:])


def nested(xs, start):
    def step(row, state):
        return sg.foldl(lambda x, total: T.sin(total) + x * state, row, state)[0]

    return sg.scan(step, xs, start)[0]


def nested_reference(xs, start):
    return unrolled(lambda row, state: unrolled(lambda x, total: np.sin(total) + x * state, row, state)[-1], xs, start)


def stopping(xs, start):
    return sg.scan(lambda x, total: (total + x * x, sg.until(total + x * x > 2)), xs, start)[0]


def stopping_reference(xs, start):
    totals = start + np.cumsum(xs * xs)
    return totals[: np.argmax(totals > 2) + 1]


ROWS = [
    recurrence(
        "scan_rnn",
        lambda xp, w, u: lambda x, h: xp.tanh(xp.dot(x, w) + xp.dot(h, u)),
        [rand(3, 2, 3), rand(2, 2, seed=1), rand(3, 2, seed=2), rand(2, 2, seed=3)],
        empty=[rand(0, 2, 3), rand(2, 2), rand(3, 2), rand(2, 2)],
    ),
    recurrence(
        "scan_scalar", lambda xp, p: lambda x, v: p[0] * x * x + xp.sin(p[1] * v), [rand(5), rand(), rand(2, seed=1)]
    ),
    Row(
        "scan_taps",
        lambda xs, start: sg.scan(
            lambda far, near, old, new: T.sin(old) * far + new * near,
            dict(input=xs, taps=[-1, 1]),
            dict(initial=start, taps=[-3, -1]),
        )[0],
        fibonacci,
        [rand(7), rand(3, seed=1)],
        special_values=False,
    ),
    Row("scan_nested", nested, nested_reference, [rand(3, 2), rand(seed=1)], special_values=False),
    Row(
        "scan_until",
        stopping,
        stopping_reference,
        [np.array([0.5, 1.0, 1.5, 2.0]), np.array(0.1)],
        special_values=False,
    ),
    Row(
        "ifelse",
        lambda x, y: [ifelse(x[0] > 0, T.exp(x) * y, y[:2]), ifelse(x[0] < 0, T.log(-x), x * y)],
        lambda x, y: [np.exp(x) * y if x[0] > 0 else y[:2], np.log(-x) if x[0] < 0 else x * y],
        [rand(3) + 2, rand(3, seed=1)],
        special_values=False,
    ),
    Row(
        "ifelse_of_one_shape",
        lambda x, y: ifelse(x[0] > 0.98, T.log(x) * y, y - x),
        lambda x, y: np.log(x) * y if x[0] > 0.98 else y - x,
        [np.array([1.0, 2.0, 3.0]), rand(3)],
        special_values=False,
    ),
    Row(
        "checkpoint",
        sg.checkpoint(lambda x, w: T.tanh(x @ w)),
        lambda x, w: np.tanh(x @ w),
        [rand(2, 3), rand(3, 3, seed=1)],
        empty=[rand(0, 3), rand(3, 3)],
        special_values=False,
    ),
]
