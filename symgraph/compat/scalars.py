"""Theano's classes of scalar variables. A scalar is a tensor of rank 0 here, so `isinstance` looks at the rank."""

from __future__ import annotations

from symgraph.ops.type import TensorConstant, TensorSharedVariable, TensorVariable

__all__ = ["ScalarConstant", "ScalarSharedVariable", "ScalarVariable"]


class _OfRankZero(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls.__module__ != __name__:  # a user's subclass
            return super().__instancecheck__(instance)
        return isinstance(instance, cls.__bases__) and getattr(instance, "ndim", None) == 0


class ScalarVariable(TensorVariable, metaclass=_OfRankZero):
    """A symbolic number."""


class ScalarConstant(TensorConstant, metaclass=_OfRankZero):
    """A constant number."""


class ScalarSharedVariable(TensorSharedVariable, metaclass=_OfRankZero):
    """A shared number."""
