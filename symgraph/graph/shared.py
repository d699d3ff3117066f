"""Shared variables: graph inputs that carry their own value from call to call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from symgraph.graph.basic import Type, Variable
from symgraph.graph.container import Container as Container  # old pickles look for it here

__all__ = ["Generic", "SharedVariable", "shared", "shared_constructor"]


class Generic(Type):
    """The type of any Python object."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


class SharedVariable(Variable):
    """A variable with a value that functions read without being passed it, and may update.

    Once given a `default_update`, it is updated by every function that reads it. As in Theano, it has no such
    attribute until then.
    """

    default_update: Variable

    def __init__(
        self,
        name: str | None,
        type: Type,
        value: object,
        strict: bool | None = False,
        allow_downcast: bool | None = None,
        container: Container | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self.strict = bool(strict)
        self.allow_downcast = allow_downcast
        self.container = container or Container(type.filter(value, self.strict, allow_downcast))
        self._claim_container()

    def _claim_container(self) -> None:
        if self.container.type is None:
            self.container.type = self.type

    def __setstate__(self, state: dict[str, object]) -> None:
        getattr(super(), "__setstate__", vars(self).update)(state)  # a user's class may have a later base
        if isinstance(vars(self).get("container"), Container):
            self._claim_container()

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value, or with `borrow` possibly the value itself."""
        value = self.container.value  # nothing overwrites an array that is held
        return value if borrow else self.type.copy_value(value)

    def set_value(self, new_value: object, borrow: bool = False) -> None:
        """Replace the value with a copy of `new_value`, or with `borrow` possibly with `new_value` itself."""
        value = self.type.filter(new_value, self.strict, self.allow_downcast)
        self.container.replace(value if borrow else self.type.copy_value(value))

    def clone(self) -> Self:
        return type(self)(self.name, self.type, None, self.strict, self.allow_downcast, self.container)


def default_update_of(variable: Variable) -> Variable | None:
    """What a shared variable becomes on each call unless `updates` says otherwise, if anything."""
    return getattr(variable, "default_update", None) if isinstance(variable, SharedVariable) else None


ConstructorT = TypeVar("ConstructorT", bound=Callable[..., SharedVariable])

_constructors: list[Callable[..., SharedVariable]] = []


def shared_constructor(constructor: ConstructorT, remove: bool = False) -> ConstructorT:
    """Register a function that `shared` tries before the earlier ones. It declines a value with TypeError."""
    if remove:
        _constructors.remove(constructor)
    else:
        _constructors.append(constructor)
    return constructor


def shared(
    value: object, name: str | None = None, strict: bool = False, allow_downcast: bool | None = None, **options: object
) -> Any:
    """A shared variable that starts as a copy of `value`, of whichever class suits that.

    Arrays take the options `borrow`, `broadcastable`, `shape` and `target`.
    """
    if isinstance(value, Variable):
        raise TypeError(f"shared() needs a value, such as an array, not the symbolic variable {value}.")
    reasons = []
    for constructor in reversed(_constructors):
        try:
            return constructor(value, name=name, strict=strict, allow_downcast=allow_downcast, **options)
        except TypeError as error:
            reasons.append(str(error))
    # Constructors for other kinds of value do not know the options for arrays, which is beside the point.
    reasons = [reason for reason in reasons if "unexpected keyword" not in reason] or reasons
    raise TypeError(f"shared() cannot hold this {type(value).__name__}: " + "; ".join(dict.fromkeys(reasons)))


@shared_constructor
def generic_constructor(
    value: object,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
) -> SharedVariable:
    return SharedVariable(name, Generic(), value, strict, allow_downcast)
