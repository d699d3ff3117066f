"""Theano's spellings of small things that symgraph does in another way."""

from __future__ import annotations

from typing import Any

from symgraph.config import config
from symgraph.graph import walk
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import get_test_value
from symgraph.graph.shared import Generic
from symgraph.graph.walk import Pairs, equal_computations
from symgraph.ops.shape import Assert
from symgraph.ops.sparse.type import SparseType

MethodNotDefined = NotImplementedError
Node = Apply | Variable
assert_op = Assert()
generic = Generic()


class StandsForBase(type):
    """The metaclass of a subclass that takes its base's place under the alias, so in `isinstance` too."""

    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(cls.__base__, StandsForBase):  # a user's subclass
            return super().__instancecheck__(instance)
        return isinstance(instance, cls.__bases__)


def clone(output: Any, replace: Pairs | None = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """`symgraph.clone`, but unless `share_inputs` the replacements' inputs are copied too."""
    copy = walk.clone(output, replace, strict)
    return copy if share_inputs else walk.clone(copy, share_inputs=False)


def is_same_graph(var1: Variable, var2: Variable, givens: Pairs | None = None, debug: bool = False) -> bool:
    """Whether two variables are computed in the same way, once `givens` are applied."""
    first, second = clone([var1, var2], givens) if givens else (var1, var2)
    return equal_computations([first], [second])


def is_sparse_variable(x: Variable) -> bool:
    return isinstance(x.type, SparseType)


def get_debug_values(*variables: object) -> list[Any]:
    """The test values, for one pass of a `for` loop; no pass if they are off or one is missing."""
    try:
        values = [get_test_value(variable) for variable in variables]
    except AttributeError:
        if config.compute_test_value == "raise":
            raise
        return []
    if config.compute_test_value == "off":
        return []
    return values if len(values) == 1 else [tuple(values)]
