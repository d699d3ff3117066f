"""Read the elementwise ops around a softmax as formulas of matrix products, for attention.py.

Tensors that line up with the scores may have their axes in any order. `Axes` says which axis of the scores each one
is, or None for one that is only broadcastable. The scores' own order is (..., rows, columns).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from symgraph.graph.basic import Apply, Constant
from symgraph.ops import math, rows
from symgraph.ops.alloc import Alloc
from symgraph.ops.dot import BatchedDot, Dot
from symgraph.ops.elemwise import DimShuffle, Elemwise, pad_left
from symgraph.ops.methods import Tensor
from symgraph.ops.scalar import NARROWINGS, Composite, Number, Operand, ScalarOp, ScalarStep
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.static import is_single
from symgraph.ops.subtensor import Cut, Subtensor
from symgraph.ops.tensor_op import Node, TensorOp, is_node_of, made_by

Axes: TypeAlias = tuple[int | None, ...]

T = TypeVar("T")

MOST_STEPS = 64


class NotAttention(Exception):
    """The graph around a softmax is not one that the fused ops can stand for."""


def _maker(x: Tensor) -> Node:
    node = x.owner
    assert is_node_of(node, TensorOp)
    return node


def shuffle_order(node: Apply | None) -> Sequence[int | str] | None:
    """As `dimshuffle` takes it, if the node only reorders axes and adds or drops broadcastable ones."""
    if is_node_of(node, DimShuffle):
        return node.op.new_order
    if not is_node_of(node, Subtensor) or any(entry not in (None, Cut()) for entry in node.op.idx_list):
        return None
    kept = iter(range(node.inputs[0].ndim))
    return [*["x" if entry is None else next(kept) for entry in node.op.idx_list], *kept]


def is_product(node: Apply | None) -> bool:
    return (
        is_node_of(node, TensorOp) and isinstance(node.op, Dot | BatchedDot) and min(x.ndim for x in node.inputs) >= 2
    )


def is_formula(node: Apply | None) -> bool:
    if not is_node_of(node, Elemwise) or type(node.op) is not Elemwise:
        return False
    return node.op.scalar_op.lowers([x.dtype for x in node.inputs], node.outputs[0].dtype)


class Aligned(NamedTuple):
    """A tensor, and how it lines up with the scores."""

    variable: Tensor
    axes: Axes

    @staticmethod
    def of(variable: Tensor, axes: Sequence[int | None]) -> Aligned:
        """In the one form that equal values share: seen through shuffles, and with no label on a broadcastable axis."""
        while (order := shuffle_order(variable.owner)) is not None:
            variable = _maker(variable).inputs[0]
            axes = [axes[order.index(k)] if k in order else None for k in range(variable.ndim)]
        pairs = zip(axes, variable.broadcastable, strict=True)
        return Aligned(variable, tuple([None if is_repeated else axis for axis, is_repeated in pairs]))

    def in_order(self, rank: int) -> Tensor:
        return self.variable.dimshuffle([self.axes.index(k) if k in self.axes else "x" for k in range(rank)])

    def inputs(self) -> list[Aligned]:
        """Those of the elementwise node that computes it."""
        return [Aligned.of(x, self.axes) for x in _maker(self.variable).inputs]


class Pair(NamedTuple):
    """A product of (..., rows, depth) and (..., columns, depth)."""

    left: Aligned
    right: Aligned


class Step(NamedTuple):
    """One elementwise op of a formula."""

    op: ScalarOp
    dtype: str
    operands: tuple[Value, ...]

    def __eq__(self, other: object) -> bool:  # comparing operands would take time that doubles with each step
        return self is other

    def __hash__(self) -> int:
        return id(self)


Value: TypeAlias = Step | Pair | Aligned | Number  # an `Aligned` is an extra


class Formulas:
    """The values of score-like tensors, in terms of products and extras. `steps` are in order.

    `dtype` is that of the products and of each formula's value. It is float32 where the graph has halves.
    """

    def __init__(self, rank: int, dtype: str) -> None:
        self.rank = rank
        self.dtype = dtype
        self.known: dict[Aligned, Value] = {}
        self.steps: list[Step] = []

    def step(self, op: Elemwise, dtype: str, *operands: Value) -> Step:
        if len(self.steps) >= MOST_STEPS:
            raise NotAttention
        self.steps.append(Step(op.scalar_op, dtype, operands))
        return self.steps[-1]

    def computes(self, x: Tensor) -> bool:
        return x.type.element.compute == self.dtype

    def uncast(self, x: Aligned) -> Aligned:
        """What it was before any casts between halves and float32."""
        while is_node_of(node := x.variable.owner, Elemwise) and node.op.scalar_op.is_cast:
            if not (self.computes(x.variable) and self.computes(node.inputs[0])):
                break
            [x] = x.inputs()
        return x

    def is_whole(self, x: Aligned) -> bool:
        """Whether it differs along both rows and columns, so is too large to store."""
        return {self.rank - 2, self.rank - 1} <= set(x.axes)

    def value(self, root: Aligned) -> Value:
        pending = [root]
        while pending:
            x = pending[-1]
            if x in self.known:
                pending.pop()
            elif len(pending) > 4 * MOST_STEPS:
                raise NotAttention
            elif not self.is_whole(x) or not is_formula(x.variable.owner):
                self.known[x] = self._leaf(x)
            elif missing := [each for each in x.inputs() if each not in self.known]:
                pending += missing
            else:
                assert is_node_of(x.variable.owner, Elemwise)
                operands = [self.known[each] for each in x.inputs()]
                self.known[x] = self.step(x.variable.owner.op, x.variable.dtype, *operands)
        return self.known[root]

    def _leaf(self, x: Aligned) -> Value:
        variable = x.variable
        if isinstance(variable, Constant) and is_single(variable):
            return Number(variable.data.tobytes(), variable.dtype)
        if not self.is_whole(x):
            return x
        if is_product(variable.owner) and self.computes(variable) and self.is_whole(x._replace(axes=x.axes[-2:])):
            return self._pair(x)
        if (fill := made_by(variable, Alloc)) and is_single(fill.inputs[0]):
            return self.step(math.second, variable.dtype, *[self._edge(x, self.rank - k) for k in (1, 2)])
        return x

    def _pair(self, x: Aligned) -> Pair:
        left, right = _maker(x.variable).inputs
        *batch, first, _ = x.axes
        row, depth = self.rank - 2, self.rank - 1
        factors = Aligned.of(left, [*batch, row, depth]), Aligned.of(right, [*batch, depth, row])
        return Pair(*factors) if first == row else Pair(*factors[::-1])

    def _edge(self, fill: Aligned, dropped: int) -> Aligned:
        """One row or column of an array that repeats a number. Its size is still checked."""
        value, *whole = _maker(fill.variable).inputs
        axes = [None if axis == dropped else axis for axis in fill.axes]
        sizes = [1 if axis is None else size for axis, size in zip(axes, whole, strict=True)]
        edge = patternbroadcast(Alloc()(pad_left(value, len(axes)), *sizes), [axis is None for axis in axes])
        return Aligned.of(edge, axes)

    def under(self, roots: Sequence[Value]) -> list[Value]:
        """The roots and all that they are computed from: steps last, in order."""
        found = dict.fromkeys(roots)
        for step in reversed(self.steps):
            if step in found:
                found.update(dict.fromkeys(step.operands))
        return [*[x for x in found if not isinstance(x, Step)], *[step for step in self.steps if step in found]]

    def composite(self, root: Value, leaves: Sequence[Value]) -> Composite:
        steps = [x for x in self.under([root]) if isinstance(x, Step)]
        if not steps or steps[-1].dtype != self.dtype:  # a half is then not rounded
            steps.append(Step(math.identity.scalar_op, self.dtype, (root,)))
        positions = {x: k for k, x in enumerate([*leaves, *steps])}

        def operand(x: Value) -> Operand:
            return x if isinstance(x, Number) else positions[x]

        listed: list[ScalarStep] = [(op, dtype, tuple(map(operand, operands))) for op, dtype, operands in steps]
        return Composite(len(leaves), listed)

    # Properties of a formula

    def only_masks(self, score: Value) -> bool:
        """Whether what it gives for a product of 0 tells which scores are too low to count."""
        moving: set[Value] = {x for x in self.under([score]) if isinstance(x, Pair)}
        for step in self.under([score]):
            if isinstance(step, Step) and (places := [k for k, x in enumerate(step.operands) if x in moving]):
                if len(places) > 1 or places[0] not in ((0,) if _converts(step.op) else _GENTLE.get(step.op, ())):
                    return False
                moving.add(step)
        return any(isinstance(x, Aligned) and self.rank - 1 in x.axes for x in self.under([score]))

    def vanishing_with(self, weight: Step) -> set[Value]:
        """The values that are 0 wherever `weight` is."""
        found: set[Value] = {weight}
        for step in self.steps:
            is_zero = [x in found or (isinstance(x, Number) and x.value == 0) for x in step.operands]
            needed: Sequence[tuple[int, ...]] = [(0,)] if _converts(step.op) else _ZERO_IF.get(step.op, [])
            if any(all(is_zero[k] for k in places) for places in needed):
                found.add(step)
        return found


def _converts(op: ScalarOp) -> bool:
    return op.is_cast or op in NARROWINGS.values()


def _by_scalar_op(table: Mapping[Elemwise, T]) -> dict[ScalarOp, T]:
    return {op.scalar_op: entry for op, entry in table.items()}


# The operands in which a moderate change makes no great one to the result.
_GENTLE: dict[ScalarOp, tuple[int, ...]] = _by_scalar_op(
    {
        **dict.fromkeys([math.plus, math.sub, math.times, math.maximum, math.minimum], (0, 1)),
        **dict.fromkeys([math.true_div, math.neg, math.tanh, math.clip, math.identity], (0,)),
        math.switch: (1, 2),
    }
)
# The sets of operands that make the result 0 if they all are.
_ZERO_IF: dict[ScalarOp, Sequence[tuple[int, ...]]] = _by_scalar_op(
    {
        **dict.fromkeys([math.times, rows.strong_mul, rows.masked_mul], ((0,), (1,))),
        **dict.fromkeys([math.plus, math.sub], ((0, 1),)),
        **dict.fromkeys([math.true_div, rows.strong_div, math.neg, math.identity], ((0,),)),
        math.switch: ((1, 2),),
        math.second: ((1,),),
    }
)
