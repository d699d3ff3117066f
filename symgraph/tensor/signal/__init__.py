"""Pooling and plain convolution."""

from symgraph.tensor.signal import conv, downsample, pool

__all__ = ["conv", "downsample", "pool"]
