"""Time every row of the contract (tests/contract) on large inputs, beside the row's reference in NumPy or SciPy.

    python -m benchmarks.sweep
    python -m benchmarks.sweep --only linalg-,tensor-sum --shapes short,tiny --dtypes float32,float64

An op has a row or the tests fail, so a new one is timed here at once. growth.py makes the inputs:

    large   powers of two                      short   a long first axis, and the sample's short inner ones
    odd     odd sizes                          tiny    many of the sample's square matrices

Inputs grow until they have --elements or the reference is slow. Results must agree. A reference that loops in Python
is no fair peer, so only checks the result. Rows for which no scheme gives valid inputs are listed at the end.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from benchmarks import growth, ratios
from benchmarks.timing import quickest_call
from symgraph.dtype import as_dtype
from tests.contract.row import Row
from tests.contract.table import ROWS

FIRST_ELEMENTS = 2**8
GROWTH = 4  # from one try to the next. The results of an outer product grow by its square.
SLOW = 0.004  # seconds, beyond which a reference is given nothing larger
TOLERANCES = {8: 1e-6, 4: 5e-3, 2: 5e-2}  # by the bytes in the narrowest float; the references' own errors are in them

Arrays = Sequence[np.ndarray]


class Refused(Exception):
    """The row does not take these inputs."""


class Timing(NamedTuple):
    shapes: str
    ours: float
    reference: float | None  # None if it is no fair peer
    agrees: bool


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def attempt(who: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        raise Refused(f"{who} raises {type(error).__name__}: {error}".splitlines()[0][:110]) from error


def expected(row: Row, arrays: Arrays) -> list[np.ndarray]:
    results = attempt("the reference", lambda: row.reference(*[array.copy() for array in arrays]))
    return [np.asarray(result) for result in listed(results)]


def lines_run(row: Row, arrays: Arrays) -> int:
    """How many lines of Python the reference runs."""
    count = 0

    def trace(*_: object) -> Any:
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        expected(row, arrays)
    finally:
        sys.settrace(previous)
    return count


def largest_inputs(row: Row, make: Callable[[int], Arrays], most: int) -> tuple[Arrays, list[np.ndarray], bool]:
    """The inputs, the reference's results, and whether it is a fair peer."""
    elements = FIRST_ELEMENTS
    expected(row, make(elements))  # its first call may import modules
    fewest_lines = lines_run(row, make(elements))
    is_fair = lines_run(row, make(elements * GROWTH**2)) <= fewest_lines + 30
    while True:
        elements = min(most, elements * GROWTH)
        arrays = make(elements)
        start = time.thread_time()
        wanted = expected(row, arrays)
        is_slow = time.thread_time() - start > SLOW * (1 if is_fair else 4)
        if is_slow or elements >= most or 2 * max(result.size for result in wanted) > most:
            return arrays, wanted, is_fair


def as_peer(row: Row, arrays: Arrays) -> Callable[[], object]:
    """A call of the reference that does what a function must: keep its inputs, and give new arrays in C order."""
    own = [array.copy() for array in arrays]
    results = listed(row.reference(*own))
    overwrites = [not np.array_equal(before, after) for before, after in zip(arrays, own, strict=True)]
    kept = [array for array, overwritten in zip(own, overwrites, strict=True) if not overwritten]
    copies = [any(np.may_share_memory(result, array) for array in kept) or None for result in results]

    def call() -> object:
        inputs = [x.copy() if overwritten else x for x, overwritten in zip(arrays, overwrites, strict=True)]
        pairs = zip(listed(row.reference(*inputs)), copies, strict=True)
        return [np.array(result, order="C", copy=copy) for result, copy in pairs]

    return call


def agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    """By their norms, since among a million elements rounding may put one on the other side of a step."""
    if got.shape != want.shape:
        return False
    if got.dtype.kind in "biu" and np.mean(got != want) <= tolerance / 100:
        return True
    got = got.astype("complex128" if got.dtype.kind == "c" else "float64")
    want = want.astype("complex128" if want.dtype.kind == "c" else "float64")
    finite = np.isfinite(want) & np.isfinite(got)
    if np.mean(~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))) > tolerance:
        return False
    scale = np.abs(want[finite]).max(initial=1)
    error = np.linalg.norm((got[finite] - want[finite]) / scale)
    return bool(error <= tolerance * (np.linalg.norm(want[finite] / scale) + 1e-2))


def compile_row(row: Row, arrays: Arrays, mode: sg.Mode | None = None) -> Callable[..., Any]:
    inputs = [T.TensorType(array.dtype, [size == 1 for size in array.shape])() for array in arrays]
    outputs = attempt("building it", lambda: listed(row.build(*inputs)))
    return sg.function(inputs, outputs, mode, on_unused_input="ignore", no_default_updates=True)


def all_agree(row: Row, arrays: Arrays, results: Arrays, wanted: Arrays) -> bool:
    dtypes = [as_dtype(array.dtype) for array in (*arrays, *results)]
    narrowest = min([dtype.part.size for dtype in dtypes if dtype.is_continuous], default=8)
    tolerance = max(TOLERANCES[narrowest], row.rtol or 0)
    return all(agree(got, want, tolerance) for got, want in zip(results, wanted, strict=True) if want.size)


