"""A graph as boxes and arrows, which Graphviz and the HTML report both draw; and as a networkx graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply, Constant, Variable, dense_type, toposort
from symgraph.graph.shared import SharedVariable
from symgraph.printing.describe import Showable, brief, device_of, line_of, output_names, roots_of

if TYPE_CHECKING:
    import networkx


class Box(NamedTuple):
    """`kind` is "op", "input", "shared", "constant" or "output". `sources` are the earlier boxes that it reads."""

    subject: Apply | Variable
    kind: str
    label: str
    detail: str
    sources: list[int]


def kind_of(variable: Variable) -> str:
    if variable.owner is not None:
        return "result"
    if isinstance(variable, SharedVariable):
        return "shared"
    return "constant" if isinstance(variable, Constant) else "input"


def brief_type(variable: Variable) -> str:
    """Such as `float32[1, :]`, where a colon is a size that may vary. A shared variable shows its present sizes."""
    kind = dense_type(variable)
    if kind is None:
        return str(variable.type)
    shape = variable.container.value.shape if isinstance(variable, SharedVariable) else kind.shape
    sizes = ", ".join(":" if size is None else str(size) for size in shape)
    return f"{kind.dtype}[{sizes}]" if sizes else kind.dtype


def named(variable: Variable, text: str) -> str:
    return f"{variable.name}: {text}" if variable.name else text


def result_names(thing: Showable) -> list[str]:
    if isinstance(thing, Function):
        return output_names(thing)
    return [root.name or f"output {k}" for k, root in enumerate(roots_of(thing))]


def diagram(outputs: Sequence[Variable], names: Sequence[str], roles: Mapping[Variable, str] = {}) -> list[Box]:
    """Boxes, each after its sources. A constant has one for each use, so that no arrow has far to go."""
    boxes: list[Box] = []
    position: dict[Apply | Variable, int] = {}

    def source(x: Variable) -> int:
        if x.owner is None and (x not in position or isinstance(x, Constant)):
            position[x] = len(boxes)
            value = brief(x) if isinstance(x, Constant) else None
            label = ": ".join(filter(None, [roles.get(x), x.name])) or value or kind_of(x)
            boxes.append(Box(x, kind_of(x), label, brief_type(x), []))
        return position[x.owner or x]

    for node in toposort(outputs):
        sources = [source(x) for x in node.inputs]
        position[node] = len(boxes)
        types = [named(x, brief_type(x)) for x in node.outputs]
        boxes.append(Box(node, "op", str(node.op), ", ".join(types), sources))
    for x, name in zip(outputs, names, strict=True):
        sources = [source(x)]
        boxes.append(Box(x, "output", name, brief_type(x), sources))
    return boxes


def to_networkx(obj: Showable) -> networkx.MultiDiGraph:
    """A variable, graph or function as a `networkx.MultiDiGraph`, whose nodes are the Variables and Applys themselves.

    Each has a `label`, `device`, `line` and `kind` ("op", "input", "shared", "constant" or "result"); variables also
    have a `type`. An edge's key is the variable's position among the op's inputs or outputs. `graph["outputs"]` lists
    the outputs. Needs the `viz` extra.
    """
    outputs = roots_of(obj)
    try:
        import networkx
    except ImportError:
        raise ImportError("to_networkx needs networkx: pip install 'symgraph[viz]'") from None
    graph = networkx.MultiDiGraph(outputs=outputs)
    graph.add_nodes_from(outputs)
    for node in toposort(outputs):
        graph.add_edges_from((x, node, k, {}) for k, x in enumerate(node.inputs))
        graph.add_edges_from((node, x, k, {}) for k, x in enumerate(node.outputs))
    for thing, facts in graph.nodes(data=True):
        if isinstance(thing, Apply):
            facts.update(kind="op", label=str(thing.op))
        else:
            facts.update(kind=kind_of(thing), label=str(thing), type=thing.type)
        facts.update(line=line_of(thing), device=device_of(thing))
    return graph
