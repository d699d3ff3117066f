"""The HTML report: one file, with its data, script and style inside."""

from __future__ import annotations

import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from symgraph.compile.function import Function
from symgraph.graph.basic import Apply, toposort
from symgraph.graph.sizes import size_nodes
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Loop
from symgraph.printing import describe
from symgraph.printing.describe import body_of, device_of, printable, shortened
from symgraph.printing.diagram import Box, brief_type, diagram, result_names
from symgraph.printing.explanation import Explanation
from symgraph.printing.history import original_graph
from symgraph.printing.layout import layout
from symgraph.printing.listing import all_steps
from symgraph.printing.sources import kernel_sources

LETTER, MOST_LETTERS = 7.3, 26  # the width of a character in a box, and how many fit


def _caption(box: Box) -> str:
    """A label without the words that most ops' names share."""
    text = box.label
    if box.kind == "op":
        for wrapper in ("GpuElemwise{", "Elemwise{", "Composite{"):
            if text.startswith(wrapper) and text.endswith("}"):
                text = text[len(wrapper) : -1].removesuffix(",no_inplace")
        name, _, settings = text.partition("{")
        text = name if "=" in settings and len(text) > MOST_LETTERS else text
    return shortened(printable(text), MOST_LETTERS)


class Report:
    """Gathers what the page's script draws. `texts` holds each line and kernel once, and boxes give positions in it."""

    def __init__(self, thing: Any, language: str | None) -> None:
        self.texts: dict[str, int] = {}
        self.facts: dict[Any, dict[str, Any]] = {}  # what compiling adds to a node's box
        self.rewrites: list[list[str]] = []
        self.views: list[dict[str, Any]] = []
        self._graphs: list[tuple[str, list[Box], str | None]] = []
        outputs, names = describe.roots_of(thing), result_names(thing)
        if isinstance(thing, Function):
            self._compiled(thing, language)
            self._graphs.append(("Before", diagram(original_graph(thing).outputs, names), None))
        self._graphs.append(("After" if self._graphs else "Graph", diagram(outputs, names), None))
        self.tabs = len(self._graphs)
        for title, boxes, device in self._graphs:  # the list grows as bodies are met
            self.views.append(self._view(title, boxes, device))

    def _text(self, text: Any) -> int:
        return self.texts.setdefault(str(text), len(self.texts))

    def _compiled(self, function: Function, language: str | None) -> None:
        told, seconds = Explanation(function), describe.seconds_of(function)
        self.rewrites = [
            [entry.name + " in a loop" * entry.in_loop, entry.before, entry.after] for entry in told.rewrites
        ]
        numbers = describe.numbered(function.maker.fgraph.outputs)
        nodes = list(numbers)
        for node in nodes:  # the list grows as bodies are met
            if body := body_of(node.op):
                nodes += toposort(body.outputs)
            self.facts[node] = {
                "number": numbers.get(node),
                "lines": [self._text(line) for line in told.lines(node)],
                "rewrites": told.rewrites_of(node),
                "seconds": seconds.get(node),
                "notes": [f"On the host: {told.on_host[node]}."] if node in told.on_host else [],
            }
        for node, cause in told.transfers.items():
            self._add(node, "notes", f"It {cause}.")
        for new, old in describe.in_place(function).items():
            self._add(new.owner, "notes", f"Computed in place of {old}.")
        loops: dict[Apply, Apply] = {}  # for each node inside a loop, the outermost
        for step, around in all_steps(function):
            outer = [part.nodes[0] for part in around if isinstance(part, Loop)][:1]
            loops |= {node: loop for loop in outer for node in step.nodes}
            if isinstance(step, Call):
                for node in [*step.nodes, *outer]:
                    self._add(node, "notes", f"Calls the library routine {step.name}.")
        for kernel in kernel_sources(function, language):
            names = shortened(", ".join(str(node.op) for node in kernel.nodes if node), 300)
            for node in {*kernel.nodes, *(loops[node] for node in kernel.nodes if node in loops)}:
                self._add(node, "kernels", [kernel.language, self._text(names), self._text(kernel.text)])

    def _add(self, node: Any, field: str, item: Any) -> None:
        items = self.facts.setdefault(node, {}).setdefault(field, [])
        items += [item] * (item not in items)

    def _box(self, box: Box, device: str | None) -> dict[str, Any]:
        subject, caption = box.subject, _caption(box)
        detail = shortened(printable(box.detail), MOST_LETTERS + 4)
        line = (getattr(subject, "owner", None) or subject).line
        entry: dict[str, Any] = {
            **{"kind": box.kind, "label": box.label, "caption": caption, "detail": detail, "sources": box.sources},
            "width": round(LETTER * max(len(caption), 0.85 * len(detail))) + 20,
            "device": device or device_of(subject),
            "lines": [self._text(line)] if line else [],
        }
        if box.kind != "op":
            return entry | {"types": [self._text(subject.type)]}
        entry["takes"] = [brief_type(x) for x in subject.inputs]
        entry["types"] = [self._text(f"{x.name}: " * bool(x.name) + str(x.type)) for x in subject.outputs]
        if body := body_of(subject.op):
            entry["body"] = len(self._graphs)
            self._graphs.append((f"Inside {subject.op}", diagram(*body), entry["device"]))
        return entry | self.facts.get(subject, {})

    def _view(self, title: str, boxes: list[Box], device: str | None) -> dict[str, Any]:
        sizes = size_nodes([box.subject for box in boxes if box.kind == "op"])
        entries = [self._box(box, device) | {"isSize": box.subject in sizes} for box in boxes]
        placed = layout([box.sources for box in boxes], [entry["width"] for entry in entries])
        for entry, row, centre, lane in zip(entries, *placed, strict=True):
            entry.update(row=row, x=round(centre), lane=[round(x) for x in lane])
        return {"title": title, "boxes": entries}

    def as_json(self) -> str:
        data = {"views": self.views, "tabs": self.tabs, "rewrites": self.rewrites, "texts": list(self.texts)}
        return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so no name can end the element


def report(obj: Any, outfile: str | os.PathLike[str] | None = None, language: str | None = None) -> str:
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
