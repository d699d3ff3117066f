"""Attention and its gradients as ops that never store the scores. Only a rewrite makes them: see opt/attention.py.

All inputs have the rank of the scores, (..., rows, columns), and are repeated along their broadcastable batch axes.
A *pair*, (..., rows, depth) and (..., columns, depth), stands for its product. *Extras* broadcast to the scores. A
formula is a `Composite` of an element of each product, and then one of each extra.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from symgraph.dim import Dim, Dims, Require, Shapes, ints
from symgraph.dtype import as_dtype
from symgraph.kernel.algorithms import attention
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.dot import MISALIGNED
from symgraph.ops.methods import Tensor
from symgraph.ops.scalar import Composite
from symgraph.ops.tensor_op import Arrays, Node, Storage, TensorOp

MISFIT = "shape {} does not fit the scores of attention, which come from shapes {} and {}."


class _OnScores(TensorOp):
    """The inputs are `pairs` pairs, then a matrix for each sum, then the extras.

    `score` is the formula of the softmax's argument. If it `masks`, the scores that it hides may be skipped.
    `rounding` is a half dtype to which the formulas' values may be rounded, since the results will be.
    """

    pairs: int
    down: tuple[bool, ...]  # for each sum, whether it runs down the columns rather than along the rows
    score: Composite
    masks: bool
    rounding: str | None = None
    takes_halves = True  # among the extras, which formulas widen

    def _shape_of_scores(self, require: Require, inputs: Sequence[Dims]) -> list[Dim]:
        rank = len(inputs[0])
        row, column = rank - 2, rank - 1
        lined_up = [[row], [column]] * self.pairs + [[row if down else column] for down in self.down]
        lined_up += [[row, column]] * (len(inputs) - len(lined_up))
        found: dict[int, Dim] = {}
        for position, (shape, last_axes) in enumerate(zip(inputs, lined_up, strict=True)):
            for own, axis in enumerate([*range(row), *last_axes]):
                if not require.broadcastable(position)[own]:
                    found[axis] = require.same(found.get(axis, shape[own]), shape[own], MISFIT, shape, *inputs[:2])
        for left, right in zip(inputs[: 2 * self.pairs : 2], inputs[1 : 2 * self.pairs : 2], strict=True):
            require.same(left[-1], right[-1], MISALIGNED, left, (*right[:-2], right[-1], right[-2]))
        return [found.get(axis, 1) for axis in range(rank)]

    def _operands(self, inputs: Arrays) -> list[np.ndarray]:
        products = [inputs[k] @ inputs[k + 1].mT for k in range(0, 2 * self.pairs, 2)]
        return list(np.broadcast_arrays(*products, *inputs[2 * self.pairs + len(self.down) :]))

    def _scores(self, ctx: Lowering, inputs: Sequence[View]) -> attention.Scores:
        shape = self._shape_of_scores(ctx.rule, [x.shape for x in inputs])
        pairs = [(inputs[k], inputs[k + 1]) for k in range(0, 2 * self.pairs, 2)]
        mask = partial(self.score.expression, dtype=inputs[0].dtype) if self.masks else None
        extras = inputs[2 * self.pairs + len(self.down) :]
        read = {k for _, _, operands in self.score.steps for k in operands}
        mask_extras = [k for k in range(len(extras)) if self.pairs + k in read]
        rounding = None if self.rounding is None else as_dtype(self.rounding)
        return attention.Scores(tuple(map(ctx.facts.find, shape)), pairs, extras, mask, mask_extras, rounding)


class Attention(_OnScores):
    """`op(queries, keys, values, *extras)` gives softmax(score) @ values, and a top and a scale for each row.

    Each weight is exp(score - top) * scale.
    """

    __props__ = ("score", "masks", "rounding")
    pairs = 1
    down = (False,)

    def __init__(self, score: Composite, masks: bool, rounding: str | None = None) -> None:
        self.score = score
        self.masks = masks
        self.rounding = rounding

    def __str__(self) -> str:
        return f"Attention{{{self.score}}}"

    def make_node(self, *inputs: Tensor) -> Node:
        return self.apply_to(inputs, *[inputs[0].dtype] * 3)

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        *leading, _ = self._shape_of_scores(require, inputs)
        return [[*leading, width] for width in (inputs[2][-1], 1, 1)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        scores = self.score.compute(self._operands(inputs), inputs[0].dtype.name)
        top = scores.max(-1, keepdims=True, initial=-np.inf)
        powers = np.exp(scores - top)
        scale = 1 / powers.sum(-1, keepdims=True)
        results = (powers * scale) @ inputs[2], top, scale
        for cell, value, shape in zip(output_storage, results, self.shapes_of(node, inputs), strict=True):
            cell[0] = np.broadcast_to(value, ints(shape)).copy()

    def lower_to(self, ctx: Lowering, node: Node, *inputs: View) -> Sequence[View]:
        formula = partial(self.score.expression, dtype=inputs[0].dtype)
        return attention.attend(ctx, self._scores(ctx, inputs), formula, inputs[2])


class AttentionSums(_OnScores):
    """For each of `terms`, that formula's values times a matrix. All are 0 wherever the softmax's weight is."""

    __props__ = ("pairs", "terms", "down", "score", "masks", "rounding")

    def __init__(
        self,
        pairs: int,
        terms: Sequence[Composite],
        down: Sequence[bool],
        score: Composite,
        masks: bool,
        rounding: str | None = None,
    ) -> None:
        self.pairs = pairs
        self.terms = tuple(terms)
        self.down = tuple(down)
        self.score = score
        self.masks = masks
        self.rounding = rounding

    def __str__(self) -> str:
        return f"AttentionSums{{{', '.join('down' if down else 'along' for down in self.down)}}}"

    def make_node(self, *inputs: Tensor) -> Node:
        return self.apply_to(inputs, *[inputs[0].dtype] * len(self.terms))

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        *batch, rows, columns = self._shape_of_scores(require, inputs)
        matrices = zip(self.down, inputs[2 * self.pairs :], strict=False)
        return [[*batch, columns if down else rows, matrix[-1]] for down, matrix in matrices]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        operands = self._operands(inputs)
        for k, shape in enumerate(self.shapes_of(node, inputs)):
            terms = self.terms[k].compute(operands, inputs[0].dtype.name)
            product = (terms.mT if self.down[k] else terms) @ inputs[2 * self.pairs + k]
            output_storage[k][0] = np.broadcast_to(product, ints(shape)).copy()

    def lower_to(self, ctx: Lowering, node: Node, *inputs: View) -> Sequence[View]:
        formulas = {term: partial(term.expression, dtype=inputs[0].dtype) for term in self.terms}
        sums = zip(self.terms, inputs[2 * self.pairs :], self.down, strict=False)
        wanted = [attention.Sum(formulas[term], matrix, down) for term, matrix, down in sums]
        return attention.add_up(ctx, self._scores(ctx, inputs), wanted)
