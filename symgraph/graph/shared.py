"""Shared variables: graph inputs that carry their own value from call to call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from symgraph.graph.basic import Type, Variable

__all__ = ["Generic", "SharedVariable", "shared", "shared_constructor"]


class Generic(Type):
    """The type of any Python object."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


class Container:
    """The cell that holds a shared value. A function holds `lock` from reading the value to updating it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Container, (self.value,)


class SharedVariable(Variable):
    """A variable with a value that functions read without being passed it, and may update."""

    def __init__(
        self,
        name: str | None,
        type: Type,
        value: Any,
        strict: bool | None = False,
        allow_downcast: bool | None = None,
        container: Container | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self.strict, self.allow_downcast = bool(strict), allow_downcast
        self.container = container or Container(type.filter(value, self.strict, allow_downcast))

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value, or with `borrow` possibly the value itself."""
        with self.container.lock:
            return self.container.value if borrow else self.type.copy_value(self.container.value)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value with a copy of `new_value`, or with `borrow` possibly with `new_value` itself."""
        value = self.type.filter(new_value, self.strict, self.allow_downcast)
        with self.container.lock:
            self.container.value = value if borrow else self.type.copy_value(value)

    def clone(self) -> Any:
        return type(self)(self.name, self.type, None, self.strict, self.allow_downcast, self.container)


_constructors: list[Callable[..., SharedVariable]] = []


def shared_constructor(constructor: Callable[..., Any], remove: bool = False) -> Callable[..., Any]:
    """Register a function that `shared` tries before the earlier ones. It declines a value with TypeError."""
    (_constructors.remove if remove else _constructors.append)(constructor)
    return constructor


def shared(
    value: Any, name: str | None = None, strict: bool = False, allow_downcast: bool | None = None, **options: Any
) -> Any:
    """A shared variable that starts as a copy of `value`. Arrays take `borrow`, `broadcastable` and `target`."""
    if isinstance(value, Variable):
        raise TypeError(f"shared() needs a value, such as an array, not the symbolic variable {value}.")
    reasons = []
    for constructor in reversed(_constructors):
        try:
            return constructor(value, name=name, strict=strict, allow_downcast=allow_downcast, **options)
        except TypeError as error:
            reasons.append(str(error))
    raise TypeError(f"shared() cannot hold this {type(value).__name__}: " + "; ".join(dict.fromkeys(reasons)))


@shared_constructor
def generic_constructor(
    value: Any, name: str | None = None, strict: bool = False, allow_downcast: bool | None = None, borrow: bool = False
) -> SharedVariable:
    return SharedVariable(name, Generic(), value, strict, allow_downcast)
