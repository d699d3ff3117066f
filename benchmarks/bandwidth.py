"""Memory-bound kernels on a GPU, as a share of its copy bandwidth: `python -m benchmarks.bandwidth cuda0`

Each input is counted as read once and each result as written once. The arrays are far larger than any cache.
"""

import sys

import numpy as np
from scipy.special import softmax

import symgraph as sg
import symgraph.tensor as T
from benchmarks import limits
from benchmarks.timing import seconds_when_queued
from symgraph.gpu import GpuArrayType, gpuarray


def normalise(xp, x):
    centred = x - x.mean(1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(1, keepdims=True))


def soften(xp, x):
    return softmax(x, 1) if xp is np else T.nnet.softmax(x)


# A name, the length of a row, and a formula of one or two matrices.
KERNELS = [
    ("2x + y", 8192, lambda xp, x, y: 2 * x + y),
    ("tanh(x) exp(-y y)", 8192, lambda xp, x, y: xp.tanh(x) * xp.exp(-y * y)),
    ("add a row", 8192, lambda xp, x: x + x[0]),
    ("x + y.T", 8192, lambda xp, x, y: x + y.T),
    ("difference of neighbours", 8192, lambda xp, x: x[:, 1:] - x[:, :-1]),
    ("sum", 8192, lambda xp, x: x.sum()),
    ("sum of rows", 8192, lambda xp, x: x.sum(1)),
    ("sum of rows of 64", 64, lambda xp, x: x.sum(1)),
    ("sum of columns", 8192, lambda xp, x: x.sum(0)),
    ("maximum of rows of 1,024", 1024, lambda xp, x: x.max(1)),
    ("softmax, rows of 128", 128, soften),
    ("softmax, rows of 1,024", 1024, soften),
    ("softmax, rows of 8,192", 8192, soften),
    ("layer norm, rows of 1,024", 1024, normalise),
]


def main(device="cuda0", size=2**26):
    sg.config.device = device
    copy = limits.measure(device)["bytes"]
    print(f"{sg.gpu.get_context(None).devname}: copy {copy / 1e9:.0f} GB/s\n\n| Kernel | µs | Share of copy |")
    print("|---|---|---|")
    flat = np.random.default_rng(0).random((2, size), "float32")
    resident = [gpuarray.array(part) for part in flat]
    for name, length, formula in KERNELS:
        count = formula.__code__.co_argcount - 1
        inputs = [GpuArrayType("float32", [False, False])() for _ in range(count)]
        f = sg.function(inputs, formula(T, *inputs).transfer(None))
        arrays = [array.reshape((-1, length)) for array in resident[:count]]
        seconds = seconds_when_queued(lambda f=f, arrays=arrays: f(*arrays), lambda result: result.sync())
        result = np.asarray(f(*arrays))
        assert np.allclose(result, formula(np, *flat[:count].reshape(count, -1, length)), 1e-3, 1e-5), name
        print(f"| {name} | {seconds * 1e6:.0f} | {(4 * size * count + result.nbytes) / seconds / copy:.0%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
