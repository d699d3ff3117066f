"""Runs tests from Theano 1.0.5's own suite on symgraph: `python -m tests.clients.theano_suite [FILE ...]`.

theano.expected lists them. The rest of the suite is not run; much of it is about Theano's rewrites and C code.
"""

import sys

from tests.clients.support import compare, environment, expected_tests, fetch, passing_tests


def as_reported(test):
    """A test's id in the form that a JUnit report has."""
    file, _, name = test.partition("::")
    return f"{file.removesuffix('.py').replace('/', '.')}::{name}"


def run_suite(chosen):
    # Theano's package is not put on the path: theano_plugin.py loads the test modules from it, and nothing else.
    source = fetch("Theano", "1.0.5")
    tests = [test for test in expected_tests("theano") if not chosen or test.partition("::")[0] in chosen]
    variables = environment() | {"PYTHONSAFEPATH": "1"}
    options = ["-ptheano_plugin", "--noconftest", "--assert=plain", "--tb=line"]
    passed = set()
    for file in dict.fromkeys(test.partition("::")[0] for test in tests):
        # A process each, so that one file's flags and stand-ins cannot reach the next.
        passed |= passing_tests(source / "theano", [*options, file], variables)
    return compare(source.name, passed, [as_reported(test) for test in tests])


if __name__ == "__main__":
    sys.exit("\n".join(run_suite(sys.argv[1:])) or 0)
