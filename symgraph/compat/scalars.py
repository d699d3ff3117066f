"""Theano's classes of scalar variables. A scalar is a tensor of rank 0 here, so `isinstance` looks at the rank."""

from __future__ import annotations

from symgraph.compat.graphs import StandsForBase
from symgraph.ops.type import TensorConstant, TensorSharedVariable, TensorVariable

__all__ = ["ScalarConstant", "ScalarSharedVariable", "ScalarVariable"]


class _OfRankZero(StandsForBase):
    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) and getattr(instance, "ndim", None) == 0


class ScalarVariable(TensorVariable, metaclass=_OfRankZero):
    """A symbolic number."""


class ScalarConstant(TensorConstant, metaclass=_OfRankZero):
    """A constant number."""


class ScalarSharedVariable(TensorSharedVariable, metaclass=_OfRankZero):
    """A shared number."""
