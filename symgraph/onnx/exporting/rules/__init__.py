"""A rule for each op that can be exported."""

from symgraph.onnx.exporting.rules import control, elementwise, indexing, linalg, reductions, shapes, windows

__all__ = ["control", "elementwise", "indexing", "linalg", "reductions", "shapes", "windows"]
