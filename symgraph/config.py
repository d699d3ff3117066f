"""Flags: read from SYMGRAPH_FLAGS at import, and set afterwards as attributes of `config`.

A new flag is a `Flag` in the body of `Config`. That one line gives its type to checkers and enters it in `FLAGS`.
"""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from symgraph.errors import ConfigError, suggestion

__all__ = ["change_flags", "config"]

ValueT = TypeVar("ValueT", covariant=True)
Settings: TypeAlias = Mapping[str, object] | Iterable[tuple[str, object]]  # flags by name, with values to parse


class Flag(Generic[ValueT]):
    """A flag's declaration. `parse` checks and converts a value, and raises ValueError with what it expected.

    The value lies in its section's own attributes, so reading it does not come through here.
    """

    def __init__(self, default: ValueT, parse: Callable[[object], ValueT], doc: str) -> None:
        self.default = default
        self.parse = parse
        self.doc = doc

    def __set_name__(self, section: type[Section], name: str) -> None:
        self._name = name
        FLAGS[section._prefix + name] = self

    def __get__(self, section: Section | None, kind: type | None = None) -> ValueT:
        if section is not None:
            vars(section)[self._name] = self.default
        return self.default


FLAGS: dict[str, Flag[object]] = {}  # by dotted name; more may be entered while a program runs


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        raise ValueError("one of " + ", ".join(choices))

    return parse


def boolean(value: object) -> bool:
    yes = ("true", "1", "yes", "on")
    no = ("false", "0", "no", "off")
    return one_of(*yes, *no)(value) in yes


def count(value: object) -> int:
    text = str(value)
    if not text.isdecimal():
        raise ValueError("a whole number, 0 or more")
    return int(text)


def float_name(value: object) -> str:
    """Programs hand `floatX` to NumPy, which must then know it."""
    name = one_of("float64", "float32", "float16", "bfloat16")(value)
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return name


def device_name(value: object) -> str:
    name = re.sub(r"^gpu(\d*)$", lambda match: f"cuda{match[1] or 0}", str(value).lower())
    if not re.fullmatch(r"cpu|cuda\d*|opencl(\d+:\d+)?", name):
        raise ValueError("cpu, cudaN or openclP:D (platform P, device D)")
    return name


def context_map(value: object) -> str:
    items = [item for item in str(value).split(";") if item.strip()]
    pairs = [[part.strip() for part in item.split("->")] for item in items]
    if any(len(pair) != 2 or pair[0] in ("", "cpu") for pair in pairs):
        raise ValueError("NAME->DEVICE pairs separated by ';', such as dev0->cuda0;dev1->cuda1")
    return ";".join(f"{name}->{device_name(device)}" for name, device in pairs)


class Section:
    """The flags whose names begin with one prefix, as attributes."""

    _prefix = ""

    def _undeclared(self, name: str) -> object:
        """A flag that is spelt with `__`, or was entered in `FLAGS` from elsewhere; or a section of such flags."""
        full = self._prefix + name
        dotted = full.replace("__", ".")
        if dotted != full and dotted in FLAGS:
            return get_flag(dotted)
        if full in FLAGS:
            return vars(self).setdefault(name, FLAGS[full].default)
        if any(flag.startswith(full + ".") for flag in FLAGS):
            section = Section()
            vars(section)["_prefix"] = full + "."
            return vars(self).setdefault(name, section)
        raise AttributeError(_no_such_flag(full))

    def _set(self, name: str, value: object) -> None:
        set_flag(self._prefix + name.replace("__", "."), value)

    if not TYPE_CHECKING:  # so that a checker knows only the declared flags, and reports a misspelt one
        __getattr__ = _undeclared
        __setattr__ = _set

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {get_flag(name)!r}" for name in FLAGS if name.startswith(self._prefix))


class GpuArraySection(Section):
    """`config.gpuarray`."""

    _prefix = "gpuarray."

    move_computation = Flag(True, boolean, "Run nodes on `device` even if their inputs are on the host.")
    move_shared = Flag(True, boolean, "Keep new shared variables on `device`.")
    on_host_fallback = Flag(
        "weights",
        one_of("weights", "ignore", "warn", "raise"),
        "What happens when work leaves a GPU for the host; `weights` warns if shared arrays go with it.",
    )
    sync = Flag(False, boolean, "Wait after every device launch, so that a fault names its kernel.")


