"""ONNX both ways: `export` writes a function as a standard model, and `load` reads a model as an ordinary graph."""

import importlib.util as _importlib_util

if _importlib_util.find_spec("onnx") is None:
    raise ModuleNotFoundError('symgraph.onnx needs the onnx package: pip install "symgraph[onnx]"', name="onnx")

from symgraph.onnx import backend
from symgraph.onnx.exporting.model import export
from symgraph.onnx.loading.model import Model, load
from symgraph.onnx.standard import UnsupportedError

__all__ = ["Model", "UnsupportedError", "backend", "export", "load"]
