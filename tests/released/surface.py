"""What programs and pickles can name: public signatures, and the classes of graphs."""

import importlib
import inspect
import pkgutil

import symgraph as sg
from symgraph.device.base import Device
from symgraph.ops.scalar import ScalarOp
from symgraph.storage.vocabulary import CLASSES

Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def modules():
    names = [module.name for module in pkgutil.walk_packages(sg.__path__, "symgraph.")]
    left_out = ("symgraph.__main__", "symgraph.pytensor")  # one runs, and the other needs PyTensor
    return [sg, *(importlib.import_module(name) for name in names if not name.startswith(left_out))]


def signature(thing):
    """Without annotations, and with None for every default. None for what cannot be called."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = [Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else None) for p in parameters]
    return inspect.Signature(plain)


def parse(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def accepts_all_calls(old, new):
    """Whether every call that fitted the signature `old` fits `new`."""
    before, after = old.parameters.values(), new.parameters.values()
    positions = [p.name for p in before if p.kind in POSITIONAL]
    if [p.name for p in after if p.kind in POSITIONAL][: len(positions)] != positions:
        return False
    if {p.kind for p in before if p.kind in VARIADIC} - {p.kind for p in after}:
        return False
    if {p.name for p in before if p.kind not in VARIADIC} - set(new.parameters):
        return False
    required = {p.name for p in after if p.default is p.empty and p.kind not in VARIADIC}
    return required <= {p.name for p in before if p.default is p.empty}


def without_self(method):
    return method.replace(parameters=list(method.parameters.values())[1:])


def resolve(reference):
    """What `module:name` or `module:Class.member` stands for."""
    module, _, path = reference.partition(":")
    name, _, member = path.partition(".")
    found = getattr(importlib.import_module(module), name)
    return inspect.getattr_static(found, member) if member else found


def public_names():
    """A line for each name in an `__all__`, and for each public member of those classes that are not a kind of op."""
    lines, seen = [], set()
    for module in modules():
        for name in sorted(vars(module).get("__all__", ())):
            thing = getattr(module, name)
            lines.append(f"{module.__name__}:{name} {signature(thing) or ''}".rstrip())
            if inspect.isclass(thing) and thing not in seen and (thing is sg.Op or not issubclass(thing, sg.Op)):
                seen.add(thing)
                lines += [f"{module.__name__}:{name}.{line}" for line in _members(thing)]
    return lines


def _members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("symgraph")]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    if issubclass(kind, Device):  # what the linker asks of a device is not for users
        names -= set(vars(Device))
    for name in sorted(names):
        member = inspect.getattr_static(kind, name)
        found = signature(member) if inspect.isfunction(member) else None
        says_nothing = found is None or list(found.parameters) == ["self", "args", "options"]
        yield name if says_nothing else f"{name} {found}"


def graph_classes():
    """A line for each class of op, type or variable that a pickle could name."""
    bases = sg.Op, sg.Type, sg.Variable, sg.Apply
    return [
        f"{module.__name__}:{name}"
        for module in modules()
        for name, thing in sorted(vars(module).items())
        if inspect.isclass(thing) and issubclass(thing, bases) and not name.startswith("_")
        if (thing.__module__, thing.__name__) == (module.__name__, name)
    ]


def stored_names():
    """A line for each scalar op that a saved file may name, and for each class, with its constructor's arguments."""
    return [*ScalarOp.registry, *(f"{name} {signature(kind)}" for name, kind in CLASSES.items())]
