"""What Theano's GPU ops in C were built from. A module that holds some can be imported, but their C never runs."""

from __future__ import annotations

from symgraph.device.gpu.context import GpuContext
from symgraph.device.registry import get_context
from symgraph.gpu.type import infer_context_name
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.graph.shared import Generic

__all__ = ["CGpuKernelBase", "GpuKernelBase", "Kernel"]

gpu_context_type = Generic()


class _NeedsC:
    """Refuses to be made."""

    def __init__(self, *args: object, **options: object) -> None:
        raise NotImplementedError(
            f"{type(self).__name__} is part of an op written in C, and symgraph does not run those. Give the op a "
            "`perform` that launches its kernel with symgraph.gpu.GpuKernel or PyCUDA, or use symgraph.gpu.GpuKernelOp."
        )


class Kernel(_NeedsC):
    """A kernel for an op's C code to launch."""


class CGpuKernelBase(_NeedsC, Op):
    """An op whose code is in C files."""


class GpuKernelBase:
    """A mixin for an op whose C code launches kernels. The op runs if it also has a `perform`."""

    def get_params(self, node: Apply) -> GpuContext:
        return get_context(infer_context_name(*node.inputs, *node.outputs))
