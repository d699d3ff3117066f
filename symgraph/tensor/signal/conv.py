"""Convolution of plain matrices."""

from symgraph.ops.nnet.conv_functions import signal_conv2d as conv2d

__all__ = ["conv2d"]
