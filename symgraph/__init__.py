"""A symbolic graph compiler with Theano's API, for CPUs and GPUs."""

import importlib as _importlib
from typing import TYPE_CHECKING

from symgraph.collector import settle as _settle
from symgraph.collector import without_collection as _without_collection

with _without_collection():
    from symgraph import compile, gpu, gradient, ifelse, optim, scalar, sparse, tensor
    from symgraph._moved import keep_old_names as _keep_old_names
    from symgraph.compile import In, Mode, Out, function
    from symgraph.compile.function import evaluate as _evaluate
    from symgraph.config import change_flags, config
    from symgraph.errors import MissingInputError, UnusedInputError
    from symgraph.gpu.type import transfer as _transfer
    from symgraph.graph.basic import Apply, Constant, Type, Variable
    from symgraph.graph.basic import higher_floors as _higher_floors
    from symgraph.graph.batch import Batch
    from symgraph.graph.fgraph import FunctionGraph
    from symgraph.graph.op import Op
    from symgraph.graph.shared import shared, shared_constructor
    from symgraph.graph.walk import clone
    from symgraph.link.program import Program as _Program
    from symgraph.link.program import Reference as _Reference
    from symgraph.link.program import higher_floors as _above_programs
    from symgraph.ops.autodiff.derivatives import Lop, Rop, subgraph_grad
    from symgraph.ops.autodiff.grad import grad
    from symgraph.ops.builders import OpFromGraph, as_op
    from symgraph.ops.checkpoint import checkpoint
    from symgraph.ops.dot import dot
    from symgraph.ops.scan.folds import foldl, foldr, map, reduce, scan_checkpoints
    from symgraph.ops.scan.interface import OrderedUpdates, scan, until
    from symgraph.ops.tensor_op import TensorOp
    from symgraph.ops.vmap.interface import vmap

    _settle()

__version__ = "0.2.0"

# Many programs never display or save anything, so these load on first use. Each is in the package named.
_ON_FIRST_USE = {
    "printing": "printing", "explain": "printing", "pp": "printing",
    "storage": "storage", "load": "storage", "save": "storage",
    "onnx": "onnx",
}  # fmt: skip

if TYPE_CHECKING:
    from symgraph import onnx as onnx  # not in __all__, since it needs an extra
    from symgraph import printing
    from symgraph.printing import explain, pp
    from symgraph.storage import load, save
else:

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'symgraph' has no attribute {name!r}")
        package = _importlib.import_module(f"symgraph.{_ON_FIRST_USE[name]}")
        return package if name == _ON_FIRST_USE[name] else getattr(package, name)

    def __dir__():
        return sorted({*globals(), *_ON_FIRST_USE})


def _draw(thing: Variable | compile.Function) -> str | None:
    from symgraph.printing.graphviz import notebook_picture

    return notebook_picture(thing)


def _listing(program: _Program | _Reference, source: bool | str = False) -> str:
    from symgraph.printing.listing import listing

    return listing(program, source)


# What variables, functions and programs can do only with the help of higher floors.
_higher_floors.evaluate = _evaluate
_higher_floors.transfer = _transfer
_higher_floors.draw = _draw
_above_programs.listing = _listing
shared_constructor(gpu.gpuarray_shared_constructor)
_keep_old_names()

__all__ = [
    "Apply", "Batch", "Constant", "FunctionGraph", "In", "Lop", "MissingInputError", "Mode", "Op", "OpFromGraph",
    "OrderedUpdates", "Out", "Rop", "TensorOp", "Type", "UnusedInputError", "Variable", "as_op", "change_flags",
    "checkpoint", "clone", "compile", "config", "dot", "explain", "foldl", "foldr", "function", "gpu", "grad",
    "gradient", "ifelse", "load", "map", "optim", "pp", "printing", "reduce", "save", "scalar", "scan",
    "scan_checkpoints", "shared", "shared_constructor", "sparse", "subgraph_grad", "tensor", "until", "vmap",
]  # fmt: skip
