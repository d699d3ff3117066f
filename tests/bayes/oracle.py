"""Compare the mode SYMGRAPH with PyTensor's own `perform` methods."""

import warnings

import numpy as np
import pytensor
from pytensor.compile.mode import Mode

from symgraph.pytensor import FallbackWarning


def natively(compile, *arguments, **options):
    """Compile in our mode, and fail if any op has no rule."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        return compile(*arguments, mode="SYMGRAPH", **options)


def in_python(f):
    """The graph that `f` has after PyTensor's rewrites, which take most of the time, on its Python linker."""
    graph = f.maker.fgraph
    mode = Mode("py", None)
    return pytensor.function(graph.inputs, graph.outputs, mode=mode, on_unused_input="ignore")


def check(inputs, outputs, *points, rtol=1e-9):
    """The oracle takes the graph as it was built."""
    ours = natively(pytensor.function, inputs, outputs, on_unused_input="ignore")
    theirs = pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")
    for point in points:
        with np.errstate(all="ignore"):
            expected = theirs(*point)
        for k, (a, b) in enumerate(zip(ours(*point), expected, strict=True)):
            assert (a.dtype, a.shape) == (b.dtype, b.shape), f"output {k}"
            tolerance = max(rtol, 1e-5) if b.dtype == "float32" else rtol
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance / 1000, err_msg=f"output {k}")
    return ours
