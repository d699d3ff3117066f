"""The import hook behind `import theano`, and the modules that it makes from the table in paths.py."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from functools import cache
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from symgraph.compat import children, flags, pickles, pycuda_context
from symgraph.compat.old_names import restore
from symgraph.compat.paths import NEWER, ONLY_IN_PICKLES, PATHS
from symgraph.compat.saved_graphs import record_class
from symgraph.device.cuda.context import FOLLOWERS
from symgraph.errors import suggestion

ROOTS = ("theano", "pygpu")
BUNDLED_SIX = "theano.compat.six"


def _load(reference: str) -> Any:
    """What `module` or `module:name` stands for. The module is relative to symgraph."""
    module, _, name = reference.partition(":")
    found = importlib.import_module(f"symgraph.{module}".rstrip("."))
    return getattr(found, name) if name else found


def _references(path: str) -> dict[str, str]:
    """Each name of a legacy module, with the `module:name` that it stands for."""
    return _names_in(PATHS[path])


def _is_starred(path: str, name: str) -> bool:
    """Whether `from path import *` gives the name. A newer one is given only where Theano had its own."""
    source = _references(path).get(name, "").partition(":")[0]
    return not name.startswith("_") and name not in _names_in(NEWER.get(source, ""))


@cache
def _names_in(words: str) -> dict[str, str]:
    found = {}
    for word in words.split():
        alias, _, source = word.rpartition("=")
        module, _, names = source.partition(":")
        listed = names.split(",") if names else _load(module).__all__
        for name in listed:
            found[alias or name] = f"{module}:{name}"
    return found


def _submodules(path: str) -> list[str]:
    return [other.rpartition(".")[2] for other in PATHS if other.rpartition(".")[0] == path]


def _unsupported(path: str, name: str) -> str:
    """Says that `path.name` is missing, and names the same thing in another module, or else the nearest name."""
    message = f"symgraph, which stands in for Theano here, does not support {path}.{name}."
    for other in PATHS:
        if other != path and other in sys.modules and name in _references(other):
            return f"{message} Did you mean '{other}.{name}'?"
    return message + suggestion(name, [*_references(path), *_submodules(path)], cutoff=0.75)


class LegacyModule(ModuleType):
    """A module of Theano's. Its names are looked up on first use, so that only what a program needs is loaded."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [public for public in dir(self) if _is_starred(self.__name__, public)]
        if name == "theano":
            return sys.modules["theano"]
        value = self._find(name)
        if isinstance(value, property):  # a value that follows the flags
            return value.__get__(self)
        vars(self)[name] = value
        return value

    def _find(self, name: str) -> object:
        path = self.__name__
        reference = _references(path).get(name)
        is_submodule = f"{path}.{name}" in PATHS
        if reference is not None:
            value = _load(reference)
            if not (is_submodule and isinstance(value, ModuleType)):  # else the legacy module stands for ours
                return value
        if is_submodule:
            return importlib.import_module(f"{path}.{name}")
        if name in ONLY_IN_PICKLES.get(path, "").split():
            return record_class(name)
        raise AttributeError(name if name.startswith("__") else _unsupported(path, name))

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the module theano.compile.function must not hide the function of that name.
        if not isinstance(value, LegacyModule) or isinstance(getattr(self, name, value), ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*_references(self.__name__), *_submodules(self.__name__)})


class _BundledSix(Loader):
    """Theano 0.7 carried a copy of six. Its modules are those of the real one."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("theano.compat."))


class Finder(Loader):
    """Finds and loads the legacy modules."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if f"{name}.".startswith(f"{BUNDLED_SIX}."):
            return ModuleSpec(name, _BundledSix(), is_package=True)
        if name in pycuda_context.AUTOINIT:
            return ModuleSpec(name, pycuda_context.AutoInit(), origin="symgraph")
        if name == "pkg_resources" and PathFinder.find_spec(name):  # the real one is better
            return None
        if name in PATHS:
            return ModuleSpec(name, self, origin="symgraph", is_package=True)
        parent, _, last = name.rpartition(".")
        if parent in PATHS and isinstance(sys.modules.get(parent), LegacyModule):
            # With no `name`, `from theano import x` passes this on rather than write a message of its own.
            raise ModuleNotFoundError(_unsupported(parent, last))
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return LegacyModule(spec.name, f"symgraph's stand-in for {spec.name}.")

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__file__"] = __file__
        if module.__name__ == "theano":  # not sooner: programs set THEANO_FLAGS on the line before this import
            flags.read()
        elif module.__name__ == "theano.misc.pycuda_init":
            pycuda_context.start()


_finder = Finder()


def install(old_names: bool = False) -> None:
    """Make `theano` and `pygpu` resolve to symgraph, here and in the processes that multiprocessing starts.

    PyCUDA, if a program uses it, then works in symgraph's contexts.
    With `old_names`, also restore the names that Python and NumPy have since removed, such as `np.float`.
    """
    for root in ROOTS:
        loaded = sys.modules.get(root)
        if loaded is not None and not isinstance(loaded, LegacyModule):
            raise RuntimeError(f"{loaded} is already imported. Call symgraph.compat.install() before that import.")
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        flags.accept_ignored()
        pickles.accept_theano()
        FOLLOWERS.append(pycuda_context.follow)
    if old_names:
        restore()
    children.carry(old_names)
