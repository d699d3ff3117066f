"""Connectionist temporal classification."""

from symgraph.ops.nnet.ctc import ctc

__all__ = ["ctc"]
