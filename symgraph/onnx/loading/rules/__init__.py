"""A rule for each ONNX op that has no function body, and for those whose body would be slower or less exact."""

from symgraph.onnx.loading.rules import (
    control,
    detection,
    elementwise,
    indexing,
    layers,
    random,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
    windows,
)

__all__ = [
    "control", "detection", "elementwise", "indexing", "layers", "random", "recurrent", "reductions", "resampling",
    "shapes", "signals", "windows",
]  # fmt: skip
