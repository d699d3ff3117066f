"""The HTML report: one file, with its data, script and style inside."""

from __future__ import annotations

import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template
from typing import NamedTuple, TypeAlias

from symgraph.compile import profile_text
from symgraph.compile.entries import Total, caption
from symgraph.compile.function import Function
from symgraph.compile.profile_text import places
from symgraph.compile.profiling import Profile
from symgraph.errors import Line
from symgraph.gpu.type import Transfer
from symgraph.graph.basic import Apply
from symgraph.graph.sizes import size_nodes
from symgraph.kernel.routines import Call
from symgraph.kernel.steps import Loop
from symgraph.printing import describe
from symgraph.printing.describe import Showable, device_of, graph_nodes, inner_graph, line_of, printable, shortened
from symgraph.printing.diagram import Box, brief_type, diagram, named, result_names
from symgraph.printing.explanation import Explanation
from symgraph.printing.folds import Fold, folded
from symgraph.printing.history import original_graph
from symgraph.printing.listing import all_steps
from symgraph.printing.sources import kernel_sources

MOST_LETTERS = 26  # in a box
SCRIPTS = ("model", "layout", "draw", "search", "panel", "main")  # each is page.NAME.js, and they run in this order

Fields: TypeAlias = dict[str, object]  # of a JSON object that the scripts read


class _Graph(NamedTuple):
    """One view of the page. A loop's body is on its loop's `device`."""

    title: str
    boxes: list[Box]
    is_compiled: bool = False
    device: str | None = None


def _caption(box: Box) -> str:
    text = caption(box.subject, MOST_LETTERS) if isinstance(box.subject, Apply) else box.label
    return shortened(printable(text), MOST_LETTERS)


