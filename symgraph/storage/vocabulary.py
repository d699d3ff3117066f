"""The vocabulary of format 1: the classes that a file may name. Each is stored as its constructor's arguments.

Files outlive releases. So a name here never goes or changes its meaning, and a class keeps its arguments' names and
defaults; it may gain optional ones. A new op needs a line here before it can be saved, and must keep each argument in
an attribute of the same name.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

from symgraph.compile import io
from symgraph.graph import shared
from symgraph.ops import (
    alloc,
    builders,
    checkpoint,
    cumulative,
    diagonal,
    dot,
    elemwise,
    ifelse,
    indexing,
    inferred_sizes,
    join,
    math,
    mention,
    printing,
    reduce,
    shape,
    sort,
    subtensor,
    ties,
    user_scalar,
)
from symgraph.ops import type as tensor_type
from symgraph.ops.autodiff import gradient_ops, markers
from symgraph.ops.linalg import decompose, exponential, fft, fourier, least_squares, solve
from symgraph.ops.nnet import conv, fused_attention, softmax, windows
from symgraph.ops.rng import host as host_random
from symgraph.ops.rng import philox
from symgraph.ops.scan import body as scan_body
from symgraph.ops.scan import op as scan_op
from symgraph.ops.sparse import math as sparse_math
from symgraph.ops.sparse import structure
from symgraph.ops.sparse import type as sparse_type
from symgraph.ops.vision import arguments as vision_arguments
from symgraph.ops.vision import boxes, matching, roi, sampling, yolo

EXCEPTIONS: dict[str, type[Exception]] = {
    "AssertionError": AssertionError,
    "AxisError": np.exceptions.AxisError,
    "IndexError": IndexError,
    "LinAlgError": np.linalg.LinAlgError,
    "NotImplementedError": NotImplementedError,
    "TypeError": TypeError,
    "ValueError": ValueError,
}

# Only symgraph's own: making one of a user's classes would run the user's code.
CLASSES: dict[str, type] = {
    "In": io.In,
    "Out": io.Out,
    "Generic": shared.Generic,
    "GradShare": ties.GradShare,
    "Mention": mention.Mention,
    "SumTo": alloc.SumTo,
    "ARange": alloc.ARange,
    "Alloc": alloc.Alloc,
    "AllocEmpty": alloc.AllocEmpty,
    "FromFunctionOp": builders.FromFunctionOp,
    "OpFromGraph": builders.OpFromGraph,
    "Barrier": checkpoint.Barrier,
    "AbstractConv": conv.AbstractConv,
    "AbstractConv_gradInputs": conv.AbstractConv_gradInputs,
    "AbstractConv_gradWeights": conv.AbstractConv_gradWeights,
    "CumOp": cumulative.CumOp,
    "Recurrence": cumulative.Recurrence,
    "Eig": decompose.Eig,
    "Eigh": decompose.Eigh,
    "Eigvalsh": decompose.Eigvalsh,
    "QRFull": decompose.QRFull,
    "QRIncomplete": decompose.QRIncomplete,
    "Resolvent": decompose.Resolvent,
    "SVD": decompose.SVD,
    "Expm": exponential.Expm,
    "MatrixPinv": least_squares.MatrixPinv,
    "lstsq": least_squares.lstsq,
    "AllocDiag": diagonal.AllocDiag,
    "ExtractDiag": diagonal.ExtractDiag,
    "Attention": fused_attention.Attention,
    "AttentionSums": fused_attention.AttentionSums,
    "BatchedDot": dot.BatchedDot,
    "StackedDot": dot.StackedDot,
    "Dot": dot.Dot,
    "Gemm": dot.Gemm,
    "SameSize": dot.SameSize,
    "DimShuffle": elemwise.DimShuffle,
    "Elemwise": elemwise.Elemwise,
    "FFT": fourier.FFT,
    "IRFFTOp": fft.IRFFTOp,
    "RFFTOp": fft.RFFTOp,
    "RandomFunction": host_random.RandomFunction,
    "SpawnStates": host_random.SpawnStates,
    "RandomStateType": host_random.RandomStateType,
    "IfElse": ifelse.IfElse,
    "SizeFormula": inferred_sizes.SizeFormula,
    "Nonzero": indexing.Nonzero,
    "Join": join.Join,
    "Split": join.Split,
    "DisconnectedType": markers.DisconnectedType,
    "NullType": markers.NullType,
    "Chained": math.Chained,
    "PhiloxUniform": philox.PhiloxUniform,
    "Print": printing.Print,
    "All": reduce.All,
    "Any_": reduce.Any_,
    "Argmax": reduce.Argmax,
    "CAReduce": reduce.CAReduce,
    "Max": reduce.Max,
    "Min": reduce.Min,
    "Prod": reduce.Prod,
    "Sum": reduce.Sum,
    "Body": scan_body.Body,
    "Scan": scan_op.Scan,
    "StepRows": scan_op.StepRows,
    "Assert": shape.Assert,
    "MakeVector": shape.MakeVector,
    "Rebroadcast": shape.Rebroadcast,
    "Reshape": shape.Reshape,
    "Shape": shape.Shape,
    "Shape_i": shape.Shape_i,
    "SpecifyShape": shape.SpecifyShape,
    "WithSizes": shape.WithSizes,
    "LogSoftmax": softmax.LogSoftmax,
    "LogSumExp": softmax.LogSumExp,
    "Softmax": softmax.Softmax,
    "Cholesky": solve.Cholesky,
    "Cofactors": solve.Cofactors,
    "CofactorsSlope": solve.CofactorsSlope,
    "Det": solve.Det,
    "MatrixInverse": solve.MatrixInverse,
    "SLogDet": solve.SLogDet,
    "Solve": solve.Solve,
    "ArgSortOp": sort.ArgSortOp,
    "ArgTopK": sort.ArgTopK,
    "SearchsortedOp": sort.SearchsortedOp,
    "SortOp": sort.SortOp,
    "Unique": sort.Unique,
    "sparse.AddSS": sparse_math.AddSS,
    "sparse.Dot": sparse_math.Dot,
    "sparse.Mul": sparse_math.Mul,
    "sparse.SampledDot": sparse_math.SampledDot,
    "sparse.StructuredDot": sparse_math.StructuredDot,
    "sparse.TrueDot": sparse_math.TrueDot,
    "sparse.CSM": structure.CSM,
    "sparse.CSMProperties": structure.CSMProperties,
    "sparse.DenseFromSparse": structure.DenseFromSparse,
    "sparse.FromEntries": structure.FromEntries,
    "sparse.GetItem2Lists": structure.GetItem2Lists,
    "sparse.HStack": structure.HStack,
    "sparse.Lines": structure.Lines,
    "sparse.Remove0": structure.Remove0,
    "sparse.SparseFromDense": structure.SparseFromDense,
    "sparse.Take": structure.Take,
    "sparse.Transpose": structure.Transpose,
    "sparse.VStack": structure.VStack,
    "sparse.WithData": structure.WithData,
    "sparse.SparseType": sparse_type.SparseType,
    "AdvancedIncSubtensor": subtensor.AdvancedIncSubtensor,
    "AdvancedIncSubtensor1": subtensor.AdvancedIncSubtensor1,
    "AdvancedSubtensor": subtensor.AdvancedSubtensor,
    "AdvancedSubtensor1": subtensor.AdvancedSubtensor1,
    "Cut": subtensor.Cut,
    "IncSubtensor": subtensor.IncSubtensor,
    "Subtensor": subtensor.Subtensor,
    "TensorType": tensor_type.TensorType,
    "Scalar": user_scalar.Scalar,
    "DisconnectedGrad": gradient_ops.DisconnectedGrad,
    "GradClip": gradient_ops.GradClip,
    "GradScale": gradient_ops.GradScale,
    "UndefinedGrad": gradient_ops.UndefinedGrad,
    "ViewOp": gradient_ops.ViewOp,
    "ZeroGrad": gradient_ops.ZeroGrad,
    "CheckLayout": vision_arguments.CheckLayout,
    "NonMaxSuppression": boxes.NonMaxSuppression,
    "YoloMatch": matching.YoloMatch,
    "RoiPool": roi.RoiPool,
    "RoiPoolGrad": roi.RoiPoolGrad,
    "BilinearSample": sampling.BilinearSample,
    "BilinearSlope": sampling.BilinearSlope,
    "BilinearSpread": sampling.BilinearSpread,
    "YoloCost": yolo.YoloCost,
    "YoloCostGrad": yolo.YoloCostGrad,
    "WindowMax": windows.WindowMax,
    "WindowSpread": windows.WindowSpread,
    "WindowSum": windows.WindowSum,
}

# These only fix an argument of their base, and are stored as that base.
_SHORTHANDS = {
    conv.AbstractConv2d: "AbstractConv",
    conv.AbstractConv2d_gradInputs: "AbstractConv_gradInputs",
    conv.AbstractConv2d_gradWeights: "AbstractConv_gradWeights",
    conv.AbstractConv3d: "AbstractConv",
    conv.AbstractConv3d_gradInputs: "AbstractConv_gradInputs",
    conv.AbstractConv3d_gradWeights: "AbstractConv_gradWeights",
}
_NAMES = {kind: name for name, kind in CLASSES.items()} | _SHORTHANDS


class Construction(NamedTuple):
    """A call of the class that has `name` in the vocabulary."""

    name: str
    positional: list[object]
    named: dict[str, object]

    def make(self) -> Any:
        return CLASSES[self.name](*self.positional, **self.named)


def stored_name(kind: type) -> str | None:
    """The name under which a file holds instances of exactly this class, if it can."""
    return _NAMES.get(kind)


def describe(thing: object) -> Construction:
    """The call that makes `thing` again. Arguments at their defaults are left out, so earlier versions can read it."""
    class_name = stored_name(type(thing))
    if class_name is None:
        raise TypeError(f"Cannot save {thing}: a file cannot hold a {type(thing).__name__}. Use pickle.")
    parameters = inspect.signature(CLASSES[class_name]).parameters
    state = dict(zip(parameters, thing, strict=True)) if isinstance(thing, tuple) else dict(vars(thing))
    if isinstance(thing, tensor_type.TensorType) and thing.has_sizes:  # otherwise `broadcastable` implies the shape
        state["shape"] = thing.shape
    call = Construction(class_name, [], {})
    for name, parameter in parameters.items():
        value = state.get(name, state.get(f"is_{name}", parameter.default))  # `lower` is kept as `is_lower`
        if parameter.kind is parameter.VAR_POSITIONAL:
            call.positional.extend(value)
        elif value is not parameter.default:
            call.named[name] = value
    return call
