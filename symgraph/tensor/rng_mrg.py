"""Random variables that run on every device."""

from symgraph.ops.rng.streams import MRG_RandomStreams

MRG_RandomStream = MRG_RandomStreams

__all__ = ["MRG_RandomStream", "MRG_RandomStreams"]
