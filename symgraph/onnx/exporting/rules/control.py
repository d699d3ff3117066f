"""Branches and loops."""

from __future__ import annotations

import symgraph.tensor as T
from symgraph.graph.basic import Variable
from symgraph.onnx.exporting.nodes import Call, Standard, Subgraph, converted, rule, standard, typed
from symgraph.onnx.exporting.rules.indexing import gather
from symgraph.onnx.standard import UnsupportedError
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.ifelse import IfElse
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.op import Scan
from symgraph.ops.type import is_tensor


@rule(OpFromGraph)
def inline(c: Call[OpFromGraph], *inputs: Tensor) -> list[Tensor]:
    return [T.as_tensor_variable(x) for x in c.op.expand(inputs)]


@rule(IfElse)
def branch(c: Call[IfElse], condition: Tensor, *values: Tensor) -> list[Tensor]:
    count = len(c.outputs)
    branches = {"then_branch": Subgraph([], values[:count]), "else_branch": Subgraph([], values[count:])}
    return Standard("If", branches).on([converted(condition, "bool")], c.outputs)


@rule(Scan)
def loop(c: Call[Scan], steps: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Always a Loop, which unlike ONNX's Scan may have no sequences, no steps, or an early end."""
    op = c.op
    body = op.body
    inner = [x for x in [*body.inputs, *body.outputs] if not is_tensor(x)]
    if inner:
        raise UnsupportedError(f"ONNX cannot compute with a {inner[0].type}.")
    starts, sequences, constants = body.split_inputs(inputs)
    count = converted(steps, "int64")
    number = typed("int64", 0)
    goes_on = typed("bool", 0)
    row = count - 1 - number if op.reverse else number
    bindings: dict[Variable, Tensor] = dict(zip(body.constants, constants, strict=True))
    bindings |= {x: gather(sequence, row, 0) for x, sequence in zip(body.elements, sequences, strict=True)}
    carries = [T.as_tensor_variable(x) for x in body.carries]
    updates, values, stop = body.split_outputs([T.as_tensor_variable(x) for x in body.outputs])
    step = Subgraph(
        [number, goes_on, *carries], [goes_on if stop is None else T.eq(stop, 0), *updates, *values], bindings
    )
    node = Standard("Loop", {"body": step}, captured=[*sequences, *constants])
    finals, stacks, _ = body.split_outputs(node.on([count, T.constant(True, dtype="bool"), *starts], c.outputs))
    results = list(finals)
    for position, (stack, value) in enumerate(zip(stacks, values, strict=True)):
        if value in updates:  # after no steps, a runtime cannot tell the shape of a row
            shape = T.concatenate([T.shape(stack)[:1], T.shape(starts[list(updates).index(value)])])
            stack = standard("Reshape", stack, shape, allowzero=1)
        if position in op.last:
            stack = stack[-1:]
        else:
            if stop is not None and not op.trimmed:
                stack = T.concatenate([stack, T.zeros([count - c.size(stack, 0), *c.sizes(stack)[1:]], stack.dtype)])
            stack = stack[::-1] if op.reverse else stack
        if head := op.head(position):
            stack = T.concatenate([*[T.shape_padleft(starts[k]) for k in head], stack])
        results.append(stack)
    return results
