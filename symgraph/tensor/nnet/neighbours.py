"""Patches of images as the rows of a matrix, and back."""

from symgraph.ops.nnet.neighbours import images2neibs, neibs2images

__all__ = ["images2neibs", "neibs2images"]
