"""Find softmax(formula(q k')) v and its gradients, however they are spelled, and compute them without the scores.

It starts from the softmax. Everything that reads the weights must end, by way of shuffles and elementwise ops, in a
matrix product, or in the sum that the softmax's own gradient takes. Otherwise the graph is left as it is.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from symgraph.graph.basic import Apply, building
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.walk import ancestors
from symgraph.ops import math
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.nnet.fused_attention import Attention, AttentionSums
from symgraph.ops.nnet.softmax import Softmax
from symgraph.ops.reduce import Sum
from symgraph.ops.rows import strong_mul
from symgraph.ops.shape import Rebroadcast, Reshape, patternbroadcast
from symgraph.ops.tensor_op import Node, TensorOp, is_node_of
from symgraph.opt.registry import rewrite
from symgraph.opt.score_formulas import (
    MOST_STEPS,
    Aligned,
    Axes,
    Formulas,
    NotAttention,
    Pair,
    Step,
    Value,
    is_formula,
    is_product,
    shuffle_order,
)


class Sink(NamedTuple):
    """A product of score-like `terms` and a `matrix`. The last axis of the scores labels the matrix's own."""

    result: Tensor
    axes: Axes  # of the result, among those of the sum that is to replace it
    terms: Aligned
    matrix: Aligned
    down: bool


class RowSum(NamedTuple):
    """A variable that sums `terms` along each row of the scores."""

    result: Tensor
    axes: Axes
    terms: Aligned


def _scores(softmax: Apply[Softmax, Tensor]) -> tuple[Formulas, Axes, Value]:
    """The rows are whichever axis makes the softmax's argument a formula of one product."""
    [x] = softmax.inputs
    columns = softmax.op.axis % x.ndim
    for rows in reversed(range(x.ndim)):
        if rows == columns or x.broadcastable[rows]:
            continue
        order = [*[axis for axis in range(x.ndim) if axis not in (rows, columns)], rows, columns]
        axes = tuple(map(order.index, range(x.ndim)))
        formulas = Formulas(x.ndim, x.type.element.compute)
        score = formulas.value(Aligned.of(x, axes))
        if sum(isinstance(each, Pair) for each in formulas.under([score])) == 1:
            return formulas, axes, score
    raise NotAttention


