"""Time batched work beside JAX, and what checkpoints save: `python -m benchmarks.batching [--jax PYTHON]`.

Each library runs all the cases in a process of its own, and the results must agree. symgraph is told no sizes.
JAX is given arrays that are already its own, and the better mode for each Jacobian.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from benchmarks.ratios import KEEP_MEMORY
from benchmarks.timing import seconds_per_call

MATRICES = 10_000


class Case(NamedTuple):
    """`formula` takes a library's functions and then the inputs, and gives a list of arrays."""

    formula: Callable[..., list]
    inputs: Callable[[np.random.Generator], list[np.ndarray]]


def per_example_gradients(xp, first, bias, second, xs, ys):
    def loss(first, bias, second, x, y):
        return ((xp.tanh(x @ first + bias) @ second - y) ** 2).sum()

    return xp.vmap(xp.gradients(loss, 3), (None, None, None, 0, 0))(first, bias, second, xs, ys)


def mlp(examples: int, *widths: int) -> Case:
    inputs, hidden, outputs = widths
    shapes = [(inputs, hidden), (hidden,), (hidden, outputs), (examples, inputs), (examples, outputs)]
    return Case(per_example_gradients, lambda r: [r.normal(0, 0.2, shape).astype("float32") for shape in shapes])


def jacobian(rows: int, columns: int, hidden: int = 64) -> Case:
    def formula(xp, x, first, second):
        return [xp.jacobian(lambda v: xp.tanh(second @ xp.tanh(first @ v)), x, tall=rows > columns)]

    return Case(formula, lambda r: [r.normal(0, 0.1, s) for s in [(columns,), (hidden, columns), (rows, hidden)]])


def stack(formula: Callable[..., list], size: int) -> Case:
    def inputs(r):
        root = r.normal(size=(MATRICES, size, size))
        return [root @ root.mT + size * np.eye(size), r.normal(size=(MATRICES, size, 1))]

    return Case(formula, inputs)


def solve(xp, a, b):
    return [xp.linalg.solve(a, b)]


def cholesky(xp, a, b):
    [slope] = xp.gradients(lambda a: (xp.linalg.cholesky(a) * b).sum(), 1)(a)
    return [xp.linalg.cholesky(a), slope + slope.mT]  # the libraries share a gradient between the triangles differently


def eigh(xp, a, b):
    values, vectors = xp.linalg.eigh(a)
    return [values, abs(vectors)]


CASES = {
    "per_example_small": mlp(256, 32, 64, 10),
    "per_example_large": mlp(128, 784, 256, 10),
    "jacobian_2000x4": jacobian(2000, 4),
    "jacobian_4x2000": jacobian(4, 2000),
    **{f"{f.__name__}_{size}": stack(f, size) for f in (solve, cholesky, eigh) for size in (3, 4, 6, 8, 12, 16)},
}


def in_symgraph(case: Case, values: list[np.ndarray]) -> Callable[[], list]:
    import symgraph as sg
    import symgraph.tensor as T

    xp = SimpleNamespace(
        tanh=T.tanh,
        linalg=T.linalg,
        vmap=sg.vmap,
        gradients=lambda f, count: lambda *xs: sg.grad(f(*xs), list(xs[:count])),
        jacobian=lambda f, x, tall: sg.gradient.jacobian(f(x), x),
    )
    inputs = [T.tensor(value.dtype.name, [False] * value.ndim) for value in values]
    if case.formula is cholesky:
        inputs[1] = T.tensor("float64", [False, False, True])
    compiled = sg.function(inputs, case.formula(xp, *inputs), on_unused_input="ignore")
    return lambda: compiled(*values)


def in_jax(case: Case, values: list[np.ndarray]) -> Callable[[], list]:
    import jax

    jax.config.update("jax_enable_x64", True)
    xp = SimpleNamespace(
        tanh=jax.numpy.tanh,
        linalg=jax.numpy.linalg,
        vmap=jax.vmap,
        gradients=lambda f, count: jax.grad(f, range(count)),
        jacobian=lambda f, x, tall: (jax.jacfwd if tall else jax.jacrev)(f)(x),
    )
    compiled = jax.jit(lambda *arrays: case.formula(xp, *arrays))
    resident = jax.device_put(values)
    return lambda: [x.block_until_ready() for x in compiled(*resident)]


LIBRARIES = {"symgraph": in_symgraph, "jax": in_jax}


def measure(library: str, name: str, budget: float) -> dict:
    call = LIBRARIES[library](CASES[name], CASES[name].inputs(np.random.default_rng(0)))
    results = [np.asarray(x, "float64").ravel() for x in call()]
    probes = [[np.linalg.norm(x), x @ np.random.default_rng(1).normal(size=x.size)] for x in results]
    return {"run": seconds_per_call(call, budget), "probes": probes}


def deep_network(every: int | None, layers: int = 48, rows: int = 4096, width: int = 128) -> tuple[float, float]:
    """The seconds of a training step, and the MiB that it adds at its peak, with a checkpoint `every` few layers."""
    import symgraph as sg
    import symgraph.tensor as T

    r = np.random.default_rng(0)
    weights = [sg.shared(r.normal(0, width**-0.5, (width, width)).astype("float32")) for _ in range(layers)]

    def block(h, part):
        for w in part:
            h = T.tanh(h @ w)
        return h

    h = x = T.fmatrix()
    for first in range(0, layers, every or layers):
        h = sg.checkpoint(block)(h, weights[first : first + every]) if every else block(h, weights)
    cost = (h**2).mean()
    step = sg.function([x], [cost, *sg.grad(cost, weights)])
    data = r.normal(size=(rows, width)).astype("float32")
    step(data[: rows // 16])  # so that compiling is not counted as memory
    tracemalloc.start()
    step(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds_per_call(lambda: step(data)), peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jax", default=sys.executable, metavar="PYTHON", help="the interpreter that has JAX")
    parser.add_argument("--only", default=",".join([*CASES, "checkpoint"]), help="names, comma-separated")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of timing per measurement")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in options.only.split(",") if name != "checkpoint"]
    if options.child:
        print(json.dumps([measure(options.child, name, options.budget) for name in names]))
        return

    def child(python: str, library: str) -> list[dict]:
        command = [python, "-m", "benchmarks.batching", "--child", library, *sys.argv[1:]]
        return json.loads(subprocess.check_output(command, env=os.environ | KEEP_MEMORY))

    for name, ours, peer in zip(names, child(sys.executable, "symgraph"), child(options.jax, "jax"), strict=True):
        for got, want in zip(ours["probes"], peer["probes"], strict=True):
            if not np.allclose(got, want, rtol=0, atol=1e-4 * want[0]):
                sys.exit(f"{name}: the results differ")
        ratio = ours["run"] / peer["run"]
        print(f"{name:20} {ours['run'] * 1e3:9.3f} ms, JAX {peer['run'] * 1e3:9.3f} ms: {ratio:.2f}")
    if "checkpoint" in options.only:
        (plain_time, plain_peak), (time, peak) = deep_network(None), deep_network(8)
        print(f"48 layers: {plain_time * 1e3:.0f} ms, {plain_peak:.0f} MiB")
        print(f"with a checkpoint every 8: {time / plain_time:.2f} of the time, {peak / plain_peak:.2f} of the memory")


if __name__ == "__main__":
    main()
