"""Show or clear the disk cache of compiled code."""

from __future__ import annotations

import argparse

from symgraph.config import config
from symgraph.device import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")


def describe() -> str:
    sizes = [status.st_size for _, status in cache.entries()]
    return f"{cache.directory()}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {config.cache_size} MiB"


def main(options: argparse.Namespace) -> int:
    if options.action == "clear":
        cache.trim(0)
    print(describe())
    return int(options.action == "clear" and bool(cache.entries()))
