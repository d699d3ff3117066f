"""Write docs/api.md from the docstrings of the public names: `python -m tests.api_reference`."""

import enum
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = """symgraph symgraph.compile symgraph.gradient symgraph.ifelse symgraph.optim symgraph.printing
    symgraph.testing symgraph.errors symgraph.tensor symgraph.tensor.extra_ops symgraph.tensor.linalg
    symgraph.tensor.nlinalg symgraph.tensor.slinalg symgraph.tensor.fft symgraph.tensor.special symgraph.tensor.nnet
    symgraph.tensor.nnet.bn symgraph.tensor.signal.pool symgraph.tensor.rng_mrg symgraph.tensor.shared_randomstreams
    symgraph.tensor.vision symgraph.sparse symgraph.gpu symgraph.gpu.gpuarray symgraph.data symgraph.distributed
    symgraph.onnx symgraph.compat symgraph.kernel symgraph.dim symgraph.dtype""".split()
HEAD = """# API reference

Every public name, with its whole docstring. A name that several modules export is described under the first.
This page is written by `python -m tests.api_reference`.
"""


def signature(thing):
    """Without annotations, and with only the defaults that are plain values."""
    if isinstance(thing, enum.EnumType):  # its signature is Python's own, and changes between versions
        return ""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        return ""
    parts = []
    for parameter in parameters:
        plain = parameter.default is parameter.empty or isinstance(parameter.default, int | float | str | tuple | None)
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.default if plain else ...))
        parts.append(text.replace("Ellipsis", "..."))
    return f"({', '.join(parts)})"


def prose(thing):
    """The docstring as Markdown. Outside code, nothing is taken for a tag or a link, nor a product for emphasis."""
    parts = re.split(r"(`[^`]*`|(?<=\n\n)(?:    .*\n?)+)", inspect.cleandoc(thing.__doc__))
    parts[::2] = [re.sub(r"(<(?=[\w/])|(?<=\w)\*(?=\w)|(?<=\])\()", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def members(kind):
    """The documented methods and properties that the class itself defines."""
    for name, member in sorted(vars(kind).items()):
        if isinstance(member, classmethod | staticmethod):
            member = getattr(kind, name)
        elif inspect.isfunction(member):
            member = member.__get__(kind)
        if name.startswith("_") or not (
            isinstance(member, property) or inspect.ismethod(member) or inspect.isfunction(member)
        ):
            continue
        if member.__doc__:
            call = "" if isinstance(member, property) else signature(member)
            yield f"\n- `{name}{call}`: {textwrap.indent(prose(member), '  ').lstrip()}"


def entry(name, thing):
    lines = [f"\n### `{name}`\n", f"`{name}{signature(thing)}`\n", prose(thing)]
    return lines + list(members(thing)) if inspect.isclass(thing) else lines


def section(name, described):
    module = importlib.import_module(name)
    entries, others = [], []
    for member in sorted(module.__all__, key=lambda member: (member.lower(), member)):
        thing = getattr(module, member)
        own = inspect.isfunction(thing) or inspect.isclass(thing)
        if own and thing.__doc__ and thing.__name__ == member and id(thing) not in described:
            described.add(id(thing))
            entries += entry(member, thing)
        elif not inspect.ismodule(thing):
            others.append(f"`{member}`")
    lines = [f"\n## {name}"]
    if module.__doc__:
        lines.append(f"\n{prose(module)}")
    if others:
        lines.append(f"\n{'Besides the names below, it' if entries else 'It'} has {', '.join(others)}.")
    return lines + entries


def text():
    described = set()
    return "\n".join([HEAD.rstrip(), *(line for name in MODULES for line in section(name, described))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
