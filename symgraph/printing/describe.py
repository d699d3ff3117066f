"""Facts about graphs and compiled functions that every kind of display needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from symgraph.compile.debugmode import Checked
from symgraph.compile.entries import Entry
from symgraph.compile.function import Function
from symgraph.compile.profiling import Profile
from symgraph.errors import Blamed, Line
from symgraph.graph.basic import Apply, Constant, Variable, toposort
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.link.code import Code
from symgraph.link.program import Program
from symgraph.link.thunks import NativeThunk
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.scan.op import Scan

Showable: TypeAlias = Variable | Apply | FunctionGraph | Function | Sequence["Showable"]


def roots_of(thing: Showable) -> list[Variable]:
    """The outputs of a variable, a node, a FunctionGraph, a compiled function or a list of those."""
    if isinstance(thing, list | tuple):
        return [root for item in thing for root in roots_of(item)]
    if isinstance(thing, Variable):
        return [thing]
    graph = thing.maker.fgraph if isinstance(thing, Function) else thing
    if not isinstance(graph, Apply | FunctionGraph):
        raise TypeError(f"Expected a variable, node, graph or function, not {thing!r}.")
    return list(graph.outputs)


class InnerGraph(NamedTuple):
    """The graph inside an op, with what to call each of its outputs and inputs."""

    outputs: list[Variable]
    names: list[str]
    roles: dict[Variable, str]


def _labels(parts: Mapping[str, Sequence[Variable]]) -> list[str]:
    return [f"{role} {k}" for role, part in parts.items() for k in range(len(part))]


def inner_graph(op: Op) -> InnerGraph | None:
    if isinstance(op, Scan):
        body = op.body
        names = _labels({"new carry": body.updates, "stacked": body.stacked})
        if body.stop is not None:
            names.append("stop")
        roles = _labels({"carry": body.carries, "element": body.elements, "constant": body.constants})
        return InnerGraph(list(op.outputs), names, dict(zip(op.inputs, roles, strict=True)))
    if isinstance(op, OpFromGraph):
        names = _labels({"output": op.local_outputs})
        roles = _labels({"argument": op.local_inputs})
        return InnerGraph(list(op.local_outputs), names, dict(zip(op.local_inputs, roles, strict=True)))
    return None


def device_of(thing: Apply | Variable) -> str:
    """The name of the device that a node works on, or that a variable lives on."""
    if isinstance(thing, Apply) and thing.op.reads_shape_only:
        return "cpu"
    variables = [*thing.outputs, *thing.inputs] if isinstance(thing, Apply) else [thing]
    return next((v.type.device.name for v in variables if v.type.device is not None), "cpu")


def line_of(thing: Apply | Variable) -> Line | None:
    """The user's line that built a node, or that made a variable."""
    return thing.owner.line if isinstance(thing, Variable) and thing.owner else thing.line


def graph_nodes(nodes: Iterable[Blamed | None]) -> list[Apply]:
    """The nodes of a step or a launch, to which they are opaque. Bookkeeping has none."""
    return [node for node in nodes if isinstance(node, Apply)]


def output_suffix(variable: Variable) -> str:
    """Such as ".1", which tells apart the outputs of a node that has several."""
    return f".{variable.index}" if variable.owner and len(variable.owner.outputs) > 1 else ""


def numbered(outputs: Iterable[Variable]) -> dict[Apply, int]:
    """Each node's position in `toposort`, by which all displays know it."""
    return {node: k for k, node in enumerate(toposort(outputs))}


def overwrites(code: Code) -> dict[Variable, Variable]:
    """For each output of a segment that is computed in place, the input whose memory it takes."""
    sources = dict(zip(code.inputs, code.segment.inputs, strict=True))
    outputs = zip(code.segment.outputs, code.outputs, strict=True)
    return {variable: sources[code.overwrites[buffer]] for variable, buffer in outputs if buffer in code.overwrites}


def program_of(function: Function) -> Program | None:
    """What runs the function's kernels. None for the reference linker, which has none."""
    program = function.program.program if isinstance(function.program, Checked) else function.program
    return program if isinstance(program, Program) else None


def native_thunks(function: Function) -> list[NativeThunk]:
    program = program_of(function)
    return [thunk for thunk in program.thunks if isinstance(thunk, NativeThunk)] if program else []


def in_place(function: Function) -> dict[Variable, Variable]:
    return {new: old for thunk in native_thunks(function) for new, old in overwrites(thunk.code).items()}


def profile_of(thing: Showable) -> Profile | None:
    """That of a function which is profiled, and has been called."""
    return thing.profile if isinstance(thing, Function) and thing.profile and thing.profile.calls else None


def timed_steps(profile: Profile) -> dict[Apply, list[Entry]]:
    """For each node, the steps that it has a part in. A loop has those of its body too."""
    found: dict[Apply, list[Entry]] = {}
    for entry in profile.entries:
        for node in dict.fromkeys([*entry.loops, *entry.nodes]):
            found.setdefault(node, []).append(entry)
    return found


def all_nodes(outputs: Iterable[Variable]) -> list[Apply]:
    """The nodes of a graph, and then those of the graphs inside them."""
    nodes = toposort(outputs)
    for node in nodes:
        if body := inner_graph(node.op):
            nodes += toposort(body.outputs)
    return nodes


def output_names(function: Function) -> list[str]:
    """What to call each output of the function's graph."""
    maker = function.maker
    keys: Sequence[object] = function.returns if isinstance(function.returns, tuple) else range(len(maker.outputs))
    names = [out.variable.name or f"output {key}" for key, out in zip(keys, maker.outputs, strict=True)]
    return names + [f"new {target.name or 'state'}" for target in maker.updates]


def brief(variable: Variable) -> str:
    """A variable's name, or a constant's value."""
    if variable.name is None and isinstance(variable, Constant):
        text = str(variable).partition("{")[2][:-1]
        return text.strip("[ ]") if getattr(variable.data, "size", 0) == 1 else text
    return str(variable)


def printable(text: object) -> str:
    """Text on one line, with control characters and broken Unicode spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shortened(text: object, length: int) -> str:
    whole = str(text)
    return whole if len(whole) <= length else whole[: max(length - 3, 1)] + "..."
