"""Modules and classes that pickles know by an earlier name. A pickle holds the module of each class in it."""

import importlib
import sys

MOVED = {
    "symgraph.ops.grad": "symgraph.ops.autodiff.grad",
    "symgraph.ops.derivatives": "symgraph.ops.autodiff.derivatives",
    "symgraph.ops.markers": "symgraph.ops.autodiff.markers",
    "symgraph.ops.views": "symgraph.ops.autodiff.gradient_ops",
    "symgraph.ops.solve": "symgraph.ops.linalg.solve",
    "symgraph.ops.decompose": "symgraph.ops.linalg.decompose",
    "symgraph.ops.matrix": "symgraph.ops.linalg.matrix",
    "symgraph.ops.fft": "symgraph.ops.linalg.fft",
    "symgraph.ops.activations": "symgraph.ops.nnet.activations",
    "symgraph.ops.batch_norm": "symgraph.ops.nnet.batch_norm",
    "symgraph.ops.blocksparse": "symgraph.ops.nnet.blocksparse",
    "symgraph.ops.conv": "symgraph.ops.nnet.conv",
    "symgraph.ops.conv_functions": "symgraph.ops.nnet.conv_functions",
    "symgraph.ops.ctc": "symgraph.ops.nnet.ctc",
    "symgraph.ops.neighbours": "symgraph.ops.nnet.neighbours",
    "symgraph.ops.pool": "symgraph.ops.nnet.pool",
    "symgraph.ops.softmax": "symgraph.ops.nnet.softmax",
    "symgraph.ops.upsampling": "symgraph.ops.nnet.upsampling",
    "symgraph.ops.windows": "symgraph.ops.nnet.windows",
    "symgraph.ops.random": "symgraph.ops.rng.streams",
    "symgraph.ops.host_random": "symgraph.ops.rng.host",
    "symgraph.ops.philox": "symgraph.ops.rng.philox",
    "symgraph.device.array": "symgraph.device.gpu.array",
}

# Classes that have left a module which still exists: the name, that module, and the present one.
SPLIT_OFF = [
    ("Expm", "symgraph.ops.linalg.decompose", "symgraph.ops.linalg.exponential"),
    ("MatrixPinv", "symgraph.ops.linalg.decompose", "symgraph.ops.linalg.least_squares"),
    ("lstsq", "symgraph.ops.linalg.decompose", "symgraph.ops.linalg.least_squares"),
]


def keep_old_names() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = importlib.import_module(new)
    for name, old, new in SPLIT_OFF:
        setattr(importlib.import_module(old), name, getattr(importlib.import_module(new), name))