def on_reference_linker(row: Row, arrays: Arrays) -> list[np.ndarray]:
    return [np.asarray(result) for result in compile_row(row, arrays, sg.Mode("py", None))(*arrays)]


def suits_only_samples(row: Row, arrays: Arrays, results: Arrays) -> bool:
    """Whether the reference, though right for the samples, is to blame for differing from `results`."""
    samples = [np.array(value) for value in row.inputs]
    if not all_agree(row, samples, on_reference_linker(row, samples), expected(row, samples)):
        return False
    return all_agree(row, arrays, results, on_reference_linker(row, arrays))


def timing(row: Row, make: Callable[[int], Arrays], options: argparse.Namespace) -> Timing:
    arrays, wanted, is_fair = largest_inputs(row, make, options.elements)
    compiled = compile_row(row, arrays)
    results = [np.asarray(result) for result in attempt("symgraph", lambda: compiled(*arrays))]
    agrees = all_agree(row, arrays, results, wanted)
    if not agrees and suits_only_samples(row, arrays, results):
        raise Refused("on these inputs its reference differs from both linkers, which agree")
    shapes = " ".join("x".join(map(str, array.shape)) for array in arrays if array.ndim)
    ours = quickest_call(lambda: compiled(*arrays), options.budget)
    return Timing(shapes, ours, quickest_call(as_peer(row, arrays), options.budget) if is_fair else None, agrees)


def timings(row: Row, options: argparse.Namespace) -> Iterator[tuple[str, Timing | Refused]]:
    """For each scheme and dtype that suits the row, a label and what came of it."""
    samples = [np.array(value) for value in row.inputs]
    if not growth.can_grow(samples):
        yield "all", Refused("it has no array to grow")
        return
    has_doubles = any(sample.dtype == "float64" for sample in samples)
    for name in options.shapes.split(","):
        scheme = growth.SCHEMES[name]
        if not scheme.suits([sample.shape for sample in samples]):
            continue
        for dtype in options.dtypes.split(",") if options.dtypes and has_doubles else [scheme.dtype]:
            refusals = []
            label = f"{name}, {dtype if has_doubles else samples[0].dtype}"
            for way in scheme.ways:
                try:
                    yield (
                        label,
                        timing(row, lambda n, way=way, dtype=dtype: growth.grown(samples, way, n, dtype), options),
                    )
                    break
                except Refused as refusal:
                    refusals.append(refusal)
            else:
                yield label, refusals[0]


def sweep(rows: dict[str, Row], options: argparse.Namespace) -> bool:
    """Print the rows and a summary. Returns whether all results agreed."""
    found = {}
    differing = []
    unscaled = {}
    for name, row in rows.items():
        refusals = []
        is_timed = False
        for label, result in timings(row, options):
            title = f"{name} ({label})"
            if isinstance(result, Refused):
                refusals.append(result)
                print(f"{title:62} not timed: {result}", flush=True)
                continue
            is_timed = True
            if not result.agrees:
                differing.append(title)
                verdict = "DIFFERS"
            elif result.reference is None:
                verdict = "no peer"
            else:
                found[title] = result.ours / result.reference
                verdict = f"{found[title]:7.2f}"
            print(f"{title:62} {result.ours * 1e3:8.3f} ms {verdict}  {result.shapes}", flush=True)
        if not is_timed:
            unscaled[name] = refusals[0] if refusals else "none of these shapes suits it"

    print(f"\n{len(unscaled)} of {len(rows)} rows of the contract could not be scaled.")
    for name, reason in unscaled.items():
        print(f"  {name}: {reason}")
    print(ratios.summary(found, "their references", options.worst))
    for title in differing:
        print(f"RESULTS DIFFER: {title}")
    return not differing


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", help="parts of the names of rows, which are FAMILY-NAME, comma-separated")
    parser.add_argument("--shapes", default=",".join(growth.SCHEMES), help="schemes, comma-separated")
    parser.add_argument("--dtypes", help="what float64 samples become, comma-separated; by default one for each scheme")
    parser.add_argument("--elements", type=int, default=2**20, help="the most in one input")
    parser.add_argument("--budget", type=float, default=0.02, help="seconds of timing per measurement")
    parser.add_argument("--worst", type=int, default=20, help="how many of the worst ratios to list")
    options = parser.parse_args(arguments)
    rows = {name: row for name, row in ROWS.items() if ratios.chosen(name, options.only)}
    if not rows:
        parser.error(f"no row is named like {options.only}")
    if not set(options.shapes.split(",")) <= set(growth.SCHEMES):
        parser.error(f"the shapes are {', '.join(growth.SCHEMES)}; not {options.shapes}")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if not sweep(rows, options):
            sys.exit("some results differ from their references")


if __name__ == "__main__":
    # Both libraries share this process, so NumPy's idle BLAS threads must not spin on while symgraph is timed.
    settings = ratios.environment() | {"OPENBLAS_THREAD_TIMEOUT": "18"}
    if settings != dict(os.environ):  # they are read as a process starts
        os.execve(sys.executable, sys.orig_argv, settings)
    main()
