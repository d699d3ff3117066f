"""Reading and writing a model's file, and the external data beside it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto, helper, numpy_helper

from symgraph.errors import FormatError
from symgraph.onnx.standard import dtype_of
from symgraph.storage.replacing import replacing

FilePath: TypeAlias = str | os.PathLike[str]

LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the arrays' headers
SMALLEST_EXTERNAL = 1024  # smaller arrays stay inside, where runtimes look for shapes and axes
ALIGNMENT = 2**16  # lets a runtime map external data, on every system


def read_model(path: FilePath) -> ModelProto:
    """The model, without its external data."""
    model = ModelProto()
    try:
        model.ParseFromString(Path(path).read_bytes())
    except DecodeError as error:
        raise FormatError(f"it is damaged, or is not an ONNX model ({error}).") from None
    return model


def read_array(tensor: TensorProto, model: Path | None) -> np.ndarray:
    """The value of a tensor. `model` is the path of its file, if it has one."""
    dtype_of(tensor.data_type)
    if any(size < 0 for size in tensor.dims):
        raise FormatError(f"the tensor {tensor.name!r} has the shape {tuple(tensor.dims)}.")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            return _read_external(tensor, model)
        return np.array(numpy_helper.to_array(tensor))
    except FormatError:
        raise
    except (ValueError, TypeError, OSError) as error:
        raise FormatError(f"the data of {tensor.name!r} cannot be read ({error}).") from None


def _read_external(tensor: TensorProto, model: Path | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        raise FormatError(f"the data of {tensor.name!r} is in another file, so the model must be given by its path.")
    file = (model.parent / location).resolve()
    # A hub's cache links both the model and its data to files that lie together in another folder.
    is_inside = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if not is_inside or Path(location).is_absolute() or ".." in Path(location).parts:
        raise FormatError(f"the data of {tensor.name!r} is at {location!r}, which is outside the model's folder.")
    if not file.is_file():
        raise FormatError(f"the data of {tensor.name!r} should be in {location!r}, but there is no such file.")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    count = math.prod(tensor.dims)
    length = count * dtype.itemsize
    offset = int(entries.get("offset", 0))
    if int(entries.get("length", length)) != length or not 0 <= offset <= file.stat().st_size - length:
        raise FormatError(f"{location!r} does not hold the {length} bytes of {tensor.name!r} at offset {offset}.")
    return np.fromfile(file, dtype, count, offset=offset).reshape(tuple(tensor.dims))


def write_model(model: ModelProto, arrays: Mapping[str, np.ndarray], path: FilePath) -> None:
    """Write a model whose initializers are still empty. Their `arrays` go in PATH.data if one file cannot hold all."""
    inside = list(model.graph.initializer)
    if model.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_FILE:
        outside = [tensor for tensor in inside if arrays[tensor.name].nbytes >= SMALLEST_EXTERNAL]
        inside = [tensor for tensor in inside if arrays[tensor.name].nbytes < SMALLEST_EXTERNAL]
        _write_external(outside, arrays, Path(f"{os.fspath(path)}.data"))
    for tensor in inside:
        tensor.raw_data = arrays[tensor.name].tobytes()
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _write_external(tensors: list[TensorProto], arrays: Mapping[str, np.ndarray], path: Path) -> None:
    with replacing(path) as file:
        offset = 0
        for tensor in tensors:
            array = arrays[tensor.name]
            gap = -offset % ALIGNMENT
            file.write(bytes(gap))
            file.write(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in [("location", path.name), ("offset", offset + gap), ("length", array.nbytes)]:
                tensor.external_data.add(key=key, value=str(value))
            offset += gap + array.nbytes
