"""Write docs/api.md from the docstrings of the public names: `python -m tests.api_reference`."""

import enum
import importlib
import inspect
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = """symgraph symgraph.compile symgraph.gradient symgraph.ifelse symgraph.optim symgraph.printing
    symgraph.testing symgraph.errors symgraph.tensor symgraph.tensor.extra_ops symgraph.tensor.linalg
    symgraph.tensor.nlinalg symgraph.tensor.slinalg symgraph.tensor.fft symgraph.tensor.special symgraph.tensor.nnet
    symgraph.tensor.nnet.bn symgraph.tensor.signal.pool symgraph.tensor.rng_mrg symgraph.tensor.shared_randomstreams
    symgraph.tensor.vision symgraph.sparse symgraph.gpu symgraph.gpu.gpuarray symgraph.data symgraph.distributed
    symgraph.onnx symgraph.compat symgraph.kernel symgraph.dim symgraph.dtype""".split()
# Writers of ops call these classes' methods, so those are listed too.
WITH_METHODS = {"Batch", "Builder", "Expr", "Local", "Lowering", "Require", "TensorOp", "View"}
HEAD = """# API reference

Generated from the docstrings by `python -m tests.api_reference`. Each name has its first paragraph; `help(name)` has
the rest. A name that several modules export is described once.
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


def summary(thing):
    return " ".join(inspect.cleandoc(thing.__doc__).split("\n\n")[0].split())


def methods(kind):
    for name, member in sorted(vars(kind).items()):
        if not name.startswith("_") and isinstance(member, property) and member.__doc__:
            yield f"  - `{name}`: {summary(member)}"
        elif not name.startswith("_") and inspect.isfunction(member) and member.__doc__:
            yield f"  - `{name}{signature(member.__get__(kind))}`: {summary(member)}"


def section(name, described):
    module = importlib.import_module(name)
    lines, others = [f"\n## {name}\n"], []
    for member in sorted(module.__all__, key=lambda member: (member.lower(), member)):
        thing = getattr(module, member)
        own = inspect.isfunction(thing) or inspect.isclass(thing)
        if own and thing.__doc__ and thing.__name__ == member and id(thing) not in described:
            described.add(id(thing))
            lines.append(f"- `{member}{signature(thing)}`: {summary(thing)}")
            if member in WITH_METHODS:
                lines += methods(thing)
        elif not inspect.ismodule(thing):
            others.append(f"`{member}`")
    return lines + [f"\nAlso: {', '.join(others)}."] * bool(others)


def text():
    described = set()
    return "\n".join([HEAD.rstrip(), *(line for name in MODULES for line in section(name, described))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
