"""Chooses the reader for a model file. Each is imported only when it is needed."""

from importlib import import_module
from pathlib import Path

from caisar.models.files import suffix
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph

_READERS = {
    ".onnx": ("caisar.models.onnx_import.reader", "read_onnx"),
    ".nnet": ("caisar.models.nnet", "read_nnet"),
    ".ovo": ("caisar.models.ovo", "read_ovo"),
    ".dat": ("caisar.models.ovo", "read_ovo"),
}


def read_model(path: Path | str) -> Graph:
    if suffix(path) not in _READERS:
        raise InputError(
            str(path),
            "the name does not say what kind of model this is",
            f"give a file that ends in one of {', '.join(_READERS)}, with or without .gz",
        )
    module, function = _READERS[suffix(path)]
    graph: Graph = getattr(import_module(module), function)(Path(path))
    return graph
