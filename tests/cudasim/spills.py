"""Check that every kernel of a run compiles for each architecture, and spills no registers on sm_80 and sm_90.

    CUDASIM_RECORD=LIST tests/cudasim/run COMMAND...
    python -m tests.cudasim.spills LIST

The run has already compiled each module for its own device, and kept the log. The rest are compiled here: each
distinct kernel once, many to a program.
"""

import re
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cuda.bindings import nvrtc

from symgraph.device.gpu.dialects import CUDA
from tests.generated import join_module, split_module

ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_120")
UNOPTIMISED = ("sm_75", "sm_120")  # which halves the time, and says nothing of spills
BATCH = 40


def compile_with_nvrtc(source, options):
    """The cubin and the compiler's log."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log, cubin = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]), bytearray()
    nvrtc.nvrtcGetProgramLog(program, log)
    if not failed:
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise RuntimeError(f"NVRTC failed with the options {options}:\n{log.decode()}")
    return bytes(cubin), log.decode()


def spills_in(log):
    """The bytes that each function spills, for those that do."""
    found = re.findall(r"Function properties for (\S+)\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads", log)
    if not found:
        raise RuntimeError(f"This log does not report spills:\n{log}")
    return {name: int(stores) + int(loads) for name, stores, loads in found if int(stores) + int(loads)}


def check_batch(preamble, kernels, architecture, others):
    source = join_module(preamble, filter(None, kernels))
    options = [f"--gpu-architecture={architecture}", *others, "--no-cache"]
    if architecture in UNOPTIMISED:
        compile_with_nvrtc(source, [*options, "--Ofast-compile=max"])
        return []
    _, log = compile_with_nvrtc(source, [*options, "--ptxas-options=-v"])
    texts, spills = split_module(source, CUDA)[1], spills_in(log)
    return [f"With {options}, {n} bytes spill from {texts.get(name, name)}" for name, n in spills.items()]


def check(stems):
    """How many distinct kernels the modules hold, and a complaint about each that spills."""
    complaints, checked = [], defaultdict(set)
    for stem in stems:
        source, options, log = (Path(f"{stem}.{suffix}").read_text() for suffix in ("cu", "options", "log"))
        complaints += [f"{name} of {stem}.cu spills {n} bytes" for name, n in spills_in(log).items()]
        others = tuple(option for option in options.split() if "sm_" not in option)
        preamble, kernels = split_module(source, CUDA)
        for kernel in kernels.values() or [None]:  # a user's source is all preamble
            checked[preamble, others, kernel].add(re.search(r"sm_\d+", options)[0])

    groups = defaultdict(list)
    for (preamble, others, kernel), done in checked.items():
        if "mma.sync" in preamble + (kernel or ""):  # a card before sm_80 is never given one
            done.add("sm_75")
        for architecture in set(ARCHITECTURES) - done:
            groups[preamble, architecture, others].append(kernel)
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(check_batch, preamble, kernels[start : start + BATCH], architecture, others)
            for (preamble, architecture, others), kernels in groups.items()
            for start in range(0, len(kernels), BATCH)
        ]
        complaints += [complaint for job in jobs for complaint in job.result()]
    return len(checked), complaints


if __name__ == "__main__":
    kernels, complaints = check(sorted(set(Path(sys.argv[1]).read_text().splitlines())))
    print(*complaints, f"{kernels} kernels for {', '.join(ARCHITECTURES)}: {len(complaints)} spill.", sep="\n")
    sys.exit(bool(complaints) or not kernels)
