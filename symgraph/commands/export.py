"""Convert a function that `symgraph.save` wrote to an ONNX model."""

from __future__ import annotations

import argparse
import sys

from symgraph.compile import Function
from symgraph.errors import FormatError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", help="the saved function, such as model.sg")
    parser.add_argument("model", help="the model to write, such as model.onnx")
    parser.add_argument("--entry", help="the key or position of the function, if the file holds a dict or a list")


def _chosen(saved: object, entry: str | None) -> Function:
    """The function that `entry` names, or else the only one."""
    if isinstance(saved, list | tuple):
        saved = dict(enumerate(saved))
    items = saved.items() if isinstance(saved, dict) else [("", saved)]
    functions = {str(key): value for key, value in items if isinstance(value, Function)}
    if not functions:
        raise FormatError("the file holds no compiled function.")
    if entry is None and len(functions) == 1:
        [entry] = functions
    if entry not in functions:
        raise FormatError(
            f"choose one of the file's functions with --entry: {', '.join(functions) or 'it has no keys'}."
        )
    return functions[entry]


def main(options: argparse.Namespace) -> int:
    try:
        from symgraph import onnx, storage  # the other commands need neither

        onnx.export(_chosen(storage.load(options.saved), options.entry), options.model)
    except (FormatError, ModuleNotFoundError, NotImplementedError, OSError) as error:
        print(f"symgraph: {error}", file=sys.stderr)
        return 1
    return 0
