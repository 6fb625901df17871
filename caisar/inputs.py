"""Models and data as the API takes them: paths, or objects of torch, scikit-learn and pandas."""

import os
from pathlib import Path
from typing import Any

from caisar.models.dataset import Dataset
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph


def as_model(model: object, name: str = "model") -> Graph:
    """A path, a `Graph`, an estimator, a torch module, or the pair (module, input shape)."""
    if isinstance(model, Graph):
        return model
    if isinstance(model, str | os.PathLike):
        from caisar.models.readers import read_model

        return read_model(Path(model))
    given: tuple[Any, ...] = model if isinstance(model, tuple) and len(model) == 2 else (model,)
    if _is_from("torch.nn", given[0]):
        from caisar.models.torch_modules import from_torch

        return from_torch(*given)
    if _is_from("sklearn", model):
        from caisar.models.sklearn_models import from_sklearn

        return from_sklearn(model)
    raise InputError(
        name,
        f"a {type(model).__name__} is not a model",
        "give a path, a torch module or a fitted scikit-learn estimator",
    )


def as_data(data: object, label: str | None = None, name: str = "data") -> Dataset:
    """A path, a `Dataset`, the pair (features, labels), or a table with a column of labels."""
    from caisar.models import tables

    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        return tables.read_dataset(Path(data), label)
    if isinstance(data, tuple) and len(data) == 2:
        return tables.as_dataset(data[0], data[1], name)
    return tables.as_dataset(data, label, name)


def as_resource(value: object, name: str) -> Graph | Dataset:
    """What a theory's `read_model` or `read_dataset` is to find under a `-D` name."""
    head = value[0] if isinstance(value, tuple) and value else value
    if isinstance(head, Graph) or _is_from("torch.nn", head) or _is_from("sklearn", head):
        return as_model(value, name)
    return as_data(value, name=name)


def _is_from(package: str, value: object) -> bool:
    """Asked of the class's ancestry, so that the package need not be imported."""
    return any(f"{c.__module__}.".startswith(f"{package}.") for c in type(value).__mro__)
