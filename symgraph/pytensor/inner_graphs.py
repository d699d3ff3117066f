"""Rules for the ops that hold another op or a graph, loops aside."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import pytensor.graph.basic as theirs
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse, LazyIfElse
from pytensor.tensor.blockwise import Blockwise

import symgraph.tensor as T
from symgraph.graph.basic import Variable
from symgraph.ops import ifelse
from symgraph.ops.methods import Tensor
from symgraph.ops.vmap.interface import vmap
from symgraph.pytensor.translation import by_rule, rule, translate
from symgraph.pytensor.variables import conformed


@rule(OpFromGraph, takes_opaque=True)
def inlined(node: theirs.Apply, *inputs: Variable) -> list[Variable]:
    return translate(node.op.fgraph, inputs)


@rule(IfElse, takes_opaque=True)
def choice(node: theirs.Apply, condition: Tensor, *values: Variable) -> Sequence[Variable]:
    alike = [conformed(value, x) for value, x in zip(values, node.outputs * 2, strict=True)]
    return ifelse.IfElse(len(node.outputs)).make_node(condition, *alike).outputs


@rule(LazyIfElse, takes_opaque=True)
def choice_of_graphs(node: theirs.Apply, condition: Tensor, *inputs: Variable) -> Sequence[Variable]:
    branches = node.op.true_branch, node.op.false_branch
    return choice(node, condition, *[value for branch in branches for value in translate(branch.fgraph, inputs)])


@rule(Blockwise)
def blockwise(node: theirs.Apply, *inputs: Tensor) -> Sequence[Variable]:
    return _mapped(node.op._create_dummy_core_node(node.inputs), node.op.batch_ndim(node), inputs)


def _mapped(core: theirs.Apply, batch_rank: int, inputs: Sequence[Tensor]) -> Sequence[Variable]:
    """A `vmap` for each batch axis, over the inputs that are not broadcast along it."""
    if not batch_rank:
        return by_rule(core, [conformed(value, x) for value, x in zip(inputs, core.inputs, strict=True)])
    one_example = partial(_mapped, core, batch_rank - 1)
    shared = {k: x.dimshuffle(range(1, x.ndim)) for k, x in enumerate(inputs) if x.broadcastable[0]}
    stacks = {k: x for k, x in enumerate(inputs) if k not in shared}
    if not stacks:
        return [T.shape_padleft(x) for x in one_example(list(shared.values()))]

    def with_shared(*examples: Tensor) -> list[Variable]:
        values = shared | dict(zip(stacks, examples, strict=True))
        return list(one_example([values[k] for k in range(len(inputs))]))

    results: list[Variable] = vmap(with_shared)(*stacks.values())
    return results
