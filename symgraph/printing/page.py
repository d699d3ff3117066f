"""The HTML report: one file, with its data, script and style inside."""

from __future__ import annotations

import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template
from typing import NamedTuple, TypeAlias

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply, toposort
from symgraph.graph.sizes import size_nodes
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Loop
from symgraph.printing import describe
from symgraph.printing.describe import Showable, device_of, graph_nodes, inner_graph, line_of, printable, shortened
from symgraph.printing.diagram import Box, brief_type, diagram, named, result_names
from symgraph.printing.explanation import Explanation
from symgraph.printing.history import original_graph
from symgraph.printing.layout import layout
from symgraph.printing.listing import all_steps
from symgraph.printing.sources import kernel_sources

LETTER = 7.3  # the width of a character in a box
MOST_LETTERS = 26

Fields: TypeAlias = dict[str, object]  # of a JSON object that page.js reads


class _Graph(NamedTuple):
    """One view of the page. A loop's body is on its loop's `device`."""

    title: str
    boxes: list[Box]
    device: str | None = None


def _caption(box: Box) -> str:
    """A label without the words that most ops' names share."""
    text = box.label
    if box.kind == "op":
        for wrapper in ("GpuElemwise{", "Elemwise{", "Composite{"):
            if text.startswith(wrapper) and text.endswith("}"):
                text = text[len(wrapper) : -1].removesuffix(",no_inplace")
        name, _, settings = text.partition("{")
        if "=" in settings and len(text) > MOST_LETTERS:
            text = name
    return shortened(printable(text), MOST_LETTERS)


def _detail(box: Box) -> str:
    return shortened(printable(box.detail), MOST_LETTERS + 4)


def _width(box: Box) -> int:
    return round(LETTER * max(len(_caption(box)), 0.85 * len(_detail(box)))) + 20


class Report:
    """Gathers what the page's script draws. `texts` holds each line and kernel once, and boxes give positions in it."""

    def __init__(self, thing: Showable, language: str | None) -> None:
        self.texts: dict[str, int] = {}
        self.facts: dict[Apply, Fields] = {}  # what compiling adds to a node's box
        self.lists: dict[Apply | None, dict[str, list[object]]] = {}  # the same, for fields that gather items
        self.rewrites: list[list[str]] = []
        self.views: list[Fields] = []
        self._graphs: list[_Graph] = []
        names = result_names(thing)
        boxes = diagram(describe.roots_of(thing), names)
        if isinstance(thing, Function):
            self._compiled(thing, language)
            self._graphs += [_Graph("Before", diagram(original_graph(thing).outputs, names)), _Graph("After", boxes)]
        else:
            self._graphs.append(_Graph("Graph", boxes))
        self.tabs = len(self._graphs)
        for graph in self._graphs:  # the list grows as bodies are met
            self.views.append(self._view(graph))

    def _text(self, text: object) -> int:
        return self.texts.setdefault(str(text), len(self.texts))

    def _compiled(self, function: Function, language: str | None) -> None:
        told = Explanation(function)
        seconds = describe.seconds_of(function)
        self.rewrites = [[entry.title, entry.before, entry.after] for entry in told.rewrites]
        numbers = describe.numbered(function.maker.fgraph.outputs)
        nodes = list(numbers)
        for node in nodes:  # the list grows as bodies are met
            if body := inner_graph(node.op):
                nodes += toposort(body.outputs)
            self.facts[node] = {
                "number": numbers.get(node),
                "lines": [self._text(line) for line in told.lines(node)],
                "rewrites": told.rewrites_of(node),
                "seconds": seconds.get(node),
                "notes": [],
            }
        for node, reason in told.on_host.items():
            self._add(node, "notes", f"On the host: {reason}.")
        for node, cause in told.transfers.items():
            self._add(node, "notes", f"It {cause}.")
        for new, old in describe.in_place(function).items():
            self._add(new.owner, "notes", f"Computed in place of {old}.")
        self._add_code(function, language)

    def _add_code(self, function: Function, language: str | None) -> None:
        """Give each node its library calls and kernels. A loop gets those of all the nodes inside it."""
        outermost: dict[Apply, list[Apply]] = {}
        for step, around in all_steps(function):
            loops = graph_nodes(part.nodes[0] for part in around if isinstance(part, Loop))[:1]
            nodes = graph_nodes(step.nodes)
            if loops:
                outermost |= dict.fromkeys(nodes, loops)
            if isinstance(step, Call):
                for node in nodes + loops:
                    self._add(node, "notes", f"Calls the library routine {step.name}.")
        for kernel in kernel_sources(function, language):
            names = shortened(", ".join(str(node.op) for node in kernel.nodes), 300)
            loops = [loop for node in kernel.nodes for loop in outermost.get(node, ())]
            for node in kernel.nodes + loops:
                self._add(node, "kernels", [kernel.language, self._text(names), self._text(kernel.text)])

    def _add(self, node: Apply | None, field: str, item: object) -> None:
        items = self.lists.setdefault(node, {}).setdefault(field, [])
        if item not in items:
            items.append(item)

    def _box(self, box: Box, device: str) -> Fields:
        subject = box.subject
        line = line_of(subject)
        entry: Fields = {
            "kind": box.kind,
            "label": box.label,
            "caption": _caption(box),
            "detail": _detail(box),
            "sources": box.sources,
            "device": device,
            "lines": [self._text(line)] if line else [],
        }
        if not isinstance(subject, Apply):
            return entry | {"types": [self._text(subject.type)]}
        entry["takes"] = [brief_type(x) for x in subject.inputs]
        entry["types"] = [self._text(named(x, str(x.type))) for x in subject.outputs]
        if body := inner_graph(subject.op):
            entry["body"] = len(self._graphs)
            self._graphs.append(_Graph(f"Inside {subject.op}", diagram(*body), device))
        return {**entry, **self.facts.get(subject, {}), **self.lists.get(subject, {})}

    def _view(self, graph: _Graph) -> Fields:
        sizes = size_nodes([box.subject for box in graph.boxes if isinstance(box.subject, Apply)])
        widths = [_width(box) for box in graph.boxes]
        placed = layout([box.sources for box in graph.boxes], widths)
        entries = []
        for box, width, row, centre, lane in zip(graph.boxes, widths, *placed, strict=True):
            entry = self._box(box, graph.device or device_of(box.subject))
            entry.update(isSize=box.subject in sizes, width=width, row=row, x=round(centre))
            entry["lane"] = [round(x) for x in lane]
            entries.append(entry)
        return {"title": graph.title, "boxes": entries}

    def as_json(self) -> str:
        data = {"views": self.views, "tabs": self.tabs, "rewrites": self.rewrites, "texts": list(self.texts)}
        return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so no name can end the element


def report(obj: Showable, outfile: str | os.PathLike[str] | None = None, language: str | None = None) -> str:
    """A page on which to explore a function, graph or variable. Returns the HTML, and writes it to `outfile` if given.

    It is one file, and works offline. A function's page has its graph before and after compiling, and each node's
    lines, rewrites, kernels (in `language`, as for `kernel_sources`) and, if it is profiled, time.
    """
    folder = resources.files(__package__)
    page, style, script = ((folder / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    title = html.escape(printable(getattr(obj, "name", None) or "symgraph"))
    text = Template(page).substitute(title=title, style=style, script=script, data=Report(obj, language).as_json())
    if outfile is not None:
        Path(outfile).write_text(text, "utf-8")
    return text
