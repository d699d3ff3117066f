"""From a graph to a callable: `function`, its inputs and outputs, and modes."""

from symgraph.compile.c_function import CFunction
from symgraph.compile.debugmode import DebugMode
from symgraph.compile.function import Function, function
from symgraph.compile.io import In, Out
from symgraph.compile.maker import FunctionMaker
from symgraph.compile.mode import Mode, get_default_mode, get_mode
from symgraph.compile.nanguardmode import NanGuardMode
from symgraph.compile.profiling import Profile
from symgraph.graph.shared import SharedVariable, shared, shared_constructor
from symgraph.ops.autodiff.gradient_ops import ViewOp, view_op
from symgraph.ops.builders import OpFromGraph, as_op

__all__ = [
    "CFunction", "DebugMode", "Function", "FunctionMaker", "In", "Mode", "NanGuardMode", "OpFromGraph", "Out",
    "Profile", "SharedVariable", "ViewOp", "as_op", "function", "get_default_mode", "get_mode", "shared",
    "shared_constructor", "view_op",
]  # fmt: skip
