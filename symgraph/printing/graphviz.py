"""Pictures of graphs, drawn by Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections import deque
from pathlib import Path

from symgraph.graph.basic import Apply, toposort
from symgraph.printing.describe import Showable, device_of, inner_graph, numbered, printable, roots_of, shortened
from symgraph.printing.diagram import Box, diagram, result_names

COLOURS = {
    "op": "#dbe9fb",
    "gpu": "#d3f0d8",
    "input": "#fdeec2",
    "shared": "#ecdffa",
    "constant": "#f1f3f5",
    "output": "#fbdcd5",
}
# Theano's other keywords, which have no bearing on these pictures.
IGNORED = {"compact", "high_contrast", "cond_highlight", "colorCodes", "var_with_name_simple", "assert_nb_all_strings"}
MOST_IN_NOTEBOOK = 200  # nodes; Graphviz takes seconds over more, and the picture is too small to read


def _quoted(*lines: str) -> str:
    """A DOT string that shows the lines as they are. Graphviz reads both escapes and entities in labels."""
    plain = [printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines]
    return '"' + "\\n".join(plain) + '"'


def _statements(boxes: list[Box], prefix: str, numbers: dict[Apply, int], longest: int) -> list[str]:
    lines = []
    for k, box in enumerate(boxes):
        label = box.label
        if isinstance(box.subject, Apply) and box.subject in numbers:
            label = f"#{numbers[box.subject]} {label}"
        colour = COLOURS["gpu" if box.kind == "op" and device_of(box.subject) != "cpu" else box.kind]
        text = _quoted(shortened(label, longest), shortened(box.detail, longest))
        lines.append(f'{prefix}{k} [label={text}, fillcolor="{colour}"];')
        for position, source in enumerate(box.sources):
            numbering = f' [label=" {position}"]' if len(box.sources) > 1 else ""
            lines.append(f"{prefix}{source} -> {prefix}{k}{numbering};")
    return lines


def to_dot(obj: Showable, with_ids: bool = False, longest: int = 70, bodies: bool = False) -> str:
    outputs = roots_of(obj)
    lines = [
        'graph [fontname="Helvetica", ranksep=0.3, nodesep=0.2];',
        'node [shape=box, style="rounded,filled", color="#8894a3", fontname="Helvetica", fontsize=11];',
        'edge [color="#8894a3", fontcolor="#5b6675", fontname="Helvetica", fontsize=9, arrowsize=0.7];',
        *_statements(diagram(outputs, result_names(obj)), "n", numbered(outputs) if with_ids else {}, longest),
    ]
    waiting = deque(toposort(outputs) if bodies else ())
    while waiting:
        op = waiting.popleft().op
        if body := inner_graph(op):
            name = f"cluster{len(lines)}_"
            inner = _statements(diagram(*body), name, {}, longest)
            lines += [f"subgraph {name} {{", f"label={_quoted(shortened(op, longest))};", *inner, "}"]
            waiting += toposort(body.outputs)
    return "\n".join(["digraph symgraph {", *lines, "}", ""])


def _render(source: str, format: str) -> bytes:
    if format == "dot":
        return source.encode()
    if (program := shutil.which("dot")) is None:
        raise RuntimeError("pydotprint needs Graphviz's `dot` on the PATH. `printing.report` draws without it.")
    done = subprocess.run([program, f"-T{format}"], input=source.encode(), capture_output=True)
    if done.returncode:
        raise RuntimeError(f"Graphviz could not draw the graph: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def pydotprint(
    fct: Showable,
    outfile: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    with_ids: bool = False,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
    **options: object,
) -> bytes | None:
    """Draw a variable, graph or function with Graphviz, into `outfile` (by default `symgraph.png`).

    `format` is by default the file's suffix: "svg", "png", another of Graphviz's, or "dot" for its input. `with_ids`
    numbers the nodes, `scan_graphs` draws the bodies of loops too, and `return_image` returns the bytes instead.
    """
    if unknown := options.keys() - IGNORED:
        raise TypeError(f"pydotprint has no argument {min(unknown)!r}.")
    format = format or Path(outfile or "").suffix[1:].lower() or "png"
    image = _render(to_dot(fct, with_ids, max_label_size, scan_graphs), format)
    if return_image:
        return image
    path = Path(outfile or "symgraph")
    if not path.suffix:
        path = path.with_suffix(f".{format}")
    path.write_bytes(image)
    if print_output_file:
        print(f"Wrote {path}")
    return None


def notebook_picture(thing: Showable) -> str | None:
    """SVG for Jupyter; None, which leaves it to show text, if the graph is large or Graphviz is absent."""
    if shutil.which("dot") is None or len(toposort(roots_of(thing))) > MOST_IN_NOTEBOOK:
        return None
    return _render(to_dot(thing, bodies=True), "svg").decode()
