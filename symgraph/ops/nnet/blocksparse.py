"""Products that use only chosen blocks of a weight matrix, and the hierarchical softmax that they serve."""

from __future__ import annotations

from symgraph.ops.alloc import arange
from symgraph.ops.dot import dot
from symgraph.ops.methods import Integer, Tensor, TensorLike
from symgraph.ops.nnet.softmax import softmax
from symgraph.ops.shape import Shape_i, as_int64, flatten, shape_padleft
from symgraph.ops.type import as_tensor_variable


def sparse_block_dot(
    W: TensorLike, h: TensorLike, inputIdx: TensorLike, b: TensorLike, outputIdx: TensorLike
) -> Tensor:
    """result[n, j] = b[outputIdx[n, j]] + the sum over i of dot(h[n, i], W[inputIdx[n, i], outputIdx[n, j]]).

    `W` is (input blocks, output blocks, input size, output size). Without its axis n, `h` is a batch of one.
    """
    W, h, inputs, b, outputs = map(as_tensor_variable, (W, h, inputIdx, b, outputIdx))
    if h.ndim == 2:
        h, inputs, outputs = map(shape_padleft, (h, inputs, outputs))
    ranks = [x.ndim for x in (W, h, inputs, b, outputs)]
    if ranks != [4, 3, 2, 2, 2]:
        raise TypeError(f"sparse_block_dot: expected ranks [4, 3, 2, 2, 2], got {ranks}.")
    blocks = W[inputs.dimshuffle(0, "x", 1), outputs.dimshuffle(0, 1, "x")]  # the gather fuses into the sum
    return b[outputs] + (blocks * h.dimshuffle(0, "x", 1, 2, "x")).sum((2, 3))


def h_softmax(
    x: TensorLike,
    batch_size: Integer,
    n_outputs: Integer,
    n_classes: Integer,
    n_outputs_per_class: Integer,
    W1: TensorLike,
    b1: TensorLike,
    W2: TensorLike,
    b2: TensorLike,
    target: TensorLike | None = None,
) -> Tensor:
    """A softmax over classes (`W1`, `b1`), times one within each class (`W2`, `b2`).

    `W2` is (classes, features, outputs per class). The result has a column for each of the first `n_outputs`;
    with `target`, it is only the probability of each row's target, which is far cheaper.
    """
    x, W2, b2 = map(as_tensor_variable, (x, W2, b2))
    classes = softmax(dot(x, W1) + b1)
    if target is None:
        joint = classes.dimshuffle(0, 1, "x") * softmax(dot(x, W2) + b2)
        return flatten(joint, 2)[:, :n_outputs]
    target = flatten(target)
    if target.type.element.is_integer:
        target = as_int64(target)  # a uint64 divided by an int would be a float
    rows = arange(Shape_i(0)(x))
    chosen = target // n_outputs_per_class
    within = target % n_outputs_per_class
    outputs = softmax(b2[chosen] + (x.dimshuffle(0, 1, "x") * W2[chosen]).sum(1))
    return classes[rows, chosen] * outputs[rows, within]
