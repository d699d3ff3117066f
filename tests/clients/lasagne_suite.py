"""Runs Lasagne 0.1, unchanged, on symgraph: `python -m tests.clients.lasagne_suite`.

lasagne.expected lists the tests of its suite that pass on Theano 1.0.5.
"""

import subprocess
import sys

from tests.clients.support import HERE, ROOT, RUN, compare, environment, expected_tests, fetch, passing_tests
from tests.tools import can_run


def run_suite(source):
    tests = ["lasagne/tests", "--ignore=lasagne/tests/test_examples.py"]  # the examples download MNIST
    return compare(source.name, passing_tests(source, tests, environment(source)), expected_tests("lasagne"))


def train(source, device, *wrapper):
    """Yields a complaint unless the convolutional network learns its digits on `device`."""
    command = [*wrapper, *RUN, HERE / "lasagne_convnet.py", "3", "500"]
    variables = environment(source) | {"THEANO_FLAGS": f"floatX=float32,device={device}"}
    output = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout
    used, has_gpu_ops, accuracy = output.split()
    print(f"The network on {' '.join([*map(str, wrapper), used])}: accuracy {accuracy}")
    if (used, has_gpu_ops) != (device, str(device != "cpu")) or float(accuracy) < 0.8:
        yield f"The network did not train on {device}: {output}"


if __name__ == "__main__":
    source = fetch("Lasagne", "0.1")
    complaints = [*run_suite(source), *train(source, "cpu")]
    if can_run("opencl"):
        complaints += train(source, "opencl0:0")
    if can_run("cudasim"):
        complaints += train(source, "cuda0", ROOT / "tests/cudasim/run")
    sys.exit("\n".join(complaints) or 0)
