"""Use a factorisation directly, rather than the inverse made from it."""

from __future__ import annotations

from typing import NamedTuple

from symgraph.graph.basic import Constant
from symgraph.graph.fgraph import FunctionGraph
from symgraph.ops.dot import BatchedDot, Dot, SameSize
from symgraph.ops.elemwise import DimShuffle
from symgraph.ops.linalg.solve import MatrixInverse, Solve
from symgraph.ops.linalg.stacks import transposed
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import MakeVector, Reshape, Shape_i, patternbroadcast, reshape
from symgraph.ops.static import static_elements
from symgraph.ops.tensor_op import Node, is_node_of, made_by
from symgraph.opt.inferred_shapes import InferredShapes
from symgraph.opt.match import used_once, with_inputs
from symgraph.opt.registry import rewrite


class Inverse(NamedTuple):
    """That of each matrix of `of`."""

    of: Tensor
    on_error: str

    def times(self, right: Tensor) -> Tensor:
        return Solve(on_error=self.on_error)(self.of, right)

    def after(self, left: Tensor) -> Tensor:
        solve = Solve(trans=True, on_error=self.on_error)
        return solve(self.of, left) if left.ndim == 1 else transposed(solve(self.of, transposed(left)))


def _size_key(size: Tensor) -> object:
    """What equal sizes share, even before they are merged."""
    if isinstance(size, Constant):
        return int(size.data)
    return (node.op, node.inputs[0]) if (node := made_by(size, Shape_i)) else size


def _keeps_sides(fgraph: FunctionGraph, node: Node, count: int) -> bool:
    """Whether the last `count` sizes that a reshape of square matrices asks for are their side."""
    x, shape = node.inputs
    if x.ndim < 2 or node.outputs[0].ndim < count:
        return False
    made = made_by(shape, MakeVector)
    asked = list(map(_size_key, made.inputs)) if made else static_elements(shape)
    sides = list(map(_size_key, InferredShapes(fgraph, [])[x][-2:]))
    return asked is not None and all(size in sides for size in asked[-count:])


def _move_behind(x: Tensor) -> Node | None:
    """The node that computes `x`, if it only rearranges its first input."""
    return made_by(x, DimShuffle) or made_by(x, SameSize) or made_by(x, Reshape)


def _as_inverse(fgraph: FunctionGraph, x: Tensor) -> Inverse | None:
    """`x` as an inverse that nothing else needs, seen through the ops that move matrices only as wholes."""
    moves: list[Node] = []
    while used_once(fgraph, x) and (move := _move_behind(x)):
        moves.append(move)
        x = move.inputs[0]
    inverse = made_by(x, MatrixInverse)
    if inverse is None or not used_once(fgraph, x):
        return None
    [a] = inverse.inputs
    for node in reversed(moves):
        if is_node_of(node, DimShuffle) and set(node.op.new_order[-2:]) != {a.ndim - 2, a.ndim - 1}:
            return None
        if is_node_of(node, Reshape) and not _keeps_sides(fgraph, node, 2):
            return None
        a = with_inputs(node, [a, *node.inputs[1:]])
    return Inverse(a, inverse.op.on_error)


def _stack_as_rows(fgraph: FunctionGraph, left: Tensor, right: Tensor) -> Tensor | None:
    """A stack times one matrix or vector is a plain product, with the rows of all its matrices on the left."""
    node = made_by(left, Reshape)
    if node is None or left.ndim != 2 or not used_once(fgraph, left):
        return None
    inverse = _as_inverse(fgraph, node.inputs[0])
    if inverse is None or not _keeps_sides(fgraph, node, 1):
        return None
    columns = [Shape_i(1)(right)] if right.ndim == 2 else []
    return reshape(inverse.times(right), [node.inputs[1][0], *columns])


@rewrite([Dot, BatchedDot], "stabilize", "blas")
def inv_as_solve(fgraph: FunctionGraph, node: Node) -> Tensor | None:
    """A product with an inverse that nothing else needs is a solve, which is quicker and more accurate."""
    left, right = node.inputs
    solution: Tensor | None
    if inverse := _as_inverse(fgraph, left):
        solution = inverse.times(right)
    elif inverse := _as_inverse(fgraph, right):
        solution = inverse.after(left)
    else:
        solution = _stack_as_rows(fgraph, left, right)
    return None if solution is None else patternbroadcast(solution, node.outputs[0].broadcastable)
