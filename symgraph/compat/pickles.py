"""Loading what Theano pickled.

Its class names lead to ours through the alias. What is left is to turn the attributes that it saved into ours.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from symgraph.compat.saved_graphs import Saved, record_class
from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.gpu import gpuarray
from symgraph.gpu.type import GpuArrayType
from symgraph.graph import shared
from symgraph.graph.basic import Apply, Constant, Type, Variable
from symgraph.graph.op import is_users
from symgraph.ops.rng.streams import MRG_RandomStreams
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.type import TensorConstant, TensorSharedVariable, TensorType

InstanceT = TypeVar("InstanceT")

State: TypeAlias = dict[str, Any]  # an object's pickled attributes
SetState: TypeAlias = Callable[[State], None]  # an object's `__setstate__`, as it is without the alias


class _AnyContainer(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, shared.Container)


class Container(shared.Container, metaclass=_AnyContainer):
    """Theano's cell for a shared value. It starts with the item of `storage`, and does not keep that list."""

    def __init__(
        self,
        r: Variable | Type,
        storage: Sequence[object],
        readonly: bool = False,
        strict: bool = False,
        allow_downcast: bool | None = None,
        name: str | None = None,
    ) -> None:
        kind = r.type if isinstance(r, Variable) else r
        [value] = storage
        super().__init__(None if value is None else kind.filter(value, strict, allow_downcast), kind)
        self.strict = strict
        self.allow_downcast = allow_downcast

    def __setstate__(self, state: State) -> None:
        super().__init__(state["storage"][0])
        self.strict = bool(state["strict"])
        self.allow_downcast = state.get("allow_downcast")


def GpuArray_unpickler(array: np.ndarray, context_name: str | None = None) -> np.ndarray | GpuArray:
    """A saved GPU array: on the default device, which may be the CPU."""
    return array if config.device == "cpu" else gpuarray.array(array)


def _restore_node(node: Apply, state: State, set_state: SetState) -> None:
    if not isinstance(state, dict):  # ours is a tuple
        set_state(state)
        return
    vars(node).update(state, line=None)
    if not is_users(type(node.op)):  # a user's own op needs nothing
        node.op = Saved(node.op, node.outputs)


def _restore_type(kind: TensorType, state: State, set_state: SetState) -> None:
    is_ours = "device" in state or ("ndim" in state and not isinstance(kind, GpuArrayType))
    if is_ours:
        set_state(state)
        return
    kind.__class__ = TensorType
    TensorType.__init__(kind, state.get("dtype", "float32"), state.get("broadcastable", ()), state.get("name"))


def _restore_shared(variable: shared.SharedVariable, state: State, set_state: SetState) -> None:
    set_state(state)
    saved = state.get("container")
    if type(saved) is not Container or "strict" in state:  # Theano kept `strict` in the container
        return
    variable.strict = saved.strict
    variable.allow_downcast = saved.allow_downcast
    if isinstance(variable, TensorSharedVariable):  # it goes where a new shared variable would
        value = np.asarray(saved.value, variable.type.dtype)
        fresh = shared.shared(value, broadcastable=variable.type.broadcastable, borrow=True)
        variable.type = fresh.type
        saved.type = fresh.type
        saved.value = fresh.container.value
        if not is_users(type(variable)):
            variable.__class__ = type(fresh)


def _restore_constant(constant: Constant, state: State, set_state: SetState) -> None:
    set_state({"owner": None} | state)
    is_theanos = "auto_name" in state
    if is_theanos and isinstance(constant, TensorConstant):
        constant.data = np.asarray(constant.data)


def _restore_scalar_op(op: ScalarOp, state: State, set_state: SetState) -> None:
    if not any(op is builtin for builtin in ScalarOp.registry.values()):  # those are shared, and complete already
        set_state(state | {"name": state.get("name") or type(op).__name__})


