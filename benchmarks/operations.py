"""Time single operations (cases.py) beside NumPy, eager PyTorch and jitted JAX, each library in a process of its own.

    python -m benchmarks.operations --only transpose,argmax
    python -m benchmarks.operations --libraries symgraph,numpy,torch=/path/to/other/python

Every library must give a new array in C order, and the results must agree. A peer that is not installed, or lacks an
operation, is left out of that row.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import ratios
from benchmarks.cases import CASES, Case
from benchmarks.child import Result, fingerprint
from benchmarks.timing import seconds_per_call

Call = Callable[[], Any]


def symgraph(case: Case, values: list[np.ndarray]) -> Call:
    import symgraph as sg
    import symgraph.tensor as T

    inputs = [T.TensorType(value.dtype, [False] * value.ndim)() for value in values]
    result = (case.symgraph or case.formula)(T, *inputs)
    if case.gradient:
        result = sg.grad((result * result).sum(), inputs[0])
    compiled = sg.function(inputs, result)
    return lambda: compiled(*values)


def numpy(case: Case, values: list[np.ndarray]) -> Call:
    if case.formula is None or case.gradient:
        raise NotImplementedError("NumPy has no such operation")
    return lambda: np.ascontiguousarray(case.formula(np, *values))


def torch(case: Case, values: list[np.ndarray]) -> Call:
    import torch as library

    formula = case.torch or case.formula
    tensors = [library.from_numpy(value) for value in values]
    if not case.gradient:
        return lambda: formula(library, *tensors).contiguous()
    tensors[0].requires_grad_()
    return lambda: library.autograd.grad(formula(library, *tensors).square().sum(), tensors[0])[0].contiguous()


def jax(case: Case, values: list[np.ndarray]) -> Call:
    import jax as library

    def value(*arrays: Any) -> Any:
        return case.jax(library, *arrays) if case.jax else case.formula(library.numpy, *arrays)

    library.config.update("jax_enable_x64", True)
    compiled = library.jit(library.grad(lambda *arrays: (value(*arrays) ** 2).sum()) if case.gradient else value)
    arrays = [library.device_put(value) for value in values]
    return lambda: compiled(*arrays).block_until_ready()


LIBRARIES = {library.__name__: library for library in (symgraph, numpy, torch, jax)}


def measure(library: str, name: str, budget: float) -> Result:
    """With no budget, it only computes the result."""
    case = CASES[name]
    try:
        call = LIBRARIES[library](case, case.inputs(np.random.default_rng(zlib.crc32(name.encode()))))
        result = np.asarray(call())
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}".splitlines()[0][:100]}
    parts = np.stack([result.real, result.imag]) if np.iscomplexobj(result) else result
    return {"output": fingerprint(parts), "run": seconds_per_call(call, budget) if budget else None}


def in_own_process(entry: str, options: argparse.Namespace) -> dict[str, Result]:
    library, _, python = entry.partition("=")
    command = [python or sys.executable, "-m", __spec__.name, "--child", library, "--budget", str(options.budget)]
    command += ["--only", options.only or ""]
    done = subprocess.run(command, env=ratios.environment(), stdout=subprocess.PIPE, check=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def fault(ours: Result, peers: dict[str, Result], tolerance: float) -> str | None:
    if "error" in ours:
        return ours["error"]
    for library, peer in peers.items():
        if not np.allclose(ours["output"], peer["output"], rtol=0, atol=tolerance * peer["output"][0]):
            return f"RESULTS DIFFER from those of {library}"
    return None


def report(table: dict[str, dict[str, Result]], names: list[str]) -> bool:
    """Print each row and the summary. Returns whether symgraph ran every row, and agreed."""
    found = {}
    faults = 0
    for name in names:
        ours = table["symgraph"][name]
        peers = {library: rows[name] for library, rows in table.items() if "output" in rows.get(name, {})}
        peers.pop("symgraph", None)
        times = {library: peer["run"] for library, peer in peers.items() if peer["run"]}
        if text := fault(ours, peers, CASES[name].tolerance):
            faults += 1
        elif not ours["run"]:
            text = "agrees" if peers else "runs"
        elif not times:
            text = f"{ours['run'] * 1e3:9.3f} ms, with no peer"
        else:
            best = min(times, key=times.get)
            found[name] = ours["run"] / times[best]
            text = f"{ours['run'] * 1e3:9.3f} ms {found[name]:7.2f} of {best}"
        print(f"{name:32} {text}")
    print(ratios.summary(found, "the best peer"))
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--libraries", default=",".join(LIBRARIES), help="NAME or NAME=PYTHON, comma-separated")
    parser.add_argument("--only", help="parts of the names of cases, comma-separated")
    parser.add_argument("--budget", type=float, default=0.15, help="seconds of timing per row; 0 only checks results")
    parser.add_argument("--json", type=Path, help="keeps the figures; those of libraries that are not run are reused")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in CASES if ratios.chosen(name, options.only)]
    if not names:
        parser.error(f"no case is named like {options.only}")
    if options.child:
        print(json.dumps({name: measure(options.child, name, options.budget) for name in names}))
        return

    table = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    for entry in options.libraries.split(","):
        library, _, _ = entry.partition("=")
        if library not in LIBRARIES:
            parser.error(f"the libraries are {', '.join(LIBRARIES)}; not {library}")
        rows = in_own_process(entry, options)
        if library != "symgraph" and all("error" in row for row in rows.values()):
            print(f"{library} is left out: {rows[names[0]]['error']}")
        table.setdefault(library, {}).update(rows)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    if not report(table, [name for name in names if name in table.get("symgraph", {})]):
        sys.exit("symgraph failed on some rows, or its results differ")


if __name__ == "__main__":
    main()
