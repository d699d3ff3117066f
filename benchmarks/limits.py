"""What the machine can do at best: its copy and read bandwidths and its GEMM rate."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import seconds_per_call, seconds_when_queued

_NAMES = {"bytes": "copy", "reads": "read", "flops": "GEMM"}


def measure(device):
    """Per second: the bytes that a large copy moves, those that a reduction reads, and a product's operations."""
    size, n = 2**26, 2048
    if device == "cpu":  # NumPy's own, on every core
        source, target, a = np.ones(size, "float32"), np.ones(size, "float32"), np.ones((n, n), "float32")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        parts = np.array_split(target, cores), np.array_split(source, cores)
        with ThreadPoolExecutor(cores) as pool:
            copy = seconds_per_call(lambda: list(pool.map(np.copyto, *parts)))
            read = seconds_per_call(lambda: list(pool.map(np.max, parts[1])))
        read = min(read, *map(seconds_per_call, _readers(source.reshape(-1, n), a[0])))
        product = seconds_per_call(lambda: a @ a)
    else:
        copy, product = _on_gpu(device, size, n)
        read = copy / 2
    return {"bytes": 8 * size / copy, "reads": 4 * size / read, "flops": 2 * n**3 / product}


def _readers(matrix, vector):
    """Ways to read all of a matrix. NumPy's alone fall short of what decoding reaches, so would be no limit."""
    import symgraph as sg

    stored = sg.shared(matrix, borrow=True)
    sums = [sg.function([], stored.sum(axis)) for axis in (None, 0, 1)]
    sums += [sg.function([], product) for product in (stored @ vector, vector @ stored.reshape((len(vector), -1)))]
    return [lambda: matrix @ vector, lambda: vector @ matrix.reshape(len(vector), -1), *sums]


def _on_gpu(device, size, n):
    """With PyTorch, whose copy is the driver's own, if it can use the device; else with symgraph."""
    try:
        import torch

        source, a = (torch.rand(shape, device=device.replace("cuda", "cuda:")) for shape in ((size,), (n, n)))
        copy, wait = source.clone, lambda result: torch.cuda.synchronize(result.device)
    except (ImportError, AssertionError, RuntimeError):
        from symgraph.gpu import gpuarray

        with gpuarray.init(device):
            source, a = gpuarray.zeros(size, "float32"), gpuarray.zeros((n, n), "float32")
        copy, wait = source.copy, lambda result: result.sync()
    return seconds_when_queued(copy, wait), seconds_when_queued(lambda: a @ a, wait)


def describe(result, machine):
    """The share of its nearer limit that a result reaches. Arrays that fit in cache can pass 100% of a copy."""
    shares = {kind: result[kind] / result["run"] / machine[kind] for kind in _NAMES}
    kind = max(shares, key=shares.get)
    return f"{shares[kind]:.0%} of {_NAMES[kind]}"
