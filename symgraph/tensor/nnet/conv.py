"""The older interface to convolution."""

from symgraph.ops.nnet.conv_functions import legacy_conv2d as conv2d

__all__ = ["conv2d"]
