"""Faults are planted in recorded launches, and the replay must find them."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from symgraph.device.gpu.dialects import OPENCL
from tests.helpers import need_program
from tests.oclgrind.record import Launch, save

REVERSE = "LOCAL int s[8]; s[LOCAL_ID] = x[i]; {} x[i] = s[7 - LOCAL_ID];"
KERNELS = {
    "atomic add": "ADD32(x, 1);",
    "barrier": REVERSE.format("BARRIER;"),
    "FAULT plain add": "x[0] += 1;",
    "FAULT between groups": "x[LOCAL_ID] = 1;",
    "FAULT no barrier": REVERSE.format(""),
    "FAULT overrun": "x[i + 1] = 0;",
}


def test_planted_faults_are_found_and_sound_kernels_pass(tmp_path):
    for k, (name, body) in enumerate(KERNELS.items()):
        kernel = f"KERNEL(0) void NAME(GLOBAL int* x) {{ int i = get_global_id(0); {body} }}"
        save(tmp_path / f"{k}-0.launch", Launch(name, OPENCL.header, kernel, 8, 8, [0], [np.zeros(64, "int32")]))
    command = [need_program("oclgrind"), sys.executable, "-m", "tests.oclgrind.replay", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 1
    assert [line for line in done.stdout.splitlines() if line in KERNELS] == [k for k in KERNELS if "FAULT" in k]
