"""A choice that computes only the branch that it takes, and whose gradient does too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.math import cast, eq, neq
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.type import TensorType, as_tensor_variable, constant

Guard = tuple[tuple[Any, bool], ...]  # conditions, outermost first, each with the value that it must have


class IfElse(Op):
    """`(condition, *a, *b)` gives the `n_outs` values `a` if the scalar condition is not zero, else `b`.

    `live` marks a gradient that is zero unless the condition has that truth value.
    """

    __props__ = ("n_outs", "live")

    def __init__(self, n_outs: int = 1, live: bool | None = None, name: str | None = None) -> None:
        self.n_outs, self.live, self.name = n_outs, live, name

    def __str__(self) -> str:
        return "IfElse" + (f"{{{self.name}}}" if self.name else "")

    def make_node(self, condition: Any, *values: Any) -> Apply:
        condition = as_tensor_variable(condition)
        if condition.ndim:
            raise TypeError(f"ifelse: the condition must be a scalar, not a {condition.type}. For arrays, use switch.")
        if len(values) != 2 * self.n_outs:
            raise ValueError(f"{self}: expected {self.n_outs} values for each branch, got {len(values)} in all.")
        first, second = zip(*(_alike(*values[k :: self.n_outs]) for k in range(self.n_outs)), strict=True)
        return Apply(self, [condition, *first, *second], [x.type.make_variable() for x in first])

    def lazy_inputs(self, node: Apply, values: Sequence[Any]) -> Sequence[int]:
        """The positions of the inputs that are needed, given the values known so far."""
        if values[0] is None:
            return [0]
        first = 1 if values[0] else 1 + self.n_outs
        return [0, *range(first, first + self.n_outs)]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for cell, position in zip(output_storage, self.lazy_inputs(node, inputs)[1:], strict=True):
            cell[0] = inputs[position]

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return (0,)

    def lowers(self, node: Apply, device: Any) -> bool:
        """The linker only passes the values on, so they may stay on any device."""
        return all(getattr(x.type, "dense", False) and x.type.dtype in device.dtypes for x in node.outputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        outputs = range(self.n_outs)
        return [[False] * self.n_outs, *([j == k for j in outputs] for k in [*outputs, *outputs])]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        sides = [True] * self.n_outs + [False] * self.n_outs
        return [disconnected()] + [
            g if is_disconnected(g) else guarded(((inputs[0], side),), g, x)
            for side, g, x in zip(sides, [*output_grads] * 2, inputs[1:], strict=True)
        ]


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    a, b = (x if isinstance(x, Variable) and x.type.device is None else as_tensor_variable(x) for x in (a, b))
    if isinstance(a.type, TensorType) and isinstance(b.type, TensorType) and (a.dtype, a.ndim) == (b.dtype, b.ndim):
        pattern = [mine and theirs for mine, theirs in zip(a.broadcastable, b.broadcastable, strict=True)]
        return patternbroadcast(a, pattern), patternbroadcast(b, pattern)
    if a.type != b.type:
        raise TypeError(f"ifelse: the branches must have one type, but {a} is a {a.type} and {b} is a {b.type}.")
    return a, b


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """`then_branch` if the scalar `condition` is not zero, else `else_branch`. The other is not computed.

    The branches are two variables of one type, or two lists of them. Their shapes may differ.
    """
    first, second = (list(x) if isinstance(x, list | tuple) else [x] for x in (then_branch, else_branch))
    if len(first) != len(second):
        raise ValueError(f"ifelse: one branch has {len(first)} values, and the other {len(second)}.")
    outputs = IfElse(len(first), name=name)(condition, *first, *second, return_list=True) if first else []
    return type(then_branch)(outputs) if type(then_branch) in (list, tuple) else outputs[0]


def demands(nodes: Sequence[Apply], outputs: Iterable[Variable]) -> dict[Apply, frozenset[Any]]:
    """Of sorted `nodes`, those that only branches need; each with those branches, as (IfElse node, side) pairs."""
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return {}
    always, found = {x.owner for x in outputs}, dict[Apply, frozenset[Any]]()
    for node in reversed(nodes):
        for position, x in enumerate(node.inputs):
            if position and isinstance(node.op, IfElse):
                found[x.owner] = found.get(x.owner, frozenset()) | {(node, position <= node.op.n_outs)}
            elif node in always:
                always.add(x.owner)
            else:
                found[x.owner] = found.get(x.owner, frozenset()) | found[node]
    return {node: found[node] for node in nodes if node not in always}


# A gradient that enters a branch keeps its guard outermost all the way back, so none of its work is done unless the
# branch is taken. Pulling a zero back instead would cost as much, and could turn into NaN.


def guarded(guard: Guard, gradient: Any, like: Any) -> Any:
    """`gradient` where `guard` holds; elsewhere zeros, in the shape of `like`."""
    if not isinstance(getattr(gradient, "type", None), TensorType):
        return gradient
    for condition, side in reversed(guard):
        zeros = patternbroadcast(zeros_like(like, gradient.dtype), gradient.broadcastable)
        gradient = IfElse(1, side)(condition, *((gradient, zeros) if side else (zeros, gradient)))
    return gradient


def unguarded(gradients: Sequence[Any]) -> tuple[Guard, list[Any]]:
    """The guard that all of `gradients` start with, and what they are under it."""
    guard, gradients = [], list(gradients)
    while len(outermost := {_outermost(g) for g in gradients}) == 1 and (shared := outermost.pop()):
        guard.append(shared)
        gradients = [g.owner.inputs[1 if shared[1] else 2] for g in gradients]
    return tuple(guard), gradients


def _outermost(gradient: Any) -> tuple[Any, bool] | None:
    node = gradient.owner
    return (node.inputs[0], node.op.live) if node and isinstance(node.op, IfElse) and node.op.live is not None else None


def add_gradients(a: Any, b: Any, like: Any) -> Any:
    """a + b, guarded so that it counts as zero when both do."""
    if not (_outermost(a) and _outermost(b)):
        return a + b
    common, (a, b) = unguarded([a, b])
    (first, [x]), (second, [y]) = unguarded([a]), unguarded([b])
    if len(first) == len(second) == 1 and first[0][0] is second[0][0]:  # the two sides of one choice
        dtype = (a + b).dtype
        x, y = (x, y) if first[0][1] else (y, x)
        return guarded(common, IfElse()(first[0][0], cast(x, dtype), cast(y, dtype)), like)
    either = ((_holds(first) | _holds(second), True),) if first and second else ()
    return guarded((*common, *either), a + b, like)


def _holds(guard: Guard) -> Any:
    """Whether every condition has its value. An inner one is computed only if those outside it hold."""
    result = None
    for condition, side in reversed(guard):
        own = (neq if side else eq)(condition, 0)
        result = own if result is None else IfElse()(own, result, constant(False, dtype="bool"))
    return result
