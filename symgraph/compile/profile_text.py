"""A profile in words and tables."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from symgraph.compile import limits
from symgraph.compile.entries import Entry, Total, caption
from symgraph.compile.workload import Held
from symgraph.errors import Line
from symgraph.link.thunks import PATIENCE

if TYPE_CHECKING:
    from symgraph.compile.profiling import Profile

WIDTH = 90  # of a row's description
ROOM = 28  # for the name of one op
ESTIMATE = "~ marks an estimate: the time of a loop is measured, and divided among its parts as its last step's was."


def _scaled(number: float, units: Sequence[str], step: int) -> str:
    """With three digits, in the largest unit that leaves one before the point."""
    position = 0
    while number >= 999.5 and position + 1 < len(units):
        number /= step
        position += 1
    return f"{number:.3g} {units[position]}" if 1 <= number < 999.5 else f"{number:.0f} {units[position]}"


def duration(seconds: float) -> str:
    return _scaled(1e9 * seconds, ["ns", "us", "ms", "s"], 1000)


def amount(size: float) -> str:
    return _scaled(size, ["B", "kB", "MB", "GB", "TB"], 1000)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def places(lines: Sequence[Line]) -> str:
    """Such as "mlp.py:8,9 train.py:30"."""
    by_file = groupby(lines, lambda line: line.file)
    return " ".join(f"{os.path.basename(file)}:{','.join(str(line.number) for line in own)}" for file, own in by_file)


def line_title(total: Total) -> str:
    lines = total.lines
    return (len(lines) == 1 and lines[0].code) or op_title(total)


def op_title(total: Total) -> str:
    return " + ".join(total.ops) or "bookkeeping"


def step_title(entry: Entry) -> str:
    names = " + ".join(dict.fromkeys(caption(node, ROOM) for node in entry.main_nodes))
    inside = f" in {entry.loops[-1].op}" if entry.loops else ""
    return f"{names or 'bookkeeping'}{inside} ({entry.kind} on {entry.device})"


def held_title(held: Held) -> str:
    array = f"{held.dtype}[{', '.join(map(str, held.shape))}]"
    if held.node is None:
        return array
    names = [variable.name for variable in held.node.outputs if variable.name]
    where = f"  [{held.node.line.brief}]" if held.node.line else ""
    return f"{array} {', '.join(names)}".strip() + f" from {caption(held.node, ROOM)}{where}"


def headline(profile: Profile) -> str:
    text = f"{counted(profile.calls, 'call')}, {duration(profile.per_call(profile.seconds))} per call"
    return f"{text}, of which {duration(profile.per_call(profile.overhead))} between steps" if profile.calls else text


def notes(profile: Profile) -> Iterator[str]:
    """What is to be known before the tables are read."""
    binds = f"{counted(profile.binds, 'bind')} to new shapes and {counted(profile.recompilations, 'recompilation')}"
    yield f"Not in these times: {binds}, {duration(profile.compile_seconds.get('kernels', 0))} in all."
    if profile.binds > PATIENCE * max(profile.segments, 1):
        yield "A profiled function binds to each new shape. Others share plans among similar shapes, and bind less."
    if profile.is_cold:
        yield "Some steps have run only once for their shapes, so their times include warming up."
    if profile.transfers:
        up, down = (amount(profile.per_call(size)) for size in (profile.uploaded, profile.downloaded))
        yield f"Between steps, each call makes {profile.per_call(profile.transfers):g} transfers: {up} up, {down} down."
    for device in dict.fromkeys(entry.device for entry in profile.entries):
        own = [entry for entry in profile.entries if entry.device == device]
        dtypes = dict.fromkeys(dtype for entry in own for dtype in entry.flops)
        rates = {dtype: limits.gemm_limit(device, dtype) for dtype in dtypes}
        found = [f"{dtype} GEMM {rate / 1e9:.3g} GFLOP/s" for dtype, rate in rates.items() if rate]
        if any(entry.bytes for entry in own) and (bandwidth := limits.memory_limit(device)):
            found.append(f"memory {amount(bandwidth)}/s")
        if found:
            yield f"Limits of {device}, from a short trial: {', '.join(found)}."
    if any(entry.loops for entry in profile.entries):
        yield ESTIMATE


def _cut(text: str, width: int = WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _line_row(total: Total) -> str:
    return f"{places(total.lines)}  {line_title(total)}".strip()


def _step_row(total: Total) -> str:
    return f"{places(total.lines)}  {step_title(total.entries[0])}".strip()


def _table(
    profile: Profile, heading: str, totals: Sequence[Total], title: Callable[[Total], str], rows: int | None
) -> Iterator[str]:
    whole = sum(total.seconds for total in totals) or 1
    shown = totals[:rows]
    yield ""
    yield f"{'share':>6} {'per call':>10} {'steps':>6} {'reaches':>16}  {heading}"
    for total in shown:
        time = ("~" if total.is_estimate else "") + duration(profile.per_call(total.seconds))
        reached = str(total.efficiency or "")
        yield f"{total.seconds / whole:6.1%} {time:>10} {len(total.entries):6} {reached:>16}  {_cut(title(total))}"
    if rest := totals[len(shown) :]:
        seconds = sum(total.seconds for total in rest)
        steps = sum(len(total.entries) for total in rest)
        yield f"{seconds / whole:6.1%} {duration(profile.per_call(seconds)):>10} {steps:6} {'':16}  {len(rest)} more"


def peak_rows(profile: Profile) -> list[tuple[int, str, list[Held]]]:
    """The bytes and title of each set of like arrays that is alive at the peak, the largest first."""
    alike: dict[str, list[Held]] = {}
    for held in profile.alive_at_peak:
        alike.setdefault(held_title(held), []).append(held)
    rows = []
    for title, arrays in alike.items():
        rows.append((sum(held.bytes for held in arrays), f"{len(arrays)} x {title}" if arrays[1:] else title, arrays))
    if spare := profile.peak_memory - sum(size for size, _, _ in rows):
        rows.append((spare, "workspaces, and gaps between arrays", []))
    return sorted(rows, key=lambda row: -row[0])


def _memory(profile: Profile, rows: int | None) -> Iterator[str]:
    yield ""
    yield f"Peak memory, beyond arguments and shared variables: {amount(profile.peak_memory)}. Alive then:"
    found = peak_rows(profile)
    shown = found[:rows]
    for size, title, _ in shown:
        yield f"{amount(size):>17}  {_cut(title)}"
    if rest := found[len(shown) :]:
        yield f"{amount(sum(size for size, _, _ in rest)):>17}  {len(rest)} more"


def text(profile: Profile, rows: int | None) -> str:
    """Each table has at most `rows` rows, and one for the rest."""
    phases = [(phase, seconds) for phase, seconds in profile.compile_seconds.items() if seconds >= 5e-4]
    lines = [f"{profile.name or 'function'}: {headline(profile)}", *notes(profile)]
    if profile.entries:
        lines += _table(profile, "By line", profile.by_line, _line_row, rows)
        lines += _table(profile, "By op", profile.by_op, op_title, rows)
        steps = [Total([entry]) for entry in profile.entries]
        lines += _table(profile, "By step; ops joined by + share its time", steps, _step_row, rows)
        lines += _memory(profile, rows)
    if phases:
        lines += ["", f"Compiling: {', '.join(f'{phase} {duration(seconds)}' for phase, seconds in phases)}"]
    return "\n".join(lines)
