"""Connectionist temporal classification."""

from symgraph.ops.ctc import ctc

__all__ = ["ctc"]