class _Match:
    def __init__(self, fgraph: FunctionGraph, softmax: Apply[Softmax, Tensor]) -> None:
        self.fgraph = fgraph
        self.formulas, axes, self.score = _scores(softmax)
        self.rank = self.formulas.rank
        self.weights = Aligned.of(softmax.outputs[0], axes)
        self.sinks: list[Sink] = []
        self.row_sums: list[RowSum] = []
        self._follow_readers()

    # What reads the weights

    def _follow_readers(self) -> None:
        axes_of = {self.weights.variable: self.weights.axes}
        pending = [self.weights.variable]
        for x in pending:
            for reader, position in self.fgraph.clients[x]:
                if not is_node_of(reader, TensorOp):
                    raise NotAttention
                axes = self._read(reader, position, axes_of[x])
                if axes is not None and reader.outputs[0] not in axes_of:
                    axes_of[reader.outputs[0]] = axes
                    pending.append(reader.outputs[0])
                elif axes is not None and axes_of[reader.outputs[0]] != axes:
                    raise NotAttention

    def _read(self, node: Node, position: int, axes: Axes) -> Axes | None:
        """Note a reader of a score-like tensor. If its result is score-like too, return that one's axes."""
        if (order := shuffle_order(node)) is not None:
            return tuple([None if isinstance(k, str) else axes[k] for k in order])
        x = node.inputs[position]
        if is_formula(node) and node.outputs[0].broadcastable == x.broadcastable:
            return axes
        if is_product(node):
            self.sinks.append(self._sink(node, position, axes))
        elif is_node_of(node, Sum) and [axes[k] for k in node.op.axes] == [self.rank - 1]:
            kept = tuple([axis for axis in axes if axis != self.rank - 1])
            self.row_sums.append(RowSum(node.outputs[0], kept, Aligned.of(x, axes)))
        else:
            raise NotAttention
        return None

    def _sink(self, node: Node, position: int, axes: Axes) -> Sink:
        [result] = node.outputs
        row, last = self.rank - 2, self.rank - 1
        *batch, first, second = axes
        is_wider = result.broadcastable[:-2] != node.inputs[position].broadcastable[:-2]
        if {first, second} != {row, last} or is_wider or not self.formulas.computes(result):
            raise NotAttention
        summed = first if position else second
        own = (*batch, last, row) if position else (*batch, row, last)
        terms = Aligned.of(node.inputs[position], axes)
        return Sink(result, own, terms, Aligned.of(node.inputs[1 - position], own), down=summed == row)

    def _summed_pair(self, row_sum: RowSum) -> Pair:
        """The sum must be that of the weights times a product, g v'. Then it is the sum of g times the output."""
        node = row_sum.terms.variable.owner
        if node is None or node.op not in (strong_mul, math.times) or self.weights not in row_sum.terms.inputs():
            raise NotAttention
        others = [x for x in row_sum.terms.inputs() if x != self.weights]
        if len(others) != 1 or not isinstance(pair := self.formulas.value(self.formulas.uncast(others[0])), Pair):
            raise NotAttention
        return pair

    # What replaces them

    def _factor(self, x: Aligned) -> Tensor:
        return math.cast(x.in_order(self.rank), self.formulas.dtype)

    def _rounding(self, results: list[Sink]) -> str | None:
        """The half dtype that the output has, or that all which reads it gives it after moving or masking it."""
        dtypes = set()
        pending = [sink.result for sink in results]
        for x in pending:
            if x.type.element.is_half:
                dtypes.add(x.dtype)
                continue
            for reader, _ in self.fgraph.clients[x]:
                if not is_node_of(reader, TensorOp) or len(pending) > MOST_STEPS:
                    return None
                if not reader.op.reads_shape_only:
                    if not _only_passes_on(reader):
                        return None
                    pending.append(reader.outputs[0])
        return str(dtypes.pop()) if len(dtypes) == 1 else None

    def _inputs(self, pairs: list[Pair], matrices: list[Aligned], extras: list[Aligned]) -> list[Tensor]:
        inputs = [self._factor(x) for x in (*[side for pair in pairs for side in pair], *matrices)]
        inputs += [x.in_order(self.rank) for x in extras]
        if not {sink.result for sink in self.sinks}.isdisjoint(ancestors(inputs)):
            raise NotAttention
        return inputs

    def _leaves(self, roots: list[Value]) -> tuple[list[Pair], list[Aligned]]:
        found = self.formulas.under(roots)
        return [x for x in found if isinstance(x, Pair)], [x for x in found if isinstance(x, Aligned)]

    def _own(self, x: Tensor) -> Aligned:
        return Aligned.of(x, range(self.rank))

    def replacements(self) -> list[tuple[Tensor, Tensor]]:
        formulas = self.formulas
        dtype = formulas.dtype
        summed = [self._summed_pair(row_sum) for row_sum in self.row_sums]
        plain = [sink for sink in self.sinks if formulas.uncast(sink.terms) == self.weights and not sink.down]
        candidates = [*[pair.right for pair in summed], *[sink.matrix for sink in plain]]
        if not candidates or any(pair.right != candidates[0] for pair in summed):
            raise NotAttention
        values = candidates[0]
        results = [sink for sink in plain if sink.matrix == values]
        self.sinks = [sink for sink in self.sinks if sink not in results]

        masks = formulas.only_masks(self.score)
        pairs, extras = self._leaves([self.score])
        rounding = self._rounding(results or self.sinks)
        forward = Attention(formulas.composite(self.score, [*pairs, *extras]), masks, rounding)
        out, top, scale = forward.results(*self._inputs(pairs, [values], extras))
        found = [(sink.result, _as_in(sink, out)) for sink in results]

        shifted = formulas.step(math.sub, dtype, self.score, self._own(top))
        weight = formulas.step(math.times, dtype, formulas.step(math.exp, dtype, shifted), self._own(scale))
        formulas.known[self.weights] = weight
        for row_sum, pair in zip(self.row_sums, summed, strict=True):
            total = strong_mul(self._factor(pair.left), out).sum(-1, dtype=row_sum.result.dtype)
            found.append((row_sum.result, _as_in(row_sum, total)))
        return found + (self._other_sums(weight, masks, rounding) if self.sinks else [])

    def _other_sums(self, weight: Step, masks: bool, rounding: str | None) -> list[tuple[Tensor, Tensor]]:
        formulas = self.formulas
        terms = [formulas.value(sink.terms) for sink in self.sinks]
        if not formulas.vanishing_with(weight).issuperset(terms):
            raise NotAttention
        pairs, extras = self._leaves(terms)
        leaves: list[Value] = [*pairs, *extras]
        composites = [formulas.composite(term, leaves) for term in terms]
        down = [sink.down for sink in self.sinks]
        op = AttentionSums(len(pairs), composites, down, formulas.composite(self.score, leaves), masks, rounding)
        sums = op.results(*self._inputs(pairs, [sink.matrix for sink in self.sinks], extras))
        return [(sink.result, _as_in(sink, total)) for sink, total in zip(self.sinks, sums, strict=True)]


def _only_passes_on(node: Node) -> bool:
    if is_node_of(node, Elemwise):
        return node.op.scalar_op.is_cast or node.op == math.switch
    return shuffle_order(node) is not None or isinstance(node.op, Reshape | Rebroadcast)


def _as_in(reader: Sink | RowSum, value: Tensor) -> Tensor:
    """`value`, with the axes and the dtype of the reader's result."""
    shuffled = math.cast(value, reader.result.dtype).dimshuffle(["x" if axis is None else axis for axis in reader.axes])
    return patternbroadcast(shuffled, reader.result.broadcastable)


@rewrite(None, "blas", tags=["attention"])
def fuse_attention(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if is_node_of(node, Softmax) and node in fgraph.apply_nodes and node.outputs[0].type.element.is_float:
            building.line = node.line
            with suppress(NotAttention):
                for old, new in _Match(fgraph, node).replacements()[::-1]:
                    fgraph.replace(old, new, "fuse_attention")
