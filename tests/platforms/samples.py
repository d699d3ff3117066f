"""A pytest plugin that runs one machine's sample: `pytest -p tests.platforms.samples --sample=NAME`.

A sample maps paths under tests/ to patterns for the names of their tests. Only the CPU is used. An emulator is ten to
thirty times slower, so the samples are small, and each favours what differs on its machine.
"""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ALL = ["*"]


def batches(*names):
    """Some of the contract's, each of up to eight ops with their gradients."""
    return [f"test_kernels[[]cpu-{name}]" for name in names]


# Real machines of any kind have time for all that needs only the package and the demo's extra.
NATIVE = {
    "test_demo.py": ALL,
    "contract/test_contract.py": ALL,
    **dict.fromkeys(["compile", "device/cpu", "device/test_cache.py", "graph", "kernel", "link", "ops", "storage"], ALL),
}

SAMPLES = {"native": NATIVE}


def pytest_addoption(parser):
    parser.addoption("--sample", choices=SAMPLES, required=True, help="the machine whose sample to run")
    parser.addoption("--save-to", help="afterwards, save the file that the other machines are to load")


def _sample(config):
    return {TESTS / path: patterns for path, patterns in SAMPLES[config.getoption("sample")].items()}


def pytest_ignore_collect(collection_path, config):
    if any(collection_path.is_relative_to(path) or path.is_relative_to(collection_path) for path in _sample(config)):
        return None
    return True


def pytest_collection_modifyitems(config, items):
    """A pattern that finds nothing is an error, so that a sample does not shrink as tests are renamed."""
    on_cpu = [item for item in items if "opencl" not in item.name]
    chosen = {}
    for path, patterns in _sample(config).items():
        inside = [item for item in on_cpu if item.path.is_relative_to(path)]
        for pattern in patterns:
            found = [item for item in inside if fnmatchcase(item.name, pattern)]
            if not found:
                raise pytest.UsageError(f"tests/platforms/samples.py: {path} has no test like {pattern}.")
            chosen |= dict.fromkeys(found)
    items[:] = chosen


def pytest_sessionfinish(session):
    if path := session.config.getoption("save_to"):
        from tests.platforms import exchange

        exchange.save(path)
