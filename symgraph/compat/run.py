"""Run a program written for Theano, unchanged."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from symgraph.compat.alias import install

NOTICE = "symgraph: standing in for theano, and restoring old names such as np.float and collections.Iterable."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("-q", "--quiet", action="store_true", help="do not say what is being replaced")
    parser.add_argument("program", nargs=argparse.PARSER, metavar="script", help="the script, then its arguments")


def main(options: argparse.Namespace) -> int:
    target = options.program[0]
    if not options.is_module and not os.path.exists(target):
        print(f"symgraph: there is no file {target!r}.", file=sys.stderr)
        return 2
    if not options.quiet:
        print(NOTICE, file=sys.stderr)
    install(old_names=True)
    sys.argv = list(options.program)
    if options.is_module:
        sys.path.insert(0, os.getcwd())
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
        runpy.run_path(target, run_name="__main__")
    return 0
