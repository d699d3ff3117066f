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
    """Clearing fails if anything is left."""
    clearing = options.action == "clear"
    if clearing:
        cache.trim(0)
    print(describe())
    return 1 if clearing and cache.entries() else 0
