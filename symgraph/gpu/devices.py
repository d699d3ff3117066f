"""Choosing and naming devices."""

from __future__ import annotations

from symgraph.config import config
from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import open_device, reg_context


def init_dev(dev: str, name: str | None = None, preallocate: float | None = None) -> GpuContext:
    """Open the device `dev` and call its context `name`. Memory is pooled as needed, so `preallocate` is ignored."""
    context = open_device(dev)
    reg_context(name, context)
    return context


def use(
    device: str,
    force: bool = False,
    default_to_move_computation_to_gpu: bool = True,
    move_shared_to_gpu: bool = True,
    preallocate: float | None = None,
) -> None:
    """Make `device` the default, as the flag `device` does, and open it now. If it is absent, nothing changes."""
    config.device = device if device == "cpu" else open_device(device).name
    config.gpuarray.move_computation = default_to_move_computation_to_gpu
    config.gpuarray.move_shared = move_shared_to_gpu
