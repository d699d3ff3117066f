"""ONNX's back-end interface, on which its own tests run. The module itself is the back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from symgraph.compile import Function, Mode, function
from symgraph.config import change_flags, config
from symgraph.errors import ConfigError, DeviceError
from symgraph.gpu.gpuarray import count_devices
from symgraph.onnx.loading.call import NotKnown
from symgraph.onnx.loading.model import Model, input_names, load
from symgraph.onnx.loading.support import LATEST_OPSET, unsupported

MOST_FUNCTIONS = 16  # kept for one model


class Prepared(BackendRep):
    """A model that is ready to run.

    Ranks are fixed as a graph is built, but ONNX lets an input give the axes to drop, say. Such an input is made a
    constant, and the model is compiled again for each value that it takes. So too for shapes, if those decide.
    """

    def __init__(self, model: ModelProto, device: str, mode: Mode | str | None) -> None:
        self.model = model
        self.device = device
        self.mode = mode
        self.names = input_names(model.graph)
        self.results = namedtupledict("Outputs", [output.name for output in model.graph.output])
        self.fixed: list[str] = []
        self.fixes_shapes = False
        self.functions: dict[tuple[object, ...], Function] = {}
        with suppress(NotKnown):  # the first call settles it
            self._function({})

    def run(self, inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike] | np.ndarray, **_: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of the inputs."""
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(self.names):
                raise ValueError(f"The model takes the inputs {self.names}, but was given {len(inputs)}.")
            inputs = dict(zip(self.names, inputs, strict=True))
        values = {name: np.asarray(inputs[name]) for name in self.names}
        while True:
            try:
                compiled = self._function(values)
                break
            except NotKnown as error:
                if not self.fixes_shapes:  # which may be enough, and spares a compilation for each value
                    self.fixes_shapes = True
                elif error.inputs:
                    self.fixed += error.inputs
                else:
                    raise
        return self.results(*compiled(*[value for name, value in values.items() if name not in self.fixed]))

    def _function(self, values: Mapping[str, np.ndarray]) -> Function:
        fixed = {name: values[name] for name in self.fixed}
        shapes = {name: value.shape for name, value in values.items()} if self.fixes_shapes else {}
        key = (*shapes.values(), *[value.tobytes() for value in fixed.values()])
        if key not in self.functions:
            with change_flags(device=self.device):
                self.functions[key] = self._compile(load(self.model, shapes, fixed))
            if len(self.functions) > MOST_FUNCTIONS:
                del self.functions[next(iter(self.functions))]
        return self.functions[key]

    def _compile(self, loaded: Model) -> Function:
        outputs = [loaded.outputs[output.name] for output in self.model.graph.output]
        return function(list(loaded.inputs.values()), outputs, self.mode, on_unused_input="ignore")


def _device(name: str | None) -> str:
    """symgraph's name for "CPU", "CUDA" or "CUDA:1"."""
    if name is None:
        return str(config.device)
    kind, _, number = name.partition(":")
    if kind == "CUDA":
        return f"cuda{number or 0}"
    return "cpu" if kind == "CPU" else name


class SymgraphBackend(Backend):
    """A device is "CPU", "CUDA:0" and the like, or one of symgraph's own; by default `config.device`."""

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **_: Any) -> bool:
        return cls.supports_device(device) and not unsupported(model)

    @classmethod
    def prepare(cls, model: ModelProto, device: str | None = None, **options: Any) -> Prepared:
        return Prepared(model, _device(device), options.get("mode"))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str | None = None, **options: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str | None = None, outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        values = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in values.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", min(onnx.defs.onnx_opset_version(), LATEST_OPSET))
        graph = helper.make_graph([node], "node", declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)])
        return cls.run_model(model, values, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = _device(device)
        if not name.startswith("cuda"):
            return name in ("cpu", config.device)
        try:
            return int(name.removeprefix("cuda") or 0) < count_devices("cuda", 0)
        except (ConfigError, DeviceError):
            return False


is_compatible = SymgraphBackend.is_compatible
prepare = SymgraphBackend.prepare
run_model = SymgraphBackend.run_model
run_node = SymgraphBackend.run_node
supports_device = SymgraphBackend.supports_device