class Report:
    """Gathers what the page's scripts draw. `texts` and `lines` hold each of theirs once, and boxes give positions."""

    def __init__(self, thing: Showable, language: str | None) -> None:
        self.texts: dict[str, int] = {}
        self.lines: dict[Line, int] = {}
        self.visits: dict[int, int] = {}  # a number for each visit to a line, by its id
        self.facts: dict[Apply, Fields] = {}  # what compiling adds to a node's box
        self.lists: dict[Apply | None, dict[str, list[object]]] = {}  # the same, for fields that gather items
        self.rewrites: list[list[str]] = []
        self.profile: Fields | None = None
        self.views: list[Fields] = []
        self._graphs: list[_Graph] = []
        names = result_names(thing)
        boxes = diagram(describe.roots_of(thing), names)
        if isinstance(thing, Function):
            self._compiled(thing, language)
            self._graphs.append(_Graph("Before", diagram(original_graph(thing).outputs, names)))
            self._graphs.append(_Graph("After", boxes, is_compiled=True))
        else:
            self._graphs.append(_Graph("Graph", boxes))
        self.tabs = len(self._graphs)
        for graph in self._graphs:  # the list grows as bodies are met
            self.views.append(self._view(graph))

    def _text(self, text: object) -> int:
        return self.texts.setdefault(str(text), len(self.texts))

    def _line(self, line: Line) -> int:
        return self.lines.setdefault(line, len(self.lines))

    def _compiled(self, function: Function, language: str | None) -> None:
        told = Explanation(function)
        self.rewrites = [[entry.title, entry.before, entry.after] for entry in told.rewrites]
        numbers = describe.numbered(function.maker.fgraph.outputs)
        for node in describe.all_nodes(function.maker.fgraph.outputs):
            self.facts[node] = {
                "number": numbers.get(node),
                "lines": [self._line(line) for line in told.lines(node)],
                "rewrites": told.rewrites_of(node),
                "absorbed": [name for name in told.names(node) if all(name != x.name for x in node.outputs)],
            }
        for node, reason in told.on_host.items():
            self.facts[node] |= {"onHost": True, "fellBack": node in told.culprits}
            self._add(node, "notes", f"On the host: {reason}.")
        for node, culprits in told.culprits.items():
            for culprit in culprits:
                if culprit is not node:
                    self.facts[culprit] |= {"fellBack": True}
                    self._add(culprit, "notes", f"It keeps #{numbers[node]} {node.op} on the host.")
        for node, cause in told.transfers.items():
            self._add(node, "notes", f"It {cause}.")
        for new, old in describe.in_place(function).items():
            self._add(new.owner, "notes", f"Computed in place of {old}.")
        self._add_code(function, language)
        if profile := describe.profile_of(function):
            self._add_profile(profile)

    def _add_profile(self, profile: Profile) -> None:
        positions = {entry: k for k, entry in enumerate(profile.entries)}
        for node, entries in describe.timed_steps(profile).items():
            self.lists.setdefault(node, {})["steps"] = [positions[entry] for entry in entries]

        def row(total: Total, title: str, place: str = "") -> Fields:
            return {
                "title": title,
                "place": place,
                "seconds": profile.per_call(total.seconds),
                "isEstimate": total.is_estimate,
                "reaches": str(total.efficiency or ""),
                "steps": [positions[entry] for entry in total.entries],
            }

        def line_row(total: Total) -> Fields:
            title = profile_text.line_title(total)
            if len(total.lines) > 1:
                return row(total, f"{places(total.lines)} {title}")
            return row(total, title, places(total.lines))

        peak = profile_text.peak_rows(profile)
        for k, (_, _, arrays) in enumerate(peak):
            for held in arrays:
                self._add(held.node, "held", k)
        self.profile = {
            "calls": profile.calls,
            "seconds": profile.per_call(profile.seconds),
            "overhead": profile.per_call(profile.overhead),
            "notes": list(profile_text.notes(profile)),
            "step": [row(Total([entry]), profile_text.step_title(entry), places(entry.lines)) for entry in positions],
            "line": list(map(line_row, profile.by_line)),
            "op": [row(total, profile_text.op_title(total)) for total in profile.by_op],
            "peak": profile_text.amount(profile.peak_memory),
            "held": [{"amount": profile_text.amount(size), "bytes": size, "title": title} for size, title, _ in peak],
        }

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

    def _box(self, box: Box, graph: _Graph) -> Fields:
        subject = box.subject
        line = line_of(subject)
        device = graph.device or device_of(subject)
        entry: Fields = {
            "kind": box.kind,
            "label": box.label,
            "caption": _caption(box),
            "detail": shortened(printable(box.detail), MOST_LETTERS + 4),
            "sources": box.sources,
            "device": device,
            "lines": [self._line(line)] if line else [],
        }
        if not isinstance(subject, Apply):
            return entry | {"types": [self._text(subject.type)], "names": [subject.name] if subject.name else []}
        entry["takes"] = [brief_type(x) for x in subject.inputs]
        entry["types"] = [self._text(named(x, str(x.type))) for x in subject.outputs]
        entry["names"] = [x.name for x in subject.outputs if x.name]
        if line:
            entry["visits"] = [self.visits.setdefault(id(each.visit), len(self.visits)) for each in (line, *line.fused)]
        if isinstance(subject.op, Transfer):
            entry["isTransfer"] = True
        if body := inner_graph(subject.op):
            entry["body"] = len(self._graphs)
            self._graphs.append(_Graph(str(subject.op), diagram(*body), graph.is_compiled, device))
        if not graph.is_compiled:
            return entry
        return {**entry, **self.facts.get(subject, {}), **self.lists.get(subject, {})}

    def _fold(self, fold: Fold) -> Fields:
        entry: Fields = {"isOpen": fold.is_open, "part": fold.part}
        if line := fold.line:
            entry |= {"line": self._line(line), "function": line.function, "isGradient": line.is_gradient}
        return entry

    def _view(self, graph: _Graph) -> Fields:
        sizes = size_nodes([box.subject for box in graph.boxes if isinstance(box.subject, Apply)])
        boxes = [self._box(box, graph) | {"isSize": box.subject in sizes} for box in graph.boxes]
        _, *inner = folded(graph.boxes, sizes).folds()
        folds = {fold: self._fold(fold) for fold in inner}
        for k, fold in enumerate(inner):
            for child in fold.children:
                (folds[child] if isinstance(child, Fold) else boxes[child])["fold"] = k
        return {"title": graph.title, "boxes": boxes, "folds": list(folds.values())}

    def as_json(self) -> str:
        data = {
            "views": self.views,
            "tabs": self.tabs,
            "rewrites": self.rewrites,
            "profile": self.profile,
            "texts": list(self.texts),
            "lines": [[line.file, line.number, line.code] for line in self.lines],
        }
        return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so no name can end the element


def report(obj: Showable, outfile: str | os.PathLike[str] | None = None, language: str | None = None) -> str:
    """A page on which to explore a function, graph or variable. Returns the HTML, and writes it to `outfile` if given.

    It is one file, and works offline. A function's page has its graph before and after compiling, and each node's
    lines, rewrites, kernels (in `language`, as for `kernel_sources`) and, if it is profiled, time. A large
    graph opens folded by the lines that built it.
    """
    folder = resources.files(__package__)
    page, style = ((folder / f"page.{kind}").read_text("utf-8") for kind in ("html", "css"))
    script = "\n".join((folder / f"page.{name}.js").read_text("utf-8") for name in SCRIPTS)
    title = html.escape(printable(getattr(obj, "name", None) or "symgraph"))
    text = Template(page).substitute(title=title, style=style, script=script, data=Report(obj, language).as_json())
    if outfile is not None:
        Path(outfile).write_text(text, "utf-8")
    return text
