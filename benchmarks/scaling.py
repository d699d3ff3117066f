"""How compile time grows with depth, how time and memory grow with data, and calls whose shapes always differ."""

import itertools
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.libraries import LIBRARIES
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import WORKLOADS, f32, one_hot


def peak_bytes():
    with open("/proc/self/status") as status:
        return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])


def resnet(layers):
    """Seconds to build, compile and first run a residual convnet of three stages, with its gradient."""
    import symgraph as sg
    import symgraph.tensor as T

    rng, weights, x = np.random.default_rng(0), [], T.ftensor4()
    (x.sum()).eval({x: f32(rng, 1, 1, 1, 1)})  # loads the runtime

    def conv(h, inputs, outputs, stride=1):
        weights.append(sg.shared(f32(rng, outputs, inputs, 3, 3, scale=0.02)))
        return T.nnet.conv2d(h, weights[-1], border_mode="half", subsample=(stride, stride))

    began, h, width = time.perf_counter(), conv(x, 3, 16), 16
    blocks = (layers - 4) // 2  # the other four layers are the first, the last and two that halve the image
    for stage, count in enumerate(len(part) for part in np.array_split(range(blocks), 3)):
        h, width = (conv(h, width, 2 * width, 2), 2 * width) if stage else (h, width)
        for _ in range(count):
            h = h + conv(T.nnet.relu(conv(T.nnet.relu(h), width, width)), width, width)
    weights.append(sg.shared(f32(rng, width, 10)))
    cost = -T.nnet.logsoftmax(h.mean((2, 3)) @ weights[-1])[:, 0].mean()
    sg.function([x], [cost, *sg.grad(cost, weights)])(f32(rng, 2, 3, 32, 32))
    return [time.perf_counter() - began]


def training(library, rows):
    """Seconds for a step of the mlp workload on `rows` examples, and the memory that the steps add."""
    work, rng = WORKLOADS["mlp"], np.random.default_rng(0)
    compile_workload, weights = LIBRARIES[library]("cpu"), work.inputs(rng)[:6]
    compile_workload(work, work.inputs(rng))()
    call = compile_workload(work, [*weights, rng.standard_normal((rows, 784), "float32"), one_hot(rng, rows, 10)])
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # resets the peak
    before = peak_bytes()
    return [seconds_per_call(call, 0.3), peak_bytes() - before]


def apart(*arguments):
    """Run one measurement in a fresh process with an empty cache. None if it cannot run."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.scaling", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | {"SYMGRAPH_CACHE_DIR": cache}, capture_output=True, text=True)
    return None if done.returncode else [float(word) for word in done.stdout.split()]


def changing_shapes(size):
    import symgraph as sg
    import symgraph.tensor as T

    formulas = {
        "2 x + 1": lambda xp, x: 2 * x + 1,
        "gelu": lambda xp, x: 0.5 * x * (1 + xp.tanh(0.75 * (x + 0.0625 * x * x * x))),
        "standardise": lambda xp, x: (x - x.mean()) / x.std(),
    }
    whole, x = np.random.default_rng(0).normal(size=size + 1000), T.dvector()
    arrays = itertools.cycle([whole[: size + extra] for extra in range(1000)])
    for name, formula in formulas.items():
        f = sg.function([x], formula(T, x))
        ours = seconds_per_call(lambda f=f: f(next(arrays)), 0.3)
        numpy = seconds_per_call(lambda formula=formula: formula(np, next(arrays)), 0.3)
        print(f"new shape each call, {size:7} elements, {name:12} {ours * 1e6:7.1f} us, {ours / numpy:.2f} of NumPy's")


def main():
    [shallow], [deep] = apart("resnet", 16), apart("resnet", 164)
    print(f"residual convnet: 16 layers compile in {shallow:.2f} s, 164 in {deep:.2f} s, {deep / shallow:.1f} times")
    for library, rows in itertools.product(("symgraph", "torch"), (1000, 10_000)):
        found = apart("training", library, rows)
        print(
            f"mlp on {rows:5} rows, {library:8}", found and f"{found[0] * 1e3:.1f} ms, peak {found[1] / 2**20:.1f} MiB"
        )
    for size in (10_000, 100_000):
        changing_shapes(size)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*{"resnet": resnet, "training": training}[sys.argv[1]](*sys.argv[2:-1], int(sys.argv[-1])))
    else:
        main()
