"""How a loop's cost grows with its steps: `python -m benchmarks.loops`."""

import tracemalloc
from functools import partial

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from benchmarks.timing import seconds_per_call


def recurrence(size):
    """The last state of a tanh network, and a loss's gradient through all its states."""
    xs, start, w, steps = T.dmatrix(), T.dvector(), T.dmatrix(), T.lscalar()
    free, _ = sg.scan(lambda h: T.tanh(T.dot(h, w) + 1), outputs_info=start, n_steps=steps)
    driven, _ = sg.scan(lambda x, h: T.tanh(T.dot(h, w) + x), xs, start)
    rng = np.random.default_rng(0)
    values = rng.normal(size=size), rng.normal(size=(size, size)) / size
    last = sg.function([start, w, steps], free[-1])
    gradient = sg.function([start, w, xs], sg.grad((driven**2).sum(), w))
    return partial(last, *values), partial(gradient, *values)


def peak_bytes(call, argument):
    """The most that one call has allocated at once, which includes its arena and its outputs."""
    tracemalloc.start()
    call(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    print(f"{'state':>6} {'computes':<10} {'steps':>8} {'ms':>9} {'ns a step':>10} {'x the row above':>16}")
    for size in (1, 3, 32):
        last, gradient = recurrence(size)
        for name, call in (("last step", last), ("gradient", gradient)):
            before = None
            for steps in (1_000, 10_000, 100_000):
                run = partial(call, steps if call is last else np.full((steps, size), 0.5))
                run()
                taken = seconds_per_call(run, 0.2)
                growth = f"{taken / before:.1f}" if before else ""
                print(f"{size:>6} {name:<10} {steps:>8} {taken * 1e3:>9.3f} {taken / steps * 1e9:>10.1f} {growth:>16}")
                before = taken

    print(
        f"\nA state of 32 numbers, of which only the last is used\n{'steps':>9} {'peak KiB':>9} {'a history, KiB':>15}"
    )
    for steps in (1_000, 1_000_000):
        last, _ = recurrence(32)
        last(1)
        print(f"{steps:>9} {peak_bytes(last, steps) / 1024:>9.0f} {steps * 32 * 8 / 1024:>15.0f}")


if __name__ == "__main__":
    main()
