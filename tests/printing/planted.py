"""Profiles whose clocks are made up, and the models that they are tried on."""

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile import limits
from symgraph.compile.marking import Marked
from symgraph.tensor.signal.pool import pool_2d

GEMM = 1e9  # operations in a second
MEMORY = 1e8  # bytes in a second


def fake_clocks(monkeypatch, milliseconds):
    """A step takes what `milliseconds` gives for the first of its keys that is in an op's name, and otherwise 0."""
    times = Marked.times

    def planted(marked, real):
        marks = [0.0] * len(real)
        levels = [marked.spans]
        for spans in levels:
            now = 0.0
            for span in spans:
                names = str(span.nodes[0].op) if span.inner else " ".join(str(node.op) for node in span.nodes)
                marks[span.first] = now
                now += 1e-3 * next((time for key, time in milliseconds.items() if key in names), 0)
                marks[span.last] = now
                levels += [span.inner] if span.inner else []
        return times(marked, marks)

    monkeypatch.setattr(Marked, "times", planted)
    monkeypatch.setattr(limits, "gemm_limit", lambda device, dtype: GEMM)
    monkeypatch.setattr(limits, "memory_limit", lambda device: MEMORY)


def line_number(variable):
    return variable.owner.line.number


def convnet(calls=3):
    """A function that has been called, and its three layers."""
    x = T.ftensor4("x")
    maps = T.nnet.conv2d(x, sg.shared(np.ones((16, 1, 3, 3), "float32"), "w"))
    active = T.nnet.gelu(maps)
    pooled = pool_2d(active, (2, 2), ignore_border=True)
    f = sg.function([x], T.nnet.softmax(pooled.flatten(2)), profile=True)
    for _ in range(calls):
        f(np.ones((64, 1, 28, 28), "float32"))
    return f, maps, active, pooled


def rnn(**options):
    """A training step, and the two products of its loop."""
    xs = T.ftensor3("xs")
    u, w = (sg.shared(np.ones((32, 32), "float32") / 32, name) for name in "uw")
    products = []

    def step(x, h):
        driven = T.dot(x, u)
        recurrent = T.dot(h, w)
        products.extend([driven, recurrent])
        driven.name, recurrent.name = "driven", "recurrent"
        return T.tanh(driven + recurrent)

    hs, _ = sg.scan(step, xs, T.zeros_like(xs[0]), name="rnn")
    cost = hs[-1].sum()
    updates = sg.optim.sgd(cost, [u, w], 0.1)
    return sg.function([xs], cost, updates=updates, **options), *products


@sg.as_op([T.fvector], [T.fvector])
def shuffled(x):
    return x[::-1]
