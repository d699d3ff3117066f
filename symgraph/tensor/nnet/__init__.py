"""Neural networks."""

from symgraph.ops.math import sigmoid, softplus
from symgraph.ops.softmax import LogSoftmax, Softmax, logsoftmax, softmax

__all__ = ["LogSoftmax", "Softmax", "logsoftmax", "sigmoid", "softmax", "softplus"]
