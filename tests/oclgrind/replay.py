"""Run the launches that `record.py` saved under Oclgrind, and fail if it logs anything. It exits 0 whatever it finds.

oclgrind python -m tests.oclgrind.replay FOLDER
"""

import functools
import itertools
import os
import pickle
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyopencl as cl

from tests.generated import join_module

BATCH = 20
MOST_GROUPS = 4  # of a launch with more, only the first and last group run
LOCAL_MEMORY = 1 << 20  # the kernels were sized for the device that recorded them
CHECKS = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_UNIFORM_WRITES": "1", "OCLGRIND_MAX_ERRORS": "1000000"}


@functools.cache
def oclgrind():
    """This process's queue, and its stderr for reading. Oclgrind logs there, and reports its own failures there too."""
    with tempfile.NamedTemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        log = open(file.name)
    os.environ.update(CHECKS, OCLGRIND_NUM_THREADS="1", OCLGRIND_LOCAL_MEM_SIZE=str(LOCAL_MEMORY))
    device = cl.get_platforms()[0].get_devices()[0]
    if "Oclgrind" not in device.name:
        raise RuntimeError("Run this under oclgrind.")
    return cl.CommandQueue(cl.Context([device])), log


def build(launches, options):
    queue, log = oclgrind()
    source = join_module(launches[0].preamble, [launch.kernel for launch in launches])
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program = cl.Program(queue.context, source).build(options, cache_dir=False)
    log.read()  # the compiler's count of its warnings
    return program


def run(program, name, launch):
    """What Oclgrind has to say."""
    queue, log = oclgrind()
    os.environ["OCLGRIND_QUICK"] = str(int(launch.groups > MOST_GROUPS))
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data) for data in launch.buffers]
    try:
        kernel = cl.Kernel(program, name)
        for position, argument in enumerate(launch.arguments):
            kernel.set_arg(position, buffers[argument] if type(argument) is int else argument)
        cl.enqueue_nd_range_kernel(queue, kernel, [launch.groups * launch.block], [launch.block])
        queue.finish()
    except cl.Error as error:
        return f"{error}\n{log.read()}"
    return log.read()


def check_batch(paths):
    """A complaint for each launch that deserves one."""
    complaints = []
    for _, group in itertools.groupby((pickle.loads(path.read_bytes()) for path in paths), lambda x: x.preamble):
        program = build(launches := list(group), [])
        for k, launch in enumerate(launches):
            if launch.buffers is None:
                complaints.append(f"Only {launch.test} launches this kernel, on arrays too large for Oclgrind.")
            # The optimiser makes instructions that Oclgrind lacks, so what counts is the slower run without it.
            elif run(program, f"kernel{k}", launch):
                if found := run(build([launch], ["-cl-opt-disable"]), "kernel0", launch):
                    complaints.append(f"{launch.test}\n{found[:2000]}\n{launch.kernel}")
    return complaints


def smallest_launches(folder):
    """A file's name is the kernel's hash and the size of the buffers."""
    by_size = sorted(Path(folder).glob("*.launch"), key=lambda path: -int(path.stem.split("-")[1]))
    return sorted({path.stem.split("-")[0]: path for path in by_size}.values())


if __name__ == "__main__":
    paths = smallest_launches(sys.argv[1])
    with ProcessPoolExecutor() as pool:
        batches = pool.map(check_batch, [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)])
        complaints = [complaint for batch in batches for complaint in batch]
    print(*complaints, f"{len(paths)} kernels under Oclgrind: {len(complaints)} with findings.", sep="\n\n")
    sys.exit(bool(complaints) or not paths)
