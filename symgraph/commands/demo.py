"""Train a small network on handwritten digits."""

from __future__ import annotations

import argparse
import statistics
import sys
import time

import numpy as np

from symgraph import tensor as T
from symgraph.compile import Function, function, shared
from symgraph.config import config
from symgraph.printing import report
from symgraph.printing.listing import overview

PIXELS = 64
HIDDEN = 64
DIGITS = 10
TRAINING = 1400  # images; the rest are for testing
BATCH = 50
RATE = 0.25
PROFILED = 5  # steps
REPORT = "symgraph-demo.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cudaN or openclP:D (default: the flag `device`)")
    parser.add_argument("--epochs", type=int, default=30, help="passes over the training images (default: 30)")
    parser.add_argument("--report", default=REPORT, help=f"where to write the HTML report (default: {REPORT})")


def build(
    images: np.ndarray, labels: np.ndarray, rng: np.random.Generator, profile: bool = False
) -> tuple[Function, Function]:
    """A function that takes one step on a numbered batch, and one that classifies images."""
    w1 = shared(rng.normal(0, 0.1, (PIXELS, HIDDEN)).astype("float32"), "w1")
    b1 = shared(np.zeros(HIDDEN, "float32"), "b1")
    w2 = shared(rng.normal(0, 0.1, (HIDDEN, DIGITS)).astype("float32"), "w2")
    b2 = shared(np.zeros(DIGITS, "float32"), "b2")
    weights = [w1, b1, w2, b2]
    x = T.fmatrix("x")
    y = T.ivector("y")
    batch = T.lscalar("batch")
    p = T.nnet.softmax(T.tanh(x @ w1 + b1) @ w2 + b2)
    cost = -T.log(p)[T.arange(y.shape[0]), y].mean()
    rows = slice(batch * BATCH, (batch + 1) * BATCH)
    updates = [(w, w - RATE * g) for w, g in zip(weights, T.grad(cost, weights), strict=True)]
    givens = [(x, shared(images, "images")[rows]), (y, shared(labels, "labels")[rows])]
    train = function([batch], cost, updates=updates, givens=givens, name="Training step", profile=profile)
    predict = function([x], p.argmax(axis=1))
    return train, predict


def main(options: argparse.Namespace) -> int:
    try:
        from sklearn.datasets import load_digits
        from tqdm import trange
    except ImportError as error:
        print(f'symgraph: the demo needs {error.name}: install symgraph with the extra "demo".', file=sys.stderr)
        return 1
    config.device = options.device or config.device
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    order = rng.permutation(len(labels))
    images = (images[order] / 16).astype("float32")
    labels = labels[order].astype("int32")
    train, predict = build(images[:TRAINING], labels[:TRAINING], rng)

    steps = TRAINING // BATCH
    seconds = []  # for a step, in each epoch
    bar = trange(max(options.epochs, 1), desc=f"Training on {config.device}", unit="epoch")
    for _ in bar:
        began = time.perf_counter()
        costs = [train(batch) for batch in range(steps)]
        seconds.append((time.perf_counter() - began) / steps)
        bar.set_postfix(cost=f"{np.mean(costs):.3f}", refresh=False)
    print(
        f"A training step has {len(train.maker.fgraph.apply_nodes)} nodes, and runs as these steps (+ joins fused ops):"
    )
    print(overview(train))
    print(f"Time per step: {1e6 * statistics.median(seconds):.0f} microseconds")
    accuracy = np.mean(predict(images[TRAINING:]) == labels[TRAINING:])
    print(f"Test accuracy: {accuracy:.1%}")

    profiled, _ = build(images[:TRAINING], labels[:TRAINING], rng, profile=True)  # the clock would have slowed `train`
    for batch in range(PROFILED):
        profiled(batch)
    try:
        report(profiled, options.report)
    except OSError as error:
        print(f"symgraph: cannot write the report to {options.report}: {error.strerror}.", file=sys.stderr)
        return 1
    print(f"Open {options.report} in a browser to explore the graph and its times.")
    return 0
