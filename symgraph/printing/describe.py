"""Facts about graphs and compiled functions that every kind of display needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.link.code import Code
from symgraph.link.thunks import NativeThunk
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.scan.op import Scan


def roots_of(thing: Any) -> list[Variable]:
    """The outputs of a variable, a node, a FunctionGraph, a compiled function or a list of those."""
    if isinstance(thing, list | tuple):
        return [root for item in thing for root in roots_of(item)]
    if isinstance(thing, Variable):
        return [thing]
    graph = thing.maker.fgraph if isinstance(thing, Function) else thing
    if not isinstance(graph, Apply | FunctionGraph):
        raise TypeError(f"Expected a variable, node, graph or function, not {thing!r}.")
    return list(graph.outputs)


class Body(NamedTuple):
    """The graph inside an op, with what to call each of its outputs and inputs."""

    outputs: list[Variable]
    names: list[str]
    roles: dict[Variable, str]


def _labels(parts: dict[str, Sequence[Any]]) -> list[str]:
    return [f"{role} {k}" for role, part in parts.items() for k in range(len(part))]


def body_of(op: Any) -> Body | None:
    if isinstance(op, Scan):
        loop = op.body
        names = _labels({"new carry": loop.updates, "stacked": loop.stacked}) + ["stop"] * (loop.stop is not None)
        roles = _labels({"carry": loop.carries, "element": loop.elements, "constant": loop.constants})
        return Body(op.outputs, names, dict(zip(op.inputs, roles, strict=True)))
    if isinstance(op, OpFromGraph):
        names, roles = _labels({"output": op.local_outputs}), _labels({"argument": op.local_inputs})
        return Body(op.local_outputs, names, dict(zip(op.local_inputs, roles, strict=True)))
    return None


def device_of(thing: Apply | Variable) -> str:
    """The name of the device that a node works on, or that a variable lives on."""
    variables = [*thing.outputs, *thing.inputs] if isinstance(thing, Apply) else [thing]
    if isinstance(thing, Apply) and thing.op.reads_shape_only:
        return "cpu"
    return next((v.type.device.name for v in variables if v.type.device is not None), "cpu")


def numbered(outputs: Iterable[Variable]) -> dict[Apply, int]:
    """Each node's position in `toposort`, by which all displays know it."""
    return {node: k for k, node in enumerate(toposort(outputs))}


def overwrites(code: Code) -> dict[Variable, Variable]:
    """For each output of a segment that is computed in place, the input whose memory it takes."""
    sources = dict(zip(code.inputs, code.segment.inputs, strict=True))
    outputs = zip(code.segment.outputs, code.outputs, strict=True)
    return {variable: sources[code.overwrites[buffer]] for variable, buffer in outputs if buffer in code.overwrites}


def program_of(function: Function) -> Any:
    return getattr(function.program, "program", function.program)  # DebugMode wraps it


def native_thunks(function: Function) -> list[NativeThunk]:
    return [thunk for thunk in getattr(program_of(function), "thunks", ()) if isinstance(thunk, NativeThunk)]


def in_place(function: Function) -> dict[Variable, Variable]:
    return {new: old for thunk in native_thunks(function) for new, old in overwrites(thunk.code).items()}


def seconds_of(thing: Any) -> dict[Apply, float]:
    """The time that each node of a profiled function has taken."""
    profile = getattr(thing, "profile", None)
    return dict(profile.node_seconds) if profile else {}


def output_names(function: Function) -> list[str]:
    """What to call each output of the function's graph."""
    maker = function.maker
    keys: Sequence[Any] = function.returns if isinstance(function.returns, tuple) else range(len(maker.outputs))
    names = [out.variable.name or f"output {key}" for key, out in zip(keys, maker.outputs, strict=True)]
    return names + [f"new {target.name or 'state'}" for target in maker.updates]


def brief(variable: Variable) -> str:
    """A variable's name, or a constant's value."""
    if variable.name is None and isinstance(variable, Constant):
        text = str(variable).partition("{")[2][:-1]
        return text.strip("[ ]") if getattr(variable.data, "size", 0) == 1 else text
    return str(variable)


def printable(text: Any) -> str:
    """Text on one line, with control characters and broken Unicode spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shortened(text: Any, length: int) -> str:
    text = str(text)
    return text if len(text) <= length else text[: max(length - 3, 1)] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
