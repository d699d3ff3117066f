"""PyTensor and PyMC on symgraph. Importing this registers PyTensor's mode "SYMGRAPH"; `sample` is for PyMC's models."""

from symgraph.pytensor.versions import UntestedVersionWarning, importing

with importing("pytensor"):
    from symgraph.pytensor import arrays, inner_graphs, linalg, loops, scalar_loops, scalars  # noqa: F401  # their rules
    from symgraph.pytensor.linker import MODE, SymgraphLinker
    from symgraph.pytensor.performed import FallbackWarning
    from symgraph.pytensor.sampling import sample

__all__ = ["MODE", "FallbackWarning", "SymgraphLinker", "UntestedVersionWarning", "sample"]
