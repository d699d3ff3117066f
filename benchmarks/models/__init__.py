"""Whole models and their layers, with random weights: `python -m benchmarks --suite models`.

Each is written once, in networks.py, against the namespace that each library's adapter provides.
"""

import importlib
from functools import partial

from benchmarks.models.cases import WARM_UP, WORKLOADS

__all__ = ["LIBRARIES", "WARM_UP", "WORKLOADS"]


def _adapter(module, device, **options):
    return importlib.import_module(f"benchmarks.models.{module}").Adapter(device, **options).compile


LIBRARIES = {
    "symgraph": partial(_adapter, "in_symgraph"),
    "jax": partial(_adapter, "in_jax"),
    "torch": partial(_adapter, "in_torch", compiled=False),
    "torch-compile": partial(_adapter, "in_torch", compiled=True),
    "onnxruntime": partial(_adapter, "in_onnx"),
}
