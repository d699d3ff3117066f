"""The speed-up of two single-threaded MPI ranks over one, on the same batch of a compute-heavy network."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

BATCH, WIDTHS, STEPS, TARGET = 4096, (512, 512, 512, 512, 10), 20, 1.6


def one_rank():
    import symgraph as sg
    import symgraph.tensor as T
    from symgraph import distributed

    rng = np.random.default_rng(0)
    weights = [sg.shared(rng.normal(0, 0.05, shape).astype("float32")) for shape in itertools.pairwise(WIDTHS)]
    images = distributed.local_rows(rng.normal(size=(BATCH, WIDTHS[0])).astype("float32"))
    labels = distributed.local_rows(rng.integers(WIDTHS[-1], size=BATCH))
    hidden = sg.shared(images)
    for w in weights[:-1]:
        hidden = T.tanh(hidden @ w)
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(hidden @ weights[-1]), sg.shared(labels)).mean()
    gradients = distributed.data_parallel(cost, weights)
    step = sg.function([], updates=[(w, w - np.float32(0.01) * g) for w, g in zip(weights, gradients, strict=True)])
    seconds = []
    for _ in range(3 + STEPS):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    if distributed.rank() == 0:
        print(statistics.median(seconds[3:]))


def main():
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not mpiexec:
        sys.exit('This benchmark needs MPI: pip install ".[mpi]" mpich')
    environment = os.environ | {"SYMGRAPH_FLAGS": "threads=1,device=cpu", "OPENBLAS_NUM_THREADS": "1"}
    seconds = []
    for ranks in ("1", "2"):
        command = [mpiexec, "-n", ranks, sys.executable, "-m", "benchmarks.ranks", "--rank"]
        seconds.append(float(subprocess.check_output(command, env=environment)))
        print(f"{ranks} ranks: {1000 * seconds[-1]:.1f} ms a step")
    print(f"Speed-up: {seconds[0] / seconds[1]:.2f} (target {TARGET})")


if __name__ == "__main__":
    one_rank() if "--rank" in sys.argv else main()
