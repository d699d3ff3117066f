"""Every row again, on inputs whose types have sizes. Those must be right, and must change nothing else."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort
from symgraph.graph.op import defines
from symgraph.ops.tensor_op import ShapedOp, has_rule
from tests.contract.table import FAMILIES, ROWS, all_nodes
from tests.helpers import same

SHAPES = {
    "none": lambda shape: [1 if size == 1 else None for size in shape],
    "all": lambda shape: shape,
    "all but the first": lambda shape: [size if axis or size == 1 else None for axis, size in enumerate(shape)],
}


def graph(row, known):
    """The inputs, the outputs, and the gradient of each float input."""
    inputs = [T.tensor(x.dtype, shape=SHAPES[known](x.shape)) for x in map(np.asarray, row.inputs)]
    outputs = row.build(*inputs)
    outputs = [T.as_tensor_variable(out) for out in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    floats = [x for x in inputs if x.type.element.is_float and row.gradients]
    grads = sg.grad(sum(abs(out).sum() for out in outputs), floats, disconnected_inputs="ignore")
    assert [g.type.shape for g in grads] == [x.type.shape for x in floats]
    return inputs, outputs, grads


def tolerance(row):
    """bfloat16 has 8 bits, so one rounding alone may exceed what serves for the other dtypes."""
    return row.rtol or (4e-2 if row.name.endswith("bfloat16") else 1e-3)


def results(row, inputs, outputs, mode):
    return sg.function(inputs, outputs, mode, no_default_updates=True, on_unused_input="ignore")(*row.inputs)


@pytest.mark.parametrize("known", ["all", "all but the first"])
@pytest.mark.parametrize("name", ROWS)
def test_sizes_are_right_and_change_nothing_else(name, known):
    row = ROWS[name]
    plain_inputs, plain_outputs, plain_grads = graph(row, "none")
    inputs, outputs, grads = graph(row, known)
    wanted = results(row, plain_inputs, plain_outputs + plain_grads, sg.Mode("py", None))
    for sized, plain, value in zip(outputs + grads, plain_outputs + plain_grads, wanted, strict=True):
        assert (sized.dtype, sized.broadcastable) == (plain.dtype, plain.broadcastable)
        assert all(size in (None, actual) for size, actual in zip(sized.type.shape, value.shape, strict=True))
    same(results(row, inputs, outputs + grads, sg.Mode("py", "fast_run")), wanted, rtol=tolerance(row))


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_with_sizes(family):
    for row in FAMILIES[family]:
        inputs, outputs, _ = graph(row, "all")
        want = row.reference(*map(np.array, row.inputs))
        want = list(want) if isinstance(want, list | tuple) else [want]
        same(results(row, inputs, outputs, None), want, rtol=tolerance(row))


def test_a_program_that_gives_no_sizes_has_none():
    for name, row in ROWS.items():
        if "specify_shape" not in name and "with_sizes" not in name:
            _, outputs, grads = graph(row, "none")
            made = [out for node in toposort(outputs + grads) for out in node.outputs]
            assert not any(getattr(out.type, "has_sizes", False) for out in made), name


def test_every_op_has_one_shape_rule():
    """But for those whose shapes are another graph's or a function's, or that must run whatever is asked of them."""
    own_ways = {"Assert", "Checkpoint", "FromFunctionOp", "IfElse", "Mention", "OpFromGraph", "Print", "Scan"}
    ops = {type(node.op).__name__: node.op for node in all_nodes() if gives_tensors(node)}
    assert {name for name, op in ops.items() if not has_rule(op)} <= own_ways
    assert {name for name, op in ops.items() if has_rule(op) and defines(op, ShapedOp.infer_shape)} <= own_ways


def gives_tensors(node):
    return any(isinstance(x.type, T.TensorType) for x in node.outputs)
