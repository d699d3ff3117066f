"""The base of ops that read or make sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from typing_extensions import TypeVar

from symgraph.graph.basic import Apply
from symgraph.graph.compound import parts_fit
from symgraph.graph.op import Cell, Op, fits, has_kernels
from symgraph.kernel.target import Target
from symgraph.ops.host import HostOp
from symgraph.ops.sparse.methods import Operand, OperandLike, Sparse
from symgraph.ops.sparse.type import SparseType, check_structure, is_sparse_value
from symgraph.ops.static_shapes import static_shapes
from symgraph.ops.type import TensorType

Operands: TypeAlias = Sequence[Operand]
SparseNode: TypeAlias = Apply[Op, Operand]

ResultT = TypeVar("ResultT", default=Sparse, covariant=True)  # what calling the op gives


class SparseOp(HostOp[Operand], Generic[ResultT]):
    """An op that SciPy computes. It gives a shape rule, and its `make_node` ends in `to_sparse` or `to_dense`.

    One that has kernels too runs those on any device, and to them a sparse matrix is a `Compressed`.
    """

    adds_inputs = False  # its result is their sum

    def perform(self, node: SparseNode, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        for value in filter(is_sparse_value, inputs):
            check_structure(value)
        super().perform(node, inputs, output_storage)

    def keeps_structure_of(self, node: SparseNode) -> Operand | None:
        """The input whose indices and indptr the result always has, if there is one."""
        return None

    def lowers(self, node: SparseNode, device: Target) -> bool:
        variables = (*node.inputs, *node.outputs)
        fit = all(fits(x, device) or parts_fit(x, device) for x in variables)
        return fit and has_kernels(self)

    def to_sparse(self, inputs: Operands, format: str, dtype: str) -> SparseNode:
        """A node with one sparse output. Its type has no sizes, but those of dense inputs must fit the rule."""
        node: SparseNode = Apply(self, inputs, [SparseType(format, dtype)()])
        static_shapes(self, node)
        return node

    def to_dense(self, inputs: Operands, *dtypes: str, broadcasts: bool = True) -> SparseNode:
        """A node with a tensor output of each of `dtypes`. Without `broadcasts` no axis of those is broadcastable."""
        outputs = []
        for dtype, axes in zip(dtypes, static_shapes(self, Apply(self, inputs, [])), strict=True):
            pattern = [flag and broadcasts for flag in axes.broadcastable]
            outputs.append(TensorType(dtype, pattern, shape=axes.shape)())
        return Apply(self, inputs, outputs)

    if TYPE_CHECKING:

        def __call__(self, *inputs: OperandLike, **options: object) -> ResultT: ...


class SparseTransfer:
    """Marks an op that only moves a sparse matrix to or from a device."""
