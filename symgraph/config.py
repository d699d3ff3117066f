"""Flags: read from SYMGRAPH_FLAGS at import, and set afterwards as attributes of `config`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, NamedTuple

from symgraph.errors import ConfigError, suggestion

__all__ = ["change_flags", "config"]


class Flag(NamedTuple):
    default: Any
    parse: Callable[[Any], Any]  # raises ValueError with what it expected
    doc: str


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        raise ValueError("one of " + ", ".join(choices))

    return parse


def boolean(value: Any) -> bool:
    return one_of("true", "1", "yes", "on", "false", "0", "no", "off")(value) in ("true", "1", "yes", "on")


def count(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("a whole number, 0 or more")
    return int(value)


def device_name(value: Any) -> str:
    name = re.sub(r"^gpu(\d*)$", lambda match: f"cuda{match[1] or 0}", str(value).lower())
    if not re.fullmatch(r"cpu|cuda\d*|opencl(\d+:\d+)?", name):
        raise ValueError("cpu, cudaN or openclP:D (platform P, device D)")
    return name


def context_map(value: Any) -> str:
    pairs = [[part.strip() for part in item.split("->")] for item in str(value).split(";") if item.strip()]
    if any(len(pair) != 2 or pair[0] in ("", "cpu") for pair in pairs):
        raise ValueError("NAME->DEVICE pairs separated by ';', such as dev0->cuda0;dev1->cuda1")
    return ";".join(f"{name}->{device_name(device)}" for name, device in pairs)


FLAGS: dict[str, Flag] = {
    "floatX": Flag("float64", one_of("float64", "float32", "float16"), "The dtype of `T.matrix()` and its kin."),
    "device": Flag("cpu", device_name, "Where functions run and shared variables live."),
    "contexts": Flag("", context_map, "Names for further devices: `dev0->cuda0;dev1->cuda1`."),
    "mode": Flag("Mode", str, "The default mode; `Mode` builds it from `linker` and `optimizer`."),
    "linker": Flag("cvm", str, "`py` runs each node's NumPy body; `cvm` runs kernels."),
    "optimizer": Flag("fast_run", one_of("fast_run", "fast_compile", "merge", "None"), "Which rewrites run."),
    "optimizer_including": Flag("", str, "Rewrite names or tags to add to the default mode, separated by `:`."),
    "optimizer_excluding": Flag("", str, "Rewrite names or tags to remove from the default mode."),
    "optimizer_requiring": Flag("", str, "Tags that every rewrite of the default mode must carry."),
    "on_unused_input": Flag("raise", one_of("raise", "warn", "ignore"), "What `function` does with an unused input."),
    "compute_test_value": Flag(
        "off", one_of("off", "ignore", "warn", "raise"), "Run each op on `tag.test_value` as the graph is built."
    ),
    "warn_float64": Flag(
        "ignore", one_of("ignore", "warn", "raise"), "What happens when a float64 variable is made; finds upcasts."
    ),
    "cast_policy": Flag("custom", one_of("custom"), "Python scalars take the smallest dtype that holds them."),
    "int_division": Flag("int", one_of("int"), "`//` on integers gives an integer."),
    "cache_size": Flag(1024, count, "The most that the disk cache of compiled code may hold, in MiB."),
    "profile": Flag(False, boolean, "Profile every function, and print the tables when the program ends."),
    "threads": Flag(0, count, "CPU threads for large kernels; 0 means one for each usable core."),
    "deterministic": Flag("default", one_of("default", "more"), "`more` makes GPU scatter sums repeatable."),
    "gpuarray.move_computation": Flag(True, boolean, "Run nodes on `device` even if their inputs are on the host."),
    "gpuarray.move_shared": Flag(True, boolean, "Keep new shared variables on `device`."),
    "gpuarray.sync": Flag(False, boolean, "Wait after every device launch, so that a fault names its kernel."),
}


class Config:
    """The flags as attributes. A dotted flag is `config.gpuarray.sync`, or `config.gpuarray__sync`."""

    def __init__(self, prefix: str = "") -> None:
        vars(self)["_prefix"] = prefix

    def __getattr__(self, name: str) -> Any:
        full = vars(self).get("_prefix", "") + name
        if (dotted := full.replace("__", ".")) != full and dotted in FLAGS:
            return get_flag(dotted)
        if full in FLAGS:
            return vars(self).setdefault(name, FLAGS[full].default)
        if any(flag.startswith(full + ".") for flag in FLAGS):
            return vars(self).setdefault(name, Config(full + "."))
        raise AttributeError(f"There is no flag {full!r}.{suggestion(full, FLAGS)}")

    def __setattr__(self, name: str, value: Any) -> None:
        set_flag(self._prefix + name.replace("__", "."), value)

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)

    @staticmethod
    def change_flags(args: Any = (), **flags: Any) -> Any:
        """The same as `symgraph.change_flags`."""
        return change_flags(args, **flags)

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {get_flag(name)!r}" for name in FLAGS if name.startswith(self._prefix))


config = Config()


def _locate(name: str) -> tuple[Config, str]:
    if name not in FLAGS:
        raise ConfigError(f"There is no flag {name!r}.{suggestion(name, FLAGS)}")
    *sections, last = name.split(".")
    owner = config
    for section in sections:
        owner = getattr(owner, section)
    return owner, last


def get_flag(name: str) -> Any:
    return getattr(*_locate(name))


def set_flag(name: str, value: Any) -> None:
    owner, last = _locate(name)
    try:
        vars(owner)[last] = FLAGS[name].parse(value)
    except ValueError as expected:
        raise ConfigError(f"The flag {name} cannot be {value!r}: expected {expected}.") from None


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

    def __init__(self, args: Any = (), **flags: Any) -> None:
        self.flags = {name.replace("__", "."): value for name, value in dict(args, **flags).items()}
        self.saved: list[dict[str, Any]] = []

    def __enter__(self) -> change_flags:
        self.saved.append({name: get_flag(name) for name in self.flags})
        try:
            for name, value in self.flags.items():
                set_flag(name, value)
        except ConfigError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for name, value in (self.saved.pop() if self.saved else {}).items():  # leaving twice is harmless
            set_flag(name, value)


def _read_environment() -> None:
    try:
        for name, value in parse_flags(os.environ.get("SYMGRAPH_FLAGS", "")).items():
            set_flag(name, value)
    except ConfigError as error:
        raise ConfigError(f"SYMGRAPH_FLAGS: {error}") from None


_read_environment()