class Config(Section):
    """The flags as attributes. A dotted flag is `config.gpuarray.sync`, or `config.gpuarray__sync`."""

    floatX = Flag("float64", float_name, "The dtype of `T.matrix()` and its kin.")
    device = Flag("cpu", device_name, "Where functions run and shared variables live.")
    contexts = Flag("", context_map, "Names for further devices: `dev0->cuda0;dev1->cuda1`.")
    mode = Flag("Mode", str, "The default mode; `Mode` builds it from `linker` and `optimizer`.")
    linker = Flag("cvm", str, "`py` runs each node with NumPy; `cvm` runs compiled kernels.")
    optimizer = Flag("fast_run", one_of("fast_run", "fast_compile", "merge", "None"), "Which rewrites run.")
    optimizer_including = Flag("", str, "Rewrite names or tags to add to the default mode, separated by `:`.")
    optimizer_excluding = Flag("", str, "Rewrite names or tags to remove from the default mode.")
    optimizer_requiring = Flag("", str, "Tags that every rewrite of the default mode must carry.")
    on_unused_input = Flag("raise", one_of("raise", "warn", "ignore"), "What `function` does with an unused input.")
    compute_test_value = Flag(
        "off", one_of("off", "ignore", "warn", "raise"), "Run each op on `tag.test_value` as the graph is built."
    )
    warn_float64 = Flag(
        "ignore", one_of("ignore", "warn", "raise"), "What happens when a float64 variable is made; finds upcasts."
    )
    cast_policy = Flag("custom", one_of("custom"), "Python scalars take the smallest dtype that holds them.")
    int_division = Flag("int", one_of("int"), "`//` on integers gives an integer.")
    cache_size = Flag(1024, count, "The most that the disk cache of compiled code may hold, in MiB.")
    profile = Flag(False, boolean, "Profile every function, and print the tables when the program ends.")
    threads = Flag(0, count, "CPU threads for large kernels; 0 means one for each usable core.")
    deterministic = Flag(
        "default", one_of("default", "more"), "`more` makes a GPU's sums into repeated indices repeatable."
    )
    winograd = Flag(True, boolean, "Large 3 by 3 convolutions in float32 may give up about a digit for speed.")
    tf32 = Flag(False, boolean, "Products in float32 may round their factors to 10 bits, for a GPU's tensor cores.")
    gpuarray = GpuArraySection()

    @staticmethod
    def change_flags(args: Settings = (), **flags: object) -> change_flags:
        """The same as `symgraph.change_flags`."""
        return change_flags(args, **flags)


config = Config()


def _no_such_flag(name: str) -> str:
    return f"There is no flag {name!r}.{suggestion(name, FLAGS)}"


def _locate(name: str) -> tuple[Section, str]:
    """The section that holds a flag, and the flag's name within it."""
    if name not in FLAGS:
        raise ConfigError(_no_such_flag(name))
    *path, last = name.split(".")
    section: Section = config
    for part in path:
        section = getattr(section, part)
    return section, last


def get_flag(name: str) -> Any:
    """The value of the flag with this dotted name."""
    return getattr(*_locate(name))


def set_flag(name: str, value: object) -> None:
    section, last = _locate(name)
    try:
        vars(section)[last] = FLAGS[name].parse(value)
    except ValueError as expected:
        raise bad_value(name, value, expected) from None


def bad_value(name: str, value: object, expected: ValueError) -> ConfigError:
    """The error for a value that a flag's parser has refused."""
    return ConfigError(f"The flag {name} cannot be {value!r}: expected {expected}.")


def parse_flags(text: str) -> dict[str, str]:
    """Split `name=value,name=value`. Quotes protect commas."""
    flags = {}
    for item in re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", text):
        name, equals, value = item.partition("=")
        if equals:
            flags[name.strip()] = value.strip().strip("\"'")
        elif item.strip():
            raise ConfigError(f"{item.strip()!r} is not of the form name=value.")
    return flags


class change_flags(ContextDecorator):
    """Set flags for the length of a `with` block, or of each call of a decorated function."""

    def __init__(self, args: Settings = (), **flags: object) -> None:
        self.flags = {name.replace("__", "."): value for name, value in dict(args, **flags).items()}
        self.saved: list[dict[str, object]] = []

    def __enter__(self) -> Self:
        self.saved.append({name: get_flag(name) for name in self.flags})
        try:
            for name, value in self.flags.items():
                set_flag(name, value)
        except ConfigError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.saved:  # leaving twice is harmless
            return
        for name, value in self.saved.pop().items():
            set_flag(name, value)


def _read_environment() -> None:
    try:
        for name, value in parse_flags(os.environ.get("SYMGRAPH_FLAGS", "")).items():
            set_flag(name, value)
    except ConfigError as error:
        raise ConfigError(f"SYMGRAPH_FLAGS: {error}") from None


_read_environment()
