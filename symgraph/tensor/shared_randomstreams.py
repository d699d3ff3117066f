"""Host random variables that keep their own state."""

from symgraph.ops.rng.host import RandomStateSharedVariable, RandomStreams

__all__ = ["RandomStateSharedVariable", "RandomStreams"]
