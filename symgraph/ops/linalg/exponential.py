"""The matrix exponential."""

from __future__ import annotations

import numpy as np

from symgraph.graph.op import is_users_op
from symgraph.kernel.algorithms import factor
from symgraph.kernel.algorithms.exponential import exponential
from symgraph.kernel.algorithms.stacks import flat
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.join import concatenate
from symgraph.ops.linalg.decompose import MatrixFunction
from symgraph.ops.linalg.solve import operands
from symgraph.ops.linalg.stacks import transposed
from symgraph.ops.math import abs_
from symgraph.ops.methods import TensorLike, Tensors
from symgraph.ops.shape import Shape_i
from symgraph.ops.tensor_op import Gradients, Node


class Expm(MatrixFunction):
    """The exponential of a square matrix."""

    signature = "(n,n)->(n,n)"

    def make_node(self, x: TensorLike) -> Node:
        [x] = operands(self, x)
        return self.apply_to([x], x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        from scipy.linalg import expm

        result: np.ndarray = expm(x) if x.size else x.copy()
        return result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        """The derivative along g is a corner of the exponential of [[x, g], [0, x]]."""
        x = transposed(inputs[0])
        [g] = output_grads
        across = x.ndim - 1
        n = Shape_i(across)(x)
        scale = 1 + abs_(g).sum((-2, -1), keepdims=True)  # a large g would cost accuracy
        block = concatenate([concatenate([x, g / scale], across), concatenate([zeros_like(x), x], across)], across - 1)
        return [self(block)[..., :n, n:] * scale]

    def lowers(self, node: Node, device: Target) -> bool:
        """On the host SciPy is quicker, since it lets the values choose a cheaper approximant."""
        if device.shares_host_memory or is_users_op(self):
            return False
        return factor.available(device, factor.FOR_SOLVE, node.inputs[0].type.dtype) and super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return ctx.reshape(exponential(ctx, flat(ctx, x, 2)), x.shape)


expm = Expm()
