"""Batch normalisation."""

from symgraph.ops.nnet.batch_norm import batch_normalization, batch_normalization_test, batch_normalization_train

__all__ = ["batch_normalization", "batch_normalization_test", "batch_normalization_train"]
