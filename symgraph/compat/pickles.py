"""Loading what Theano pickled.

Its class names lead to ours through the alias. What is left is to turn the attributes that it saved into ours.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from typing import IO, Any

import numpy as np

from symgraph.compat.saved_graphs import record_class, restore_node
from symgraph.config import config
from symgraph.gpu import gpuarray
from symgraph.gpu.type import GpuArrayType
from symgraph.graph import shared
from symgraph.graph.basic import Apply, Constant
from symgraph.ops.rng.streams import MRG_RandomStreams
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.type import TensorConstant, TensorSharedVariable, TensorType


class Container(shared.Container):
    """Theano's cell for a shared value."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__(state["storage"][0])
        self.strict, self.allow_downcast = bool(state["strict"]), state.get("allow_downcast")


def GpuArray_unpickler(array: np.ndarray, context_name: str | None = None) -> Any:
    """A saved GPU array: on the default device, which may be the CPU."""
    return array if config.device == "cpu" else gpuarray.array(array)


_restore_own_type = TensorType.__setstate__


def _restore_type(kind: TensorType, state: dict[str, Any]) -> None:
    if "device" in state or ("ndim" in state and not isinstance(kind, GpuArrayType)):  # one of ours
        _restore_own_type(kind, state)
        return
    kind.__class__ = TensorType
    TensorType.__init__(kind, state.get("dtype", "float32"), state.get("broadcastable", ()), state.get("name"))


def _restore_shared(variable: Any, state: dict[str, Any]) -> None:
    vars(variable).update(state)
    if not isinstance(saved := state.get("container"), Container) or "strict" in state:
        return
    variable.strict, variable.allow_downcast = saved.strict, saved.allow_downcast
    if isinstance(variable, TensorSharedVariable):  # it goes where a new shared variable would
        value = np.asarray(saved.value, variable.type.dtype)
        fresh = shared.shared(value, broadcastable=variable.type.broadcastable, borrow=True)
        variable.type, saved.value = fresh.type, fresh.container.value
        if type(variable).__module__.startswith("symgraph."):
            variable.__class__ = type(fresh)


def _restore_constant(constant: Constant, state: dict[str, Any]) -> None:
    vars(constant).update({"owner": None} | state)
    if "auto_name" in state and isinstance(constant, TensorConstant):
        constant.data = np.asarray(constant.data)


def _restore_scalar_op(op: ScalarOp, state: dict[str, Any]) -> None:
    if not any(op is builtin for builtin in ScalarOp.registry.values()):  # those are shared, and complete already
        vars(op).update(state, name=state.get("name") or type(op).__name__)


def _restore_streams(streams: Any, state: dict[str, Any]) -> None:
    """Theano's streams start again from their seed."""
    if "rstate" in state:
        streams.__init__(state["default_instance_seed"])
    else:
        vars(streams).update(state)


def accept_theano() -> None:
    restorers = {
        Apply: restore_node,
        Constant: _restore_constant,
        MRG_RandomStreams: _restore_streams,
        ScalarOp: _restore_scalar_op,
        TensorType: _restore_type,
        shared.SharedVariable: _restore_shared,
    }
    for kind, restorer in restorers.items():
        kind.__setstate__ = restorer  # type: ignore[attr-defined]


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


def dump(obj: Any, file_handler: IO[bytes], protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
    """Save `obj` as a zip file in which each array is a .npy file, named after its shared variable if it has one."""
    names: dict[int, str] = {}
    written: dict[int, tuple[str, np.ndarray]] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> str | None:
            if isinstance(thing, shared.SharedVariable) and thing.name:
                names[id(thing.container.value)] = thing.name
            if type(thing) is not np.ndarray or thing.dtype.hasobject:
                return None
            if id(thing) not in written:
                name = names.get(id(thing), f"array_{len(written)}")
                while name in ("pkl", *archive.namelist()):
                    name += "_2"
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, thing)
                written[id(thing)] = name, thing
            return f"ndarray.{written[id(thing)][0]}"

    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        Pickler(stream := io.BytesIO(), protocol).dump(obj)
        archive.writestr("pkl", stream.getvalue())


def load(f: IO[bytes]) -> Any:
    """Read a zip file that `dump` wrote, here or in Theano."""
    arrays: dict[str, Any] = {}

    class ZipUnpickler(Unpickler):
        def persistent_load(self, key: str) -> Any:
            kind, _, name = key.partition(".")
            if name not in arrays:
                with archive.open(name) as member:
                    context = pickle.load(member) if kind == "gpuarray" else None
                    array = np.lib.format.read_array(member)
                arrays[name] = array if kind == "ndarray" else GpuArray_unpickler(array, context)
            return arrays[name]

    with zipfile.ZipFile(f) as archive:
        return ZipUnpickler(io.BytesIO(archive.read("pkl"))).load()
