"""The `symgraph` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Protocol

from symgraph.commands import cache, demo, doctor, export
from symgraph.compat import run
from symgraph.errors import ConfigError, DeviceError


class Command(Protocol):
    """The module of a subcommand. Its docstring is the help."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def main(self, options: argparse.Namespace) -> int:
        """Run it, and return the exit status."""


COMMANDS: dict[str, Command] = {"demo": demo, "run": run, "export": export, "doctor": doctor, "cache": cache}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("symgraph", description="A symbolic graph compiler for CPUs and GPUs.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        return COMMANDS[options.command].main(options)
    except (ConfigError, DeviceError) as error:
        print(f"symgraph: {error}", file=sys.stderr)
        return 1
