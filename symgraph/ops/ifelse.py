"""A choice that computes only the branch that it takes, and whose gradient does too."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.graph.compound import CompoundType
from symgraph.graph.op import Cell, Op, fits
from symgraph.kernel.target import Target
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import is_disconnected
from symgraph.ops.inferred_sizes import common_size
from symgraph.ops.listed import OneOrMany, listed, shaped_like
from symgraph.ops.math import cast, eq, neq, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import patternbroadcast, sizes_of, specify_shape, with_axes_of
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable, common_shape, constant, is_tensor


def as_host_variable(x: TensorLike) -> Variable:
    """A variable of any type as it is, unless it is on a device; a value as a tensor."""
    if isinstance(x, Variable) and x.type.device is None:
        return x
    if isinstance(x, Variable) and isinstance(x.type, CompoundType):
        return x.type.to_host(x)
    return as_tensor_variable(x)


class IfElse(Op):
    """`(condition, *a, *b)` gives the `n_outs` values `a` if the scalar condition is not zero, else `b`.

    `live` marks a gradient that is zero unless the condition has that truth value.
    """

    __props__ = ("n_outs", "live")
    batches_size_inputs = True

    def __init__(self, n_outs: int = 1, live: bool | None = None, name: str | None = None) -> None:
        self.n_outs = n_outs
        self.live = live
        self.name = name

    def __str__(self) -> str:
        return f"IfElse{{{self.name}}}" if self.name else "IfElse"

    def make_node(self, condition: TensorLike, *values: TensorLike) -> Apply:
        condition = as_tensor_variable(condition)
        if condition.ndim:
            raise TypeError(f"ifelse: the condition must be a scalar, not a {condition.type}. For arrays, use switch.")
        if len(values) != 2 * self.n_outs:
            raise ValueError(f"{self}: expected {self.n_outs} values for each branch, got {len(values)} in all.")
        pairs = [_alike(a, b) for a, b in zip(values[: self.n_outs], values[self.n_outs :], strict=True)]
        inputs = [condition, *(a for a, _ in pairs), *(b for _, b in pairs)]
        return Apply(self, inputs, [_either(a, b) for a, b in pairs])

    def lazy_inputs(self, node: Apply, values: Sequence[object]) -> Sequence[int]:
        if values[0] is None:
            return [0]
        first = 1 if values[0] else 1 + self.n_outs
        return [0, *range(first, first + self.n_outs)]

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        for cell, position in zip(output_storage, self.lazy_inputs(node, inputs)[1:], strict=True):
            cell[0] = inputs[position]

    def size_inputs(self, node: Apply) -> Sequence[int]:
        """The host reads the condition as it would a size, unless that is on a device."""
        return (0,) if node.inputs[0].type.device is None else ()

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        pairs = [(1 + k, 1 + k + self.n_outs) for k in range(self.n_outs)]
        if not all(is_tensor(x) and x.type.device is None for x in node.outputs):
            return None
        if batch.mapped[0]:
            return batch.of(*[_both_computed(*[node.inputs[k] for k in (0, a, b)]) for a, b in pairs])
        values = list(batch.inputs)
        for a, b in pairs:
            if batch.mapped[a] or batch.mapped[b]:
                values[a] = batch.stacked(a)
                values[b] = batch.stacked(b)
        outputs: list[Variable] = self(*values, return_list=True)
        return outputs

    def lowers(self, node: Apply, device: Target) -> bool:
        """The linker makes the choice, and the values may stay on any device."""
        return all(fits(x, device) for x in node.outputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        positions = range(self.n_outs)
        branch = [[j == k for j in positions] for k in positions]
        return [[True] * self.n_outs, *branch, *branch]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        condition, *values = inputs
        grads: list[Variable | None] = [None]  # the result is a step function of the condition
        for side, branch in ((True, values[: self.n_outs]), (False, values[self.n_outs :])):
            guard = (Condition(condition, side),)
            for x, g in zip(branch, output_grads, strict=True):
                grads.append(g if is_disconnected(g) else guarded(guard, g, x))
        return grads


def _both_computed(condition: Variable, a: Variable, b: Variable) -> Tensor:
    """The choice as a switch, for examples whose conditions differ."""
    message = "where examples choose between them, branches must have one shape; but axis %d has {} and {}."
    pairs = enumerate(zip(sizes_of(as_tensor_variable(a)), sizes_of(as_tensor_variable(b)), strict=True))
    sizes = [common_size("ifelse", pair, [message % axis]) for axis, pair in pairs]
    return switch(condition, specify_shape(a, sizes) if sizes else a, b)


def _alike(first: TensorLike, second: TensorLike) -> tuple[Variable, Variable]:
    """Two branches, with types that differ at most in their sizes."""
    a = as_host_variable(first)
    b = as_host_variable(second)
    if is_tensor(a) and is_tensor(b) and a.dtype == b.dtype and a.ndim == b.ndim:
        pattern = [mine and theirs for mine, theirs in zip(a.broadcastable, b.broadcastable, strict=True)]
        return patternbroadcast(a, pattern), patternbroadcast(b, pattern)
    if a.type != b.type:
        raise TypeError(f"ifelse: the branches must have one type, but {a} is a {a.type} and {b} is a {b.type}.")
    return a, b


def _either(a: Variable, b: Variable) -> Variable:
    """A new variable with the sizes that both have."""
    if is_tensor(a) and is_tensor(b) and a.type.shape != b.type.shape:
        return a.type.clone(shape=common_shape(a.type.shape, b.type.shape)).make_variable()
    return a.type.make_variable()


@overload
def ifelse(condition: TensorLike, then_branch: Tensor, else_branch: TensorLike, name: str | None = None) -> Tensor: ...
@overload
def ifelse(condition: TensorLike, then_branch: TensorLike, else_branch: TensorLike, name: str | None = None) -> Any: ...
def ifelse(
    condition: TensorLike, then_branch: TensorLike, else_branch: TensorLike, name: str | None = None
) -> OneOrMany[Variable]:
    """`then_branch` if the scalar `condition` is not zero, else `else_branch`. The other is not computed.

    The branches are two variables of one type, or two lists of them. Their shapes may differ, and the result's type
    has the sizes on which they agree.
    """
    first: list[TensorLike] = listed(then_branch)
    second: list[TensorLike] = listed(else_branch)
    if len(first) != len(second):
        raise ValueError(f"ifelse: one branch has {len(first)} values, and the other {len(second)}.")
    outputs: list[Variable] = []
    if first:
        outputs = IfElse(len(first), name=name)(condition, *first, *second, return_list=True)
    return shaped_like(then_branch, outputs)


Branches: TypeAlias = frozenset[tuple[Apply, bool]]  # each is an IfElse node, and whether it is the first branch


def demands(nodes: Sequence[Apply], outputs: Iterable[Variable], eager: Container[Apply] = ()) -> dict[Apply, Branches]:
    """Of sorted `nodes`, those that only branches need; each with those branches. `eager` choices count as none."""
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return {}
    always = {x.owner for x in outputs}
    found: dict[Apply | None, Branches] = {}
    for node in reversed(nodes):
        for position, x in enumerate(node.inputs):
            if position and isinstance(node.op, IfElse) and node not in eager:
                branch = node, position <= node.op.n_outs
                found[x.owner] = found.get(x.owner, frozenset()) | {branch}
            elif node in always:
                always.add(x.owner)
            else:
                found[x.owner] = found.get(x.owner, frozenset()) | found[node]
    return {node: found[node] for node in nodes if node not in always}


# A gradient that enters a branch keeps its guard outermost all the way back, so none of its work is done unless the
# branch is taken. Pulling a zero back instead would cost as much, and could turn into NaN.


class Condition(NamedTuple):
    """A scalar, and the truth value that it must have."""

    scalar: Variable
    side: bool


Guard: TypeAlias = tuple[Condition, ...]  # outermost first


def guarded(guard: Guard, gradient: Variable, like: Variable) -> Variable:
    """`gradient` where `guard` holds; elsewhere zeros, in the shape of `like`."""
    if not guard or not is_tensor(gradient):
        return gradient
    result = gradient
    if is_tensor(like) and gradient.type.shape != like.type.shape:
        # What the gradient's type says of its sizes need hold only under the guard, and so may what `like`'s demands.
        inner, [bare] = unguarded([gradient])
        guard += inner
        result = with_axes_of(bare, like.type)
    for condition, side in reversed(guard):
        zeros = patternbroadcast(zeros_like(like, result.dtype), result.broadcastable)
        branches = (result, zeros) if side else (zeros, result)
        result = IfElse(1, side)(condition, *branches)
    return result


def unguarded(gradients: Sequence[Variable]) -> tuple[Guard, list[Variable]]:
    """The guard that all of `gradients` start with, and what they are under it."""
    guard: Guard = ()
    bare = list(gradients)
    while True:
        outermost = {_outermost(g) for g in bare}
        shared = outermost.pop() if len(outermost) == 1 else None
        if shared is None:
            return guard, bare
        guard += (shared,)
        position = 1 if shared.side else 2
        bare = [g.owner.inputs[position] for g in bare if g.owner is not None]


def _outermost(gradient: Variable) -> Condition | None:
    node = gradient.owner
    if node is None or not isinstance(node.op, IfElse) or node.op.live is None:
        return None
    return Condition(node.inputs[0], node.op.live)


def sum_of(a: Variable, b: Variable) -> Variable:
    """a + b, for gradients of any type: sparse matrices and users' own variables define the operator too."""
    total: Variable = a + b  # type: ignore[operator]
    return total


def add_gradients(a: Variable, b: Variable, like: Variable) -> Variable:
    """a + b, guarded so that it counts as zero when both do."""
    if _outermost(a) is None or _outermost(b) is None:
        return sum_of(a, b)
    common, [a, b] = unguarded([a, b])
    a_guard, [bare_a] = unguarded([a])
    b_guard, [bare_b] = unguarded([b])
    total = as_tensor_variable(sum_of(a, b))
    if len(a_guard) == len(b_guard) == 1 and a_guard[0].scalar is b_guard[0].scalar:  # the two sides of one choice
        condition, a_is_first = a_guard[0]
        branches = [cast(x, total.dtype) for x in (bare_a, bare_b)]
        if not a_is_first:
            branches.reverse()
        return guarded(common, IfElse()(condition, *branches), like)
    if a_guard and b_guard:
        common += (Condition(_holds(a_guard) | _holds(b_guard), True),)
    return guarded(common, total, like)


def _holds(guard: Guard) -> Tensor:
    """Whether every condition has its value. An inner one is computed only if those outside it hold."""
    *outer, result = [neq(condition, 0) if side else eq(condition, 0) for condition, side in guard]
    for holds in reversed(outer):
        result = ifelse(holds, result, constant(False, dtype="bool"))
    return result
