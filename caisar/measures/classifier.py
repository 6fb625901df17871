"""A classifier with its data, and the goals of `measures.mlw` about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from caisar.inputs import as_data, as_model
from caisar.measures.setup import Setup
from caisar.models.dataset import Dataset
from caisar.nir.arrays import Floats, Integers
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph
from caisar.scheduling.clean import clean_rows
from caisar.scheduling.tally import Tally
from caisar.spec_lang.compiler import compile_theory
from caisar.spec_lang.goal import Goal

THEORY = Path(__file__).with_name("measures.mlw")


@dataclass(frozen=True)
class Classifier:
    model: Graph
    data: Dataset
    setup: Setup
    defines: dict[str, str]
    """The theory's constants that are the same for all goals."""

    @classmethod
    def read(cls, model: object, data: object, setup: Setup) -> Classifier:
        graph, dataset = as_model(model), as_data(data, setup.label)
        _check_fit(graph, dataset, setup)
        if setup.scale != 1:
            dataset = replace(dataset, features=dataset.features / setup.scale)
        return cls(graph, dataset, setup, _defines(graph, dataset, setup))

    @property
    def rows(self) -> Integers:
        return np.arange(len(self.data.labels))

    @property
    def span(self) -> float:
        """The radius at which a row reaches the whole range of the features."""
        spans = np.ptp(self.data.features, axis=0 if self.setup.units else None)
        if self.setup.clip:
            spans = np.float64(self.setup.clip[1] - self.setup.clip[0])
        units = _units(self.data, self.setup) if self.setup.units else np.ones(1)
        return float(np.max(spans / np.where(units > 0, units, np.inf)))

    def correct_rows(self) -> Integers:
        goal = self._compile("Accuracy", self.data, clipped="false")
        return np.flatnonzero(clean_rows(Tally(goal)) or ())

    def counting_goal(self, rows: Integers, eps: float, at_least: int, universal: bool) -> Goal:
        if universal and self.setup.units:
            raise InputError("--unit", "it applies row by row, and not with --universal")
        name = "Universal" if universal else "Accuracy"
        variant = f"{name}Clipped" if universal and self.setup.clip else name
        goal = self._compile(variant, self._select(rows), eps=repr(eps), at_least=str(at_least))
        return replace(goal, name=name)

    def radii_goal(self, rows: Integers, radii: Floats) -> Goal:
        data = self._select(rows)
        wider = replace(data, features=np.column_stack([data.features, radii]), columns=())
        return self._compile("Radii", wider)

    def _select(self, rows: Integers) -> Dataset:
        data = self.data
        if np.array_equal(rows, self.rows):
            return data
        return replace(
            data,
            features=data.features[rows],
            labels=tuple(data.labels[row] for row in rows),
            lines=tuple(data.lines[row] for row in rows) if data.lines else (),
        )

    def _compile(self, name: str, data: Dataset, **defines: str) -> Goal:
        [goal] = compile_theory(
            THEORY,
            {"eps": "0", "at_least": str(len(data.labels))} | self.defines | defines,
            goals=[f":{name}"],
            resources={"model": self.model, "data": data},
        )
        return goal


def _check_fit(model: Graph, data: Dataset, setup: Setup) -> None:
    """The theory would notice too, but its messages point into a file that the user never wrote."""
    if (width := data.features.shape[1]) != model.input_size:
        raise InputError(
            data.name,
            f"rows have {width} features, but the model takes {model.input_size}",
            "give each row one label and then its features",
        )
    if (classes := model.output.size) < 2:
        raise InputError(
            model.name, "it has one output", "give a model with a score for each class"
        )
    if setup.top >= classes:
        raise InputError("--top", f"every label is among the best {setup.top} of {classes} classes")


def _defines(model: Graph, data: Dataset, setup: Setup) -> dict[str, str]:
    mean, std = _by_feature(model, "--mean", setup.mean), _by_feature(model, "--std", setup.std)
    normalised = bool(mean.any() or (std != 1).any())
    lowest, highest = setup.clip or (0.0, 0.0)
    return {
        "top": str(setup.top),
        "clipped": str(bool(setup.clip)).lower(),
        "lowest": _text([lowest]),
        "highest": _text([highest]),
        "normalised": str(normalised).lower(),
        "mean": _text(mean if normalised else [0]),
        "std": _text(std if normalised else [1]),
        "weighted": str(bool(setup.units)).lower(),
        "units": _text(_units(data, setup) if setup.units else [1]),
    }


def _by_feature(model: Graph, option: str, given: Sequence[float]) -> Floats:
    """Channels come first, as in torch, unless the input's shape has them last."""
    values, size = np.ravel(np.asarray(given, dtype=np.float64)), model.input_size
    shape = [extent for extent in model.input_shape if extent != 1]
    flat = len(shape) < 2 and len(values) > 0 and size % len(values) == 0
    if flat or len(values) in (1, size) or (len(shape) > 2 and len(values) == shape[0]):
        return np.repeat(values, size // len(values))
    if len(shape) > 2 and len(values) == shape[-1]:
        return np.tile(values, size // len(values))
    raise InputError(
        option,
        f"{len(values)} values do not fit an input of shape {model.input_shape or size}",
        "give one value, or one for each channel",
    )


def _units(data: Dataset, setup: Setup) -> Floats:
    if unknown := [name for name in setup.units if name not in data.columns]:
        known = f"choose among {', '.join(data.columns[:20])}" if data.columns else "add a header"
        raise InputError("--unit", f"{data.name} has no column `{unknown[0]}`", known)
    return np.array([setup.units.get(name, 0.0) for name in data.columns], dtype=np.float64)


def _text(values: Sequence[float] | Floats) -> str:
    return ",".join(repr(float(value)) for value in values)
