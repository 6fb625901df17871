"""The data in a model file, as arrays and plain values. Floats become float64, which is exact."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from caisar.models.files import MAX_BYTES
from caisar.models.onnx_import.shapes import FLOAT_TYPES
from caisar.models.onnx_import.tensor import Array, Unsupported, require, within_limit


def array(tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Path | None) -> Array:
    """`folder` is the model's, in which any external data must lie."""
    shape = within_limit(tensor.dims)
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = array(tensor.values, folder), array(tensor.indices, folder)
        dense = np.zeros(shape, values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values
        return dense
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        content = _external(tensor, folder)
        tensor = onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=content)
    stored = numpy_helper.to_array(tensor)
    if tensor.data_type in FLOAT_TYPES:
        return stored.astype(np.float64)
    require(stored.dtype.kind in "iubO", f"`{tensor.name}` has the unsupported type {stored.dtype}")
    return stored


def attribute(proto: onnx.AttributeProto, folder: Path | None) -> Any:
    value = onnx.helper.get_attribute_value(proto)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return array(value, folder)
    if proto.type == onnx.AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def _external(tensor: onnx.TensorProto, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location: str = entries.get("location", "")
    subject = f"the external data of `{tensor.name}`, {location!r},"
    if folder is None:
        raise Unsupported(f"{subject} has no folder to be found in")
    path = (folder / location).resolve()
    require(path.is_relative_to(folder.resolve()), f"{subject} lies outside the model's folder")
    require(path.is_file(), f"{subject} is not beside the model")
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", path.stat().st_size - offset))
    require(offset >= 0 <= length <= path.stat().st_size - offset, f"{subject} is cut short")
    require(length <= MAX_BYTES, f"{subject} is over the limit of {MAX_BYTES >> 20} MiB")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
