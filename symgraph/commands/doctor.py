"""List devices, drivers, BLAS, threads and the cache, and run a kernel on each device."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import shutil
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np

from symgraph import tensor as T
from symgraph.commands import cache as cache_command
from symgraph.compile import function
from symgraph.config import change_flags, config
from symgraph.device import cache
from symgraph.device.cpu import blas, jit
from symgraph.device.cpu.runtime import runtime
from symgraph.device.cuda import api
from symgraph.device.opencl import context as opencl
from symgraph.device.registry import open_device
from symgraph.errors import DeviceError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _versions() -> str:
    packages = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite")]
    return ", ".join([f"Python {platform.python_version()}", *packages])


def _cache() -> str:
    try:
        cache.directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache.directory()).close()
    except OSError as error:
        raise DeviceError(f"{error}. Name another folder in the environment variable SYMGRAPH_CACHE_DIR.") from None
    return cache_command.describe()


def _graphviz() -> str:
    path = shutil.which("dot")
    if path is None:
        raise DeviceError("pydotprint needs it: install graphviz with apt, brew or winget")
    return path


def _blas() -> str:
    """OpenBLAS picks its code by the processor, so a product is tried in each precision."""
    description = blas.describe()
    for dtype in ("float32", "float64"):
        x = T.matrix(dtype=dtype)
        value = np.arange(500 * 500).reshape(500, 500) % 7
        with change_flags(device="cpu"):
            got = function([x], x @ x, "FAST_RUN")(value.astype(dtype))
        if not np.array_equal(got.sum(axis=1, dtype="float64"), value @ value.sum(axis=1)):
            raise DeviceError(f"{description} gave a wrong product in {dtype}: pip install --upgrade scipy-openblas32")
    return description


def _try_device(name: str) -> str:
    x = T.fmatrix()
    value = np.linspace(-1, 1, 4096, dtype="float32").reshape(64, 64)
    with change_flags(device=name):
        got = function([x], T.tanh(x @ x).sum(axis=1), "FAST_RUN")(value)
    if not np.allclose(got, np.tanh(value @ value).sum(axis=1), atol=1e-2):
        raise DeviceError("a test kernel gave wrong values. Update the driver, then run: symgraph cache clear")
    if name == "cpu":
        return f"{jit.host().llvm.get_host_cpu_name()}, {jit.host().register_bits}-bit vectors; a kernel ran"
    context = open_device(name)
    return f"{context.devname}, {context.total_gmem / 2**30:.1f} GiB; a kernel ran"


def _opencl(found: list[str]) -> str:
    """Describe the platforms, and add the names of their devices to `found`."""
    platforms = opencl.devices()
    found += [f"opencl{p}:{d}" for p, devices in enumerate(platforms) for d in range(len(devices))]
    if not any(platforms):
        open_device("opencl0:0")  # its error says what to install
    return "; ".join(devices[0].platform.version for devices in platforms if devices)


def _cuda(found: list[str]) -> str:
    """Describe the driver, and add the names of its devices to `found`."""
    open_device("cuda0")
    found += [f"cuda{k}" for k in range(api.device_count())]
    major, minor = divmod(api.cu.DriverGetVersion(), 1000)
    return f"driver {major}.{minor // 10}"


def _report(label: str, check: Callable[[], str], needed: bool = True) -> bool:
    """Print what `check` says, or why it failed. False if it did, and was `needed`."""
    try:
        text = check()
        verdict = "ok"
    except Exception as error:  # a doctor must outlive whatever is broken
        text = str(error)
        verdict = "FAILED" if needed else "absent"
    print(f"{verdict:7}{label:11}{text}")
    return verdict != "FAILED"


def main(options: argparse.Namespace) -> int:
    """Fails only for what should work: a missing GPU is no fault unless the flag `device` asks for it."""
    devices = ["cpu"]
    results = [
        _report("versions", _versions),
        _report("threads", lambda: str(runtime().threads())),
        _report("BLAS", _blas),
        _report("cache", _cache),
        _report("Graphviz", _graphviz, needed=False),
        _report("OpenCL", partial(_opencl, devices), needed=False),
        _report("CUDA", partial(_cuda, devices), needed=False),
    ]
    results += [_report(name, partial(_try_device, name)) for name in dict.fromkeys([*devices, config.device])]
    return 0 if all(results) else 1
