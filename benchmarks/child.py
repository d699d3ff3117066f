"""One library on one workload, in a fresh process with empty caches.

The process compiles, reports, and waits for its turn to be timed. So several can compile at once, if there are cores.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.libraries import LIBRARIES, Compiler
from benchmarks.ratios import KEEP_MEMORY
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import Workload

Result = dict[str, Any]
WARM_UP = Workload(lambda xp, a: xp.sum(xp.sqrt(a @ a)), lambda _: [np.ones((3, 3))], 1)
CACHES = "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "SYMGRAPH_CACHE_DIR"
MARK = "result: "  # libraries print too


def suite(name: str) -> dict[str, Workload]:
    return importlib.import_module(f"benchmarks.{name}").WORKLOADS


def adapters(name: str) -> dict[str, Callable[[str], Compiler]]:
    """A suite may have its own."""
    return getattr(importlib.import_module(f"benchmarks.{name}"), "LIBRARIES", LIBRARIES)


def fingerprint(output: Any) -> list[float]:
    """The norm and a fixed random projection: sensitive to size, sign and order."""
    flat = np.asarray(output.cpu() if hasattr(output, "cpu") else output, dtype="float64").ravel()
    return [float(np.linalg.norm(flat)), float(flat @ np.random.default_rng(1).normal(size=flat.size))]


def main(library: str, suite_name: str, name: str, device: str) -> None:
    work = suite(suite_name)[name]
    values = work.inputs(np.random.default_rng(0))
    warm_up = getattr(importlib.import_module(f"benchmarks.{suite_name}"), "WARM_UP", WARM_UP)
    began = time.perf_counter()
    compile_workload = adapters(suite_name)[library](device)
    compile_workload(warm_up, warm_up.inputs(np.random.default_rng(0)))()
    started = time.perf_counter()
    call = compile_workload(work, values)
    outputs = call()
    first = time.perf_counter() - started
    fingerprints = [fingerprint(output) for output in outputs]  # a training step's later ones would differ
    size = sum(array.nbytes for array in [*values, *outputs])
    del outputs
    print(MARK + json.dumps({"start": started - began, "first": first}), flush=True)
    result = {
        "run": seconds_per_call(call, float(input())),
        "bytes": size,
        "reads": work.reads,
        "flops": work.flops,
        "tolerance": getattr(work, "tolerance", 1e-3),
        "outputs": fingerprints,
    }
    print(MARK + json.dumps(result), flush=True)


class Child:
    """Starts the process, and waits until it has compiled. `result` has an "error" if it failed."""

    def __init__(self, python: str, arguments: list[str], timeout: float) -> None:
        self.timeout, self.folder = timeout, tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        env = os.environ | KEEP_MEMORY | dict.fromkeys(CACHES, self.folder.name)
        env |= {"PYTENSOR_FLAGS": f"base_compiledir={self.folder.name}", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen([python, "-m", "benchmarks.child", *arguments], env=env, text=True, **pipes)
        self.result = self._listen()

    def _listen(self) -> Result:
        heard = [{"error": f"over {self.timeout} s"}]

        def read() -> None:
            last = "no output"
            for line in self.process.stdout:
                if line.startswith(MARK):
                    return heard.append(json.loads(line.removeprefix(MARK)))
                last = line.strip() or last
            return heard.append({"error": last[:100]})

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(self.timeout)
        result = heard[-1]
        if "error" in result:
            self.process.kill()
        return result

    def time(self, budget: float) -> Result:
        if "error" not in self.result:
            print(budget, file=self.process.stdin, flush=True)
            timed = self._listen()
            self.result = timed if "error" in timed else self.result | timed
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()
        return self.result


if __name__ == "__main__":
    main(*sys.argv[1:])
