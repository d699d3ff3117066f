"""Host random variables that keep their own state."""

from symgraph.ops.host_random import RandomStateSharedVariable, RandomStreams

__all__ = ["RandomStateSharedVariable", "RandomStreams"]
