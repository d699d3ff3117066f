"""Connectionist temporal classification (Graves, Fernandez, Gomez and Schmidhuber, 2006)."""

from __future__ import annotations

import numpy as np

from symgraph.ops import math
from symgraph.ops.alloc import arange, zeros
from symgraph.ops.halves import rounded_once
from symgraph.ops.indexing import set_subtensor
from symgraph.ops.join import concatenate
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.nnet.softmax import logsoftmax
from symgraph.ops.scan.interface import scan
from symgraph.ops.shape import Assert, Shape_i, unbroadcast
from symgraph.ops.stable.functions import logaddexp
from symgraph.ops.type import as_tensor_variable

NEVER = -np.inf  # the log-probability of an impossible path


@rounded_once
def ctc(activations: TensorLike, labels: TensorLike, input_lengths: TensorLike) -> Tensor:
    """For each sequence, minus the log-probability of its labels, summed over every alignment.

    `activations` is (time, batch, classes), before the softmax; class 0 is the blank. `labels` is (batch, length),
    padded at the end with negative numbers. Labels that cannot fit in `input_lengths` steps cost infinity.
    """
    x, labels, lengths = map(as_tensor_variable, (activations, labels, input_lengths))
    ranks = [x.ndim, labels.ndim, lengths.ndim]
    if ranks != [3, 2, 1]:
        raise TypeError(f"ctc: expected ranks [3, 2, 1], got {ranks}.")
    steps = Shape_i(0)(x)
    batch = Shape_i(1)(x)
    width = 2 * Shape_i(1)(labels) + 1
    fits = ((lengths >= 0) & (lengths <= steps)).all()
    lengths = Assert("ctc: an input length is negative, or more than the time steps.", ValueError)(lengths, fits)

    # A path walks the labels with a blank around each. It may skip a blank that lies between different labels.
    states = set_subtensor(zeros([batch, width], "int64")[:, 1::2], math.maximum(labels, 0))
    before = concatenate([zeros([batch, 2], "int64"), states], 1)[:, :-2]
    skips = math.neq(states, 0) & math.neq(states, before)
    rows = arange(batch)
    emissions = logsoftmax(x)[:, rows.dimshuffle(0, "x"), states]
    never = math.like(NEVER, emissions)
    margin = zeros([batch, 2], emissions.dtype) + never

    def advance(emitted: Tensor, time: Tensor, paths: Tensor) -> Tensor:
        shifted = concatenate([margin, paths], 1)
        reached = logaddexp(logaddexp(paths, shifted[:, 1:-1]), math.switch(skips, shifted[:, :-2], never))
        return math.switch((time < lengths).dimshuffle(0, "x"), reached + emitted, paths)

    start = set_subtensor((zeros([batch, width], emissions.dtype) + never)[:, 0], 0)
    history, _ = scan(advance, [emissions, arange(steps)], [unbroadcast(start, 0, 1)])

    # A path ends on the last blank, or on the label before it.
    last = 2 * (labels >= 0).sum(1)
    on_blank = history[-1][rows, last]
    on_label = math.switch(last > 0, history[-1][rows, last - 1], never)
    total = logaddexp(on_blank, on_label)
    return math.switch(math.isinf(total), math.like(np.inf, total), -total)  # which gives an impossible one no gradient
