"""Runs Lasagne 0.1, unchanged, on symgraph: `python -m tests.clients.lasagne_suite`.

lasagne.expected lists the tests of its suite that pass on Theano 1.0.5. Its source release is fetched into build/.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

from tests.tools import can_run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build" / "clients"
SOURCE = BUILD / "Lasagne-0.1"
RUN = [sys.executable, "-m", "symgraph", "run", "-q"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "THEANO_FLAGS"} | {
    "PYTHON": sys.executable,
    "PYTHONPATH": os.pathsep.join(map(str, [SOURCE, ROOT])),
    "THEANORC": "",
    "SYMGRAPH_CACHE_DIR": str(BUILD / "cache"),
    "POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable",
    "POCL_WORK_GROUP_SPECIALIZATION": "0",
}


def fetch():
    if not SOURCE.is_dir():
        download = ["download", "-q", "--no-deps", "--no-binary", "Lasagne", "-d", BUILD, "Lasagne==0.1"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(next(BUILD.glob("[Ll]asagne-0.1.tar.gz"))) as archive:
            archive.extractall(BUILD, filter="data")


def run_suite():
    """Yields a complaint for each expected test that did not pass."""
    report = BUILD / "lasagne.xml"
    report.unlink(missing_ok=True)
    options = ["-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider", "-q", "--disable-warnings"]
    tests = ["lasagne/tests", "--ignore=lasagne/tests/test_examples.py"]  # the examples download MNIST
    subprocess.run([*RUN, "-m", "pytest", *options, f"--junitxml={report}", *tests], cwd=SOURCE, env=ENVIRONMENT)
    passed = {
        f"{case.get('classname')}::{case.get('name')}"
        for case in ElementTree.parse(report).iter("testcase")
        if not any(child.tag in ("failure", "error", "skipped") for child in case)
    }
    expected = (HERE / "lasagne.expected").read_text().splitlines()
    print(f"Lasagne: {len(passed.intersection(expected))} of the {len(expected)} expected tests pass.")
    yield from (f"{name} did not pass." for name in expected if name not in passed)


def train(device, *wrapper):
    """Yields a complaint unless the convolutional network learns its digits on `device`."""
    command = [*wrapper, *RUN, HERE / "lasagne_convnet.py", "3", "500"]
    environment = ENVIRONMENT | {"THEANO_FLAGS": f"floatX=float32,device={device}"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    used, has_gpu_ops, accuracy = output.split()
    print(f"The network on {' '.join([*map(str, wrapper), used])}: accuracy {accuracy}")
    if (used, has_gpu_ops) != (device, str(device != "cpu")) or float(accuracy) < 0.8:
        yield f"The network did not train on {device}: {output}"


if __name__ == "__main__":
    fetch()
    complaints = [*run_suite(), *train("cpu")]
    if can_run("opencl"):
        complaints += train("opencl0:0")
    if can_run("cudasim"):
        complaints += train("cuda0", ROOT / "tests/cudasim/run")
    sys.exit("\n".join(complaints) or 0)
