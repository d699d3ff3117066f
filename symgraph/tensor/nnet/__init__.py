"""Neural networks."""

from symgraph.ops.math import sigmoid, softplus
from symgraph.ops.nnet.activations import (
    binary_crossentropy,
    categorical_crossentropy,
    confusion_matrix,
    crossentropy_softmax_1hot,
    crossentropy_softmax_1hot_with_bias,
    elu,
    hard_sigmoid,
    relu,
    selu,
    sigmoid_binary_crossentropy,
    softmax_with_bias,
    softsign,
)
from symgraph.ops.nnet.attention import attention
from symgraph.ops.nnet.batch_norm import batch_normalization
from symgraph.ops.nnet.blocksparse import h_softmax, sparse_block_dot
from symgraph.ops.nnet.conv_functions import (
    conv1d,
    conv2d,
    conv2d_grad_wrt_inputs,
    conv2d_transpose,
    conv3d,
    separable_conv2d,
    separable_conv3d,
)
from symgraph.ops.nnet.layers import dropout, gelu, layer_norm, rms_norm, silu
from symgraph.ops.nnet.softmax import LogSoftmax, Softmax, logsoftmax, softmax
from symgraph.ops.stable.functions import log_sigmoid
from symgraph.tensor.nnet import abstract_conv, blocksparse, bn, conv, ctc, neighbours

crossentropy_categorical_1hot = categorical_crossentropy
softmax_graph = softmax
softmax_op = Softmax()
logsoftmax_op = LogSoftmax()
ultra_fast_sigmoid = sigmoid  # the exact one is vectorised, so an approximation would gain little

__all__ = [
    "LogSoftmax", "Softmax", "abstract_conv", "attention", "batch_normalization", "binary_crossentropy", "blocksparse",
    "bn", "categorical_crossentropy", "confusion_matrix", "conv", "conv1d", "conv2d", "conv2d_grad_wrt_inputs",
    "conv2d_transpose", "conv3d", "crossentropy_categorical_1hot", "crossentropy_softmax_1hot",
    "crossentropy_softmax_1hot_with_bias", "ctc", "dropout", "elu", "gelu", "h_softmax", "hard_sigmoid", "layer_norm",
    "log_sigmoid", "logsoftmax", "logsoftmax_op", "neighbours", "relu", "rms_norm", "selu", "separable_conv2d",
    "separable_conv3d", "sigmoid", "sigmoid_binary_crossentropy", "silu", "softmax", "softmax_graph", "softmax_op",
    "softmax_with_bias", "softplus", "softsign", "sparse_block_dot", "ultra_fast_sigmoid",
]  # fmt: skip
