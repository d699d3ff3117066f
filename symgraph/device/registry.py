"""Open devices, and the names that graphs know them by."""

from __future__ import annotations

import copyreg
import pkgutil
from typing import Protocol

from symgraph import forks
from symgraph.config import config, device_name
from symgraph.device.gpu.context import GpuContext
from symgraph.device.gpu.dialects import Dialect
from symgraph.errors import ContextNotDefined, DeviceError, suggestion
from symgraph.kernel.target import Target

# Each driver is imported when it is first used.
DRIVERS = {"cuda": "symgraph.device.cuda.device:CudaDevice", "opencl": "symgraph.device.opencl.context:OpenClContext"}
_FIRST_OF_KIND = {"cuda": "cuda0", "opencl": "opencl0:0"}

_open: dict[str, GpuContext] = {}
_named: dict[str | None, GpuContext] = {}
_lock = forks.renewed_lock()


class Driver(Protocol):
    """A subclass of GpuContext. It describes its devices without the hardware, and opens one when it is called."""

    dialect: Dialect
    traits: Target

    def __call__(self, name: str) -> GpuContext: ...


def driver(kind: str) -> Driver:
    found: Driver = pkgutil.resolve_name(DRIVERS[kind])
    return found


def open_device(name: str) -> GpuContext:
    """The one context of a device such as `cuda0` or `opencl0:1`."""
    try:
        name = device_name(name)
    except ValueError as expected:
        raise ValueError(f"{name!r} is not a device: expected {expected}.") from None
    name = _FIRST_OF_KIND.get(name, name)
    kind = name.rstrip("0123456789:")
    with _lock:
        if name not in _open:
            if kind not in DRIVERS:
                raise DeviceError(f"There is no GPU driver for {name}; symgraph has them for {', '.join(DRIVERS)}.")
            _open[name] = driver(kind)(name)
            copyreg.pickle(type(_open[name]), lambda context: (open_device, (context.name,)))
        return _open[name]


def _flagged() -> dict[str | None, str]:
    """The device for each name that the flags define. None is the default."""
    devices: dict[str | None, str] = {}
    for pair in filter(None, config.contexts.split(";")):
        name, device = pair.split("->")
        devices[name] = device
    if config.device != "cpu":
        devices[None] = config.device
    return devices


def reg_context(name: str | None, ctx: GpuContext) -> None:
    """Give a context a name. None names the default."""
    if not isinstance(ctx, GpuContext):
        raise TypeError(f"Expected a GpuContext, not {ctx!r}.")
    with _lock:
        if name in list_contexts() or name == "cpu":
            raise ValueError(f"The context name {name!r} is already taken.")
        _named[name] = ctx


def list_contexts() -> list[str | None]:
    """Every context name."""
    return list({**_flagged(), **_named})


def get_context(name: str | None) -> GpuContext:
    """The context with this name, opened if need be. None is the default; an open device goes by its own name."""
    if name is None and config.device != "cpu":
        return _open.get(config.device) or open_device(config.device)
    if name in _named:
        return _named[name]
    if name in _flagged():
        return open_device(_flagged()[name])
    if name in _open:
        return _open[name]
    if name is None:
        raise ContextNotDefined("There is no default context: set the flag `device`, or call symgraph.gpu.use.")
    near = suggestion(str(name), [known for known in list_contexts() if known])
    raise ContextNotDefined(f"There is no context {name!r}.{near} Define it with the flag `contexts` or with init_dev.")
