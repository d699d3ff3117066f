"""Options and fixtures for the whole suite.

A test that takes the `device` fixture runs once on each device: those given with --device, else the CPU and OpenCL.
With --device, only such tests run. `gpu` is the same without the CPU.

On a device without float64, a test is skipped as soon as it needs that there, rather than pass on the host.
"""

import gc
import os
import re
import shutil
import tempfile
import zlib

import pytest

# PoCL stands in for a GPU's driver. It builds kernels ten times faster without optimising them.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's own pool would spin against the other test processes

import symgraph as sg
from symgraph.device.registry import open_device
from symgraph.errors import DeviceError
from symgraph.gpu import gpuarray
from symgraph.graph.sizes import goes_by_value
from symgraph.kernel import verify
from tests.helpers import need_opencl

verify.enabled = True  # each pass of the linker has its result checked

REFUSALS = "has no arrays of dtype (float64|complex128)|unknown type name 'ga_double'"
NEEDS_FLOAT64 = "needs float64 arrays on the device"
OUT_OF_SIGHT = (  # tests that need it in another process
    "test_a_forked_child_works_on_the_cpu_and_is_refused_on_a_gpu",
    "test_each_local_rank_takes_its_own_device",
)
# With --share, these always run: the templates, limits, products and solves. The contract has only its share.
ALWAYS = re.compile(r"tests/device/(gpu/|opencl/(?!test_single_precision))")


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="run the device suite on this device; may be repeated")
    parser.addoption("--thorough", action="store_true", help="check every second gradient on OpenCL too")
    parser.addoption("--share", type=int, default=1, help="run only one test in so many, chosen by its name")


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
    share = config.getoption("share")
    items[:] = [item for item in items if ALWAYS.match(item.nodeid) or zlib.crc32(item.nodeid.encode()) % share == 0]


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each later collection would walk every test again


def _lacks_float64(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    names = [parameters.get(fixture, "cpu") for fixture in ("device", "gpu")]
    return any(name != "cpu" and "float64" not in open_device(name).dtypes for name in names)


def _unless_float64_is_refused(item):
    """On a device without float64, a test is skipped once it asks for such an array or a user's kernel there."""
    try:
        return (yield)
    except (TypeError, DeviceError) as error:
        if re.search(REFUSALS, str(error)) and _lacks_float64(item):
            pytest.skip(NEEDS_FLOAT64)
        raise


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(_unless_float64_is_refused)


def _skip_float64(request, patch):
    """Skip the test once the device refuses an op for a float64 array. tests/device/opencl is about just that."""
    if request.node.originalname in OUT_OF_SIGHT:
        pytest.skip(NEEDS_FLOAT64)
    real_lowers = sg.Op.lowers

    def lowers(op, node, target):
        wide = [x for x in (*node.inputs, *node.outputs) if getattr(x.type, "dtype", None) in ("float64", "complex128")]
        if "float64" not in target.dtypes and not all(map(goes_by_value, wide)):
            pytest.skip(NEEDS_FLOAT64)
        return real_lowers(op, node, target)

    if not request.node.nodeid.startswith("tests/device/opencl/"):
        patch.setattr(sg.Op, "lowers", lowers)


def _default_device(request):
    name = request.param
    if name != "cpu":
        if not request.config.getoption("device"):  # a device that was asked for by name must work
            need_opencl(name)
        open_device(name)
    with sg.change_flags(device=name), pytest.MonkeyPatch.context() as patch:
        if _lacks_float64(request.node):
            _skip_float64(request, patch)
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
