"""The classes that a file may name. Each is stored as its name and its constructor's arguments."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import numpy as np

from symgraph.compile import In, Out
from symgraph.graph.basic import Type
from symgraph.graph.op import Op
from symgraph.ops.scan.body import Body
from symgraph.ops.subtensor import Cut

EXCEPTIONS = {
    kind.__name__: kind
    for kind in (AssertionError, IndexError, NotImplementedError, TypeError, ValueError, np.linalg.LinAlgError)
}


@cache
def classes() -> dict[str, type]:
    """Only symgraph's own: making one of a user's classes would run the user's code."""
    found: dict[str, type] = {kind.__name__: kind for kind in (Body, Cut, In, Out)}
    stack: list[type] = [Op, Type]
    while stack:
        kind = stack.pop()
        stack += kind.__subclasses__()
        if kind.__module__.startswith(("symgraph.ops.", "symgraph.graph.")):
            found["sparse." * (".sparse." in kind.__module__) + kind.__name__] = kind
    return found


@cache
def names() -> dict[type, str]:
    return {kind: name for name, kind in classes().items()}


def describe(thing: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """The name and arguments that make `thing` again. Arguments at their defaults are left out."""
    if type(thing) not in names():
        raise TypeError(f"Cannot save {thing}: a file cannot hold a {type(thing).__name__}. Use pickle.")
    # A class that only fixes an argument of its base, and passes the rest on, is stored as that base.
    kind = next(k for k in type(thing).__mro__ if k in names() and "args" not in inspect.signature(k).parameters)
    state = thing._asdict() if hasattr(thing, "_asdict") else vars(thing)
    positional, named = [], {}
    for name, parameter in inspect.signature(kind).parameters.items():
        value = state.get(name, state.get(f"is_{name}", parameter.default))  # `lower` is taken, by the method
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional = list(value)
        elif value is not parameter.default:
            named[name] = value
    return names()[kind], positional, named
