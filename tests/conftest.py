"""Options and fixtures for the whole suite.

A test that takes the `device` fixture runs once on each device: those given with --device, else the CPU and OpenCL.
With --device, only such tests run. `gpu` is the same without the CPU.
"""

import os
import re
import shutil
import tempfile

import pytest

# PoCL stands in for a GPU's driver. It builds kernels ten times faster without optimising them.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's own pool would spin against the other test processes

import symgraph as sg
from symgraph.device.registry import open_device
from symgraph.gpu import gpuarray
from symgraph.kernel import verify
from tests.helpers import need_opencl

verify.enabled = True  # each pass of the linker has its result checked


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="run the device suite on this device; may be repeated")


def pytest_configure(config):
    if "SYMGRAPH_CACHE_DIR" not in os.environ:  # leave the user's own cache alone
        folder = os.environ["SYMGRAPH_CACHE_DIR"] = tempfile.mkdtemp(prefix="symgraph-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("device") or ["cpu", "opencl0:0"]
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", names, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in names if name != "cpu"], indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("device"):
        items[:] = [item for item in items if {"device", "gpu"} & set(item.fixturenames)]


def _lacks_float64(item):
    names = [item.funcargs.get(fixture, "cpu") for fixture in ("device", "gpu")]
    return any(name != "cpu" and "float64" not in open_device(name).dtypes for name in names)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On a device without float64, a test that asks for such an array there is skipped."""
    try:
        return (yield)
    except TypeError as error:
        if re.search("has no arrays of dtype (float64|complex128)", str(error)) and _lacks_float64(item):
            pytest.skip("needs float64 arrays on the device")
        raise


def _default_device(request):
    name = request.param
    if name != "cpu":
        if not request.config.getoption("device"):  # a device that was asked for by name must work
            need_opencl(name)
        open_device(name)
    with sg.change_flags(device=name):
        yield name


device = pytest.fixture(_default_device, name="device")
gpu = pytest.fixture(_default_device, name="gpu")


@pytest.fixture
def pair(gpu):
    """The contexts of the device under test and of another of its kind, named "dev0" and "dev1"."""
    kind = gpu.rstrip("0123456789:")
    if gpuarray.count_devices(kind, 0) < 2:
        pytest.skip("needs two devices")
    other = gpu[:-1] + ("1" if gpu.endswith("0") else "0")
    with sg.change_flags(contexts=f"dev0->{gpu};dev1->{other}"):
        yield [sg.gpu.get_context("dev0"), sg.gpu.get_context("dev1")]
