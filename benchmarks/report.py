"""A Markdown table and a chart from one or more runs: `python -m benchmarks.report CHART.svg RUN.json...`"""

import json
import math
import statistics
import sys
from pathlib import Path

from benchmarks import limits


def medians(runs):
    """For each workload and library, each figure's median over the runs in which it has one."""
    table = {}
    for name, row in runs[0]["table"].items():
        table[name] = {}
        for library in row:
            if results := [r for run in runs if "run" in (r := run["table"][name].get(library, {}))]:
                figures = "start", "first", "run", "bytes", "reads", "flops"
                table[name][library] = {key: statistics.median(r[key] for r in results) for key in figures}
    return table


def best(row, figure, left_out=()):
    """The best peer, and symgraph's figure over its."""
    peer = min(set(row) - {"symgraph", *left_out}, key=lambda library: row[library][figure])
    return peer, row["symgraph"][figure] / row[peer][figure]


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def chart(ratios):
    """Bars on a logarithmic axis, from 1: to the left is faster than the peer."""

    def x(ratio):
        return 470 + 60 * math.log2(ratio)

    height = 60 + 30 * len(ratios)
    parts = [f'<rect width="640" height="{height}" fill="white"/>']
    parts.append('<text x="10" y="18">Time over the best peer\'s: <tspan fill="#1f6fb2">run</tspan>, ')
    parts.append('<tspan fill="#c77700">compile</tspan>. Left of 1 is faster.</text>')
    for ratio, label in (
        (1 / 16, "1/16"),
        (1 / 8, "1/8"),
        (1 / 4, "1/4"),
        (1 / 2, "1/2"),
        (1, "1"),
        (2, "2"),
        (4, "4"),
    ):
        parts.append(f'<path d="M{x(ratio)} 30V{height - 25}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{height - 10}" text-anchor="middle">{label}</text>')
    for k, (name, pair) in enumerate(ratios.items()):
        parts.append(f'<text x="10" y="{50 + 30 * k}">{name}</text>')
        for offset, ratio, colour in zip((40, 51), pair, ("#1f6fb2", "#c77700"), strict=True):
            parts.append(f'<path d="M{x(1)} {offset + 30 * k}H{x(ratio):.1f}" stroke="{colour}" stroke-width="10"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" style="font: 13px sans-serif">'
    return "\n".join([head, *parts, "</svg>", ""])


def main(picture, *paths):
    runs = [json.loads(Path(path).read_text()) for path in paths]
    machine = {key: max(run["machine"][key] for run in runs) for key in runs[0]["machine"]}
    print(
        "| Workload | Run | Best peer | Ratio | First call | Best compiler | Ratio | Share of limit |\n"
        + "|---" * 8
        + "|"
    )
    table, ratios = medians(runs), {}
    for name, row in table.items():
        cells = [name]
        for figure, left_out in (("run", ()), ("first", ("torch",))):  # eager torch compiles nothing
            peer, ratio = best(row, figure, left_out)
            ratios.setdefault(name, []).append(ratio)
            cells += [duration(row["symgraph"][figure]), f"{duration(row[peer][figure])}, {peer}", f"{ratio:.2f}"]
        print("|", " | ".join([*cells, limits.describe(row["symgraph"], machine)]), "|")
    run, first = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    print(f"| geometric mean | | | {run:.2f} | | | {first:.2f} | |")
    starts = [row["symgraph"]["start"] / row["jax"]["start"] for row in table.values() if "jax" in row]
    print(f"\nstart over JAX's: {statistics.geometric_mean(starts):.2f}" if starts else "", machine)
    Path(picture).write_text(chart(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
