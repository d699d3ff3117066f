"""A pytest plugin that runs one machine's sample: `pytest -p tests.platforms.samples --sample=NAME`.

A sample maps paths under tests/ to patterns for the names of their tests. Only the CPU is used. An emulator is ten to
thirty times slower, so the samples are small, and each favours what differs on its machine.
"""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ALL = ["*"]


def rows(*names):
    return [f"test_row?{name}?" for name in names]


# Real machines of any kind have time for all that needs only the package and the demo's extra.
NATIVE = dict.fromkeys(
    """test_demo.py contract/test_contract.py compile device/cpu device/test_cache.py graph kernel link ops
    storage""".split(),
    ALL,
)

DEMO = {"test_demo.py": ["test_the_demo_learns*"]}
FAMILIES = {"platforms/contract_sample.py": ["test_some_of_a_family*"]}
LOOPS = {"ops/scan/test_scan.py": ["test_states_that_trade*", "test_indices_that_vary*"]}

EMULATED = {
    **DEMO,
    **LOOPS,
    "platforms/contract_sample.py": rows(
        "elementwise-unary", "fft-rfft-even", "linalg-solve", "nnet-conv3d", "random-philox"
    ),
    "compile/test_threads.py": ["test_workers_wake*", "test_ctrl_c*"],
    "device/cpu/test_platform.py": ["test_rounding*"],
    "ops/test_halves.py": ["test_casts_round_once*"],
    "storage/test_saving.py": ["test_a_living_saves*", "test_a_link_stays*"],
}

WINDOWS = {
    **DEMO,
    **FAMILIES,
    **LOOPS,
    "compile/test_threads.py": ["test_threads_*", "test_updates_*", "test_workers_*", "test_ctrl_c*", "test_a_spawn*"],
    "compile/test_checking_modes.py": ["test_a_profile*", "test_the_cache_command"],
    "device/cpu/test_platform.py": ["test_a_frame*", "test_rounding*", "test_the_clock*", "*openblas*"],
    "device/test_cache.py": ["test_a_damaged*", "test_an_entry_that_is_open*", "test_a_full*"],
    "storage/test_saving.py": ["test_a_killed*", "test_a_living*", "test_a_save_outlasts*", "test_a_file_that_stays*"],
}

CORE = {
    **FAMILIES,
    **LOOPS,
    "compile/test_function.py": ALL,
    "compile/test_threads.py": ["test_threads_*", "test_workers_*", "test_ctrl_c*", "test_a_forked*"],
    "device/cpu/test_platform.py": ["test_rounding*", "*openblas*"],
    "graph": ALL,
    "ops/test_halves.py": ["test_casts_round_once*", "test_any_dlpack*"],
    "ops/test_numpy_protocols.py": ["test_[!e]*", "test_every_numpy*"],
    "storage/test_files.py": ["test_a_file_*", "test_state_*", "test_refusals*"],
}

SAMPLES = {
    "native": NATIVE,
    "arm64": {**EMULATED, "device/cpu/test_products.py": ["test_tiles_scale_and_add?neon*"]},
    "old-x86": {**EMULATED, "device/cpu/test_products.py": ["test_shallow*"]},
    "windows": WINDOWS,
    "lowest": CORE,
    "newest": CORE,
}


def pytest_addoption(parser):
    parser.addoption("--sample", choices=SAMPLES, required=True, help="the machine whose sample to run")
    parser.addoption("--save-to", help="afterwards, save the file that the other machines are to load")


def pytest_configure(config):
    config.addinivalue_line("python_files", "contract_sample.py")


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
