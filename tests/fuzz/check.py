"""Compile a random program and compare it with NumPy. Run as a script, it checks a range of seeds:

python -m tests.fuzz.check FIRST COUNT
"""

import random
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.gpu import rows as gpu_rows
from symgraph.device.gpu import schedule as gpu_schedule
from symgraph.device.gpu import sequence as gpu_sequence
from symgraph.dtype import widened
from tests.fuzz.programs import Program
from tests.fuzz.values import CONTINUOUS


def choose_mode(rng, safe):
    """Mostly the default; otherwise with rewrites, fusion or buffer donation off, or the reference linker."""
    default = sg.Mode("cvm", "fast_run")
    others = [
        default.excluding("fusion"),
        default.excluding("inplace"),
        sg.Mode("cvm", None),
        sg.Mode("py", "fast_run"),
    ]
    mode = rng.choice([default] * 6 + others)
    return mode.excluding("unsafe") if safe else mode


def choose_thresholds(rng):
    """Half the time, a GPU treats these small arrays as large: packed loads, tiles, held rows and joined launches."""
    patches = ExitStack()
    if rng.random() < 0.5:
        for module, name in (gpu_schedule, "LARGE"), (gpu_rows, "LARGE"), (gpu_sequence, "WORTHWHILE"):
            patches.enter_context(patch.object(module, name, 1))
    return patches


def agree(got, value):
    got, want = np.asarray(got), value.array
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype in CONTINUOUS:
        np.testing.assert_allclose(widened(got), widened(want), rtol=0, atol=2 * value.error)
    else:
        np.testing.assert_array_equal(got, want)


def check(rng):
    program = Program(rng)
    results = [program.values[-1], *rng.sample(program.values, min(rng.randint(0, 2), len(program.values)))]
    shared = [v for v in program.inputs if v.is_shared and not v.original]
    passed = [v for v in program.inputs if not v.is_shared]
    updates = {}
    for old in shared:
        kind = T.as_tensor_variable(old.variable).type
        if fitting := [v for v in program.values if T.as_tensor_variable(v.variable).type == kind]:
            updates[old] = rng.choice(fitting[-2:])
    results = results[1:] if updates and rng.random() < 0.5 else results
    outputs = [v.variable for v in results]

    wrt = [v for v in program.inputs if program.smooth and v.array.dtype == "float64"]
    weights = program.data.uniform(-1, 1, program.values[-1].array.shape)
    cost = (program.values[-1].variable * weights).sum()
    outputs += sg.grad(cost, [v.variable for v in wrt], disconnected_inputs="ignore")

    # An update may name any of the variables that have the container.
    names = {old: rng.choice([v for v in program.inputs if old in (v, v.original)]) for old in updates}
    pairs = [(names[old].variable, new.variable) for old, new in updates.items()]
    keeps_checks = bool(program.positions) and rng.random() < 0.5
    mode = choose_mode(rng, safe=program.special or keeps_checks)
    f = sg.function([v.variable for v in passed], outputs, mode, pairs, on_unused_input="ignore")
    before = [v.array.copy() for v in program.inputs]
    patches = choose_thresholds(rng)
    try:
        for _ in range(2):  # the second call takes the cached path, over the first one's leftovers
            got = f(*(v.array for v in passed))
            for one, value in zip(got, results, strict=False):
                agree(one, value)
            for old in shared:
                agree(old.variable.get_value(), updates.get(old, old))
                old.variable.set_value(old.array)
            for value, copy in zip(program.inputs, before, strict=True):
                np.testing.assert_array_equal(value.array, copy, "an input was overwritten")
        for value, slope in zip(wrt, got[len(results) :], strict=True):
            check_slope(program, value, slope, weights)
        if keeps_checks:
            check_bad_index(program, f, passed, [*results, *updates.values()])
    except Exception as error:
        shapes = [(v.array.dtype.name, v.array.shape, v.array.strides) for v in program.inputs]
        graph = sg.printing.debugprint([*outputs, *(new for _, new in pairs)], print_type=True, file="str")
        error.add_note(f"{f.maker.mode}, {len(pairs)} updates, inputs {shapes}\n{graph}")
        raise
    finally:
        patches.close()


def check_slope(program, value, slope, weights):
    """Against a central difference along a random direction."""
    direction, last = program.data.uniform(-1, 1, value.array.shape), program.values[-1]
    with np.errstate(all="ignore"):
        above, below = (last.replay({value: value.array + step * direction}) for step in (1e-6, -1e-6))
    changes = weights * (above - below) / 2e-6
    assert slope.shape == value.array.shape
    tolerance = 1e-5 * np.abs(changes).sum() + 1e-7 * (1 + weights.size)
    np.testing.assert_allclose(np.sum(slope * direction), changes.sum(), rtol=0, atol=tolerance, equal_nan=False)


def check_bad_index(program, f, passed, results):
    """With one index far out of range, the call fails if NumPy does, and changes no shared variable."""
    candidates = [v for v in program.positions if v in passed and v.array.size]
    if not candidates:
        return
    spoilt = program.rng.choice(candidates)
    array = spoilt.array.copy()
    array.flat[program.rng.randrange(array.size)] = np.iinfo(array.dtype).max
    try:
        with np.errstate(all="ignore"):
            for value in results:
                value.replay({spoilt: array})
    except IndexError:
        with np.testing.assert_raises(IndexError):
            f(*(array if v is spoilt else v.array for v in passed))
        for value in program.inputs:
            if value.is_shared:
                agree(value.variable.get_value(), value)


def main(first, count):
    failed = 0
    for seed in range(first, first + count):
        try:
            check(random.Random(seed))
        except Exception as error:
            failed += 1
            print(
                f"seed {seed}: {type(error).__name__}: {error}", *getattr(error, "__notes__", ()), sep="\n", flush=True
            )
        if (seed + 1 - first) % 1000 == 0 or seed + 1 == first + count:
            print(f"{seed + 1 - first} programs on {sg.config.device}, {failed} disagreements", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