def _restore_streams(streams: MRG_RandomStreams, state: State, set_state: SetState) -> None:
    if "rstate" in state:  # Theano's, which start again from their seed
        type(streams).__init__(streams, state["default_instance_seed"])
    else:
        set_state(state)


def _intercept(kind: type[InstanceT], restore: Callable[[InstanceT, State, SetState], None]) -> None:
    """Make `restore` the `__setstate__` of a class. It is handed the method that it displaces."""
    own = vars(kind).get("__setstate__")

    def __setstate__(instance: InstanceT, state: State) -> None:
        if own is not None:
            set_state: SetState = partial(own, instance)
        else:  # which base comes next depends on the instance's class
            set_state = getattr(super(kind, instance), "__setstate__", vars(instance).update)
        restore(instance, state, set_state)

    kind.__setstate__ = __setstate__  # type: ignore[attr-defined]  # only the alias may know Theano's attributes


@cache  # once is enough
def accept_theano() -> None:
    """Let the classes that Theano's pickles name take its attributes, as well as their own."""
    _intercept(Apply, _restore_node)
    _intercept(Constant, _restore_constant)
    _intercept(MRG_RandomStreams, _restore_streams)
    _intercept(ScalarOp, _restore_scalar_op)
    _intercept(TensorType, _restore_type)
    _intercept(shared.SharedVariable, _restore_shared)


class Unpickler(pickle.Unpickler):
    """Also takes Python 2's pickles, and gives a mere record for any class of Theano's that the alias lacks."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("theano.compile.mode", "theano.scan_module")):  # ours share nothing but their names
            return record_class(name)
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if module.startswith("theano."):
                return record_class(name)
            raise


_PICKLE = "pkl"  # the member of a zip file that holds everything but the arrays


class _ZipPickler(pickle.Pickler):
    """Writes each array to `archive`, and only its member's name to `file`."""

    def __init__(self, file: IO[bytes], protocol: int, archive: zipfile.ZipFile) -> None:
        super().__init__(file, protocol)
        self.archive = archive
        self.variable_names: dict[int, str] = {}  # by the id of the value
        self.members: dict[int, str] = {}  # likewise
        self.written: list[np.ndarray] = []  # kept alive, so that no id is used again

    def persistent_id(self, thing: object) -> str | None:
        if isinstance(thing, shared.SharedVariable) and thing.name:
            self.variable_names[id(thing.container.value)] = thing.name
        if type(thing) is not np.ndarray or thing.dtype.hasobject:
            return None
        if id(thing) not in self.members:
            self._write(thing)
        return f"ndarray.{self.members[id(thing)]}"

    def _write(self, array: np.ndarray) -> None:
        name = self.variable_names.get(id(array), f"array_{len(self.written)}")
        while name == _PICKLE or name in self.archive.namelist():
            name += "_2"
        with self.archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array)
        self.members[id(array)] = name
        self.written.append(array)


class _ZipUnpickler(Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(io.BytesIO(archive.read(_PICKLE)))
        self.archive = archive
        self.arrays: dict[str, np.ndarray | GpuArray] = {}

    def persistent_load(self, key: str) -> np.ndarray | GpuArray:
        kind, _, name = key.partition(".")
        if name not in self.arrays:
            with self.archive.open(name) as member:
                context = pickle.load(member) if kind == "gpuarray" else None
                array = np.lib.format.read_array(member)
            self.arrays[name] = array if kind == "ndarray" else GpuArray_unpickler(array, context)
        return self.arrays[name]


def dump(obj: object, file_handler: IO[bytes], protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
    """Save `obj` as a zip file in which each array is a .npy file, named after its shared variable if it has one."""
    stream = io.BytesIO()
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        _ZipPickler(stream, protocol, archive).dump(obj)
        archive.writestr(_PICKLE, stream.getvalue())


def load(f: IO[bytes]) -> Any:
    """Read a zip file that `dump` wrote, here or in Theano."""
    with zipfile.ZipFile(f) as archive:
        return _ZipUnpickler(archive).load()
