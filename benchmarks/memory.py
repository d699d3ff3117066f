"""Resident memory while thousands of functions are compiled and dropped, and over a million calls."""

import argparse
import gc
import random

import numpy as np

import symgraph as sg
import symgraph.tensor as T

UNARY = [T.tanh, T.sqr, T.neg, T.abs_, T.floor, T.sgn, T.sqrt, T.inv, T.ceil]


def resident():
    gc.collect()
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * 4096 / 2**20


def report(what, count, step):
    """Memory after each fifth of `count` steps, on the host and in the device's pool."""
    readings = []
    for _ in range(5):
        for _ in range(count // 5):
            step()
        pool = "" if sg.config.device == "cpu" else f" (+{sg.gpu.get_context(None).pool.held / 2**20:.1f} device)"
        readings.append(f"{resident():.1f}{pool}")
    print(f"{count} {what}, MiB after each fifth: {', '.join(readings)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=5000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    options, rng, value = parser.parse_args(), random.Random(0), np.ones(100)

    def compile_and_drop():
        y = x = T.dvector()
        for op in rng.choices(UNARY, k=6):  # nearly every function needs a kernel of its own
            y = op(y)
        sg.function([x], y + sg.shared(value))(value)

    x, w = T.dvector(), sg.shared(value)
    step = sg.function([x], [(x * w).sum(), x + w], updates=[(w, w + 1)])
    report("functions", options.functions, compile_and_drop)
    report("calls", options.calls, lambda: step(value))


if __name__ == "__main__":
    main()
