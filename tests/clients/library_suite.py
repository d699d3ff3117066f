"""Runs Keras's or PyMC3's own tests, unchanged, on symgraph: `python -m tests.clients.library_suite keras`.

keras.expected and pymc3.expected list those, in the files below, that are held to pass. All of them do on Theano 1.0.5.
"""

import sys

from tests.clients.support import compare, environment, expected_tests, fetch, passing_tests

KERAS = ("backend/backend", "activations", "losses", "constraints", "initializers")
PYMC3 = ("math", "dist_math", "model", "theanof", "distribution_defaults", "transforms")
SUITES = {
    "keras": ("Keras", "2.3.1", [f"tests/keras/{name}_test.py" for name in KERAS]),
    "pymc3": ("pymc3", "3.8", [f"pymc3/tests/test_{name}.py" for name in PYMC3]),
}


def run_suite(name):
    project, version, files = SUITES[name]
    source = fetch(project, version)
    passed = passing_tests(source, ["-pold_stack", "--tb=line", *files], environment(source))
    return compare(source.name, passed, expected_tests(name))


if __name__ == "__main__":
    sys.exit("\n".join(run_suite(sys.argv[1])) or 0)
