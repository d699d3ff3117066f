"""Time Xenova/all-MiniLM-L6-v2 as `symgraph.onnx.load` gives it, beside ONNX Runtime on the same file.

    python -m benchmarks.loaded_onnx [--threads N] [--cpu-time] [--model FILE]

Each library has a process of its own, since both keep threads spinning. It fails if symgraph is the slower anywhere.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

WORKLOADS = {"1 x 16": [(1, 16)], "1 x 128": [(1, 128)], "8 x 128": [(8, 128)], "1 x 512": [(1, 512)]}
WORKLOADS["32 lengths"] = [(1, length) for length in range(4, 36)]
WARM_UP = 0.3  # seconds, as is the next
BUDGET = 1.0
ROUNDS = 5  # the libraries take turns, so that a busy spell on the machine spoils neither


def sentences(count, length):
    """Token ids, the mask and the token types. All but the first sentence may be shorter."""
    rng = np.random.default_rng(length)
    own = np.append(length, rng.integers(length // 2, length + 1, count - 1))
    ids = rng.integers(30522, size=(count, length))
    return ids, np.int64(np.arange(length) < own[:, None]), np.zeros_like(ids)


def in_symgraph(path, threads):
    import symgraph as sg

    if threads:
        sg.config.threads = threads
    model = sg.onnx.load(path)
    return sg.function(list(model.inputs.values()), model.outputs["last_hidden_state"])


def in_onnxruntime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [x.name for x in session.get_inputs()]
    return lambda *batch: session.run(None, dict(zip(names, batch, strict=True)))[0]


def quickest(run, batches, clock, budget):
    times = []
    while len(times) < 3 or sum(times) < budget:
        start = clock()
        for batch in batches:
            run(*batch)
        times.append(clock() - start)
    return min(times)


def measure(library, path, threads, clock):
    """For each workload, its seconds and its last result."""
    run = library(path, threads)
    found = {}
    for name, shapes in WORKLOADS.items():
        batches = [sentences(*shape) for shape in shapes]
        quickest(run, batches, clock, WARM_UP)
        found[name] = quickest(run, batches, clock, BUDGET), run(*batches[-1])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=0, help="by default, each library's own choice")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--model", help="the file, if it is not to be downloaded")
    options = parser.parse_args()
    if options.model is None:
        from huggingface_hub import hf_hub_download

        options.model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool has nothing to do
    clock = time.process_time if options.cpu_time else time.perf_counter
    rounds = {in_symgraph: [], in_onnxruntime: []}
    for library in [*rounds] * ROUNDS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rounds[library].append(pool.submit(measure, library, options.model, options.threads, clock).result())

    print("| Sentences x tokens | symgraph (ms) | ONNX Runtime (ms) | Ratio |\n|---|---|---|---|")
    is_slower = False
    for name in WORKLOADS:
        np.testing.assert_allclose(*[found[0][name][1] for found in rounds.values()], atol=1e-4)
        ours, theirs = [min(each[name][0] for each in found) for found in rounds.values()]
        print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ours / theirs:.2f} |")
        is_slower |= ours > theirs
    return int(is_slower)


if __name__ == "__main__":
    sys.exit(main())
