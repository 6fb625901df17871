"""A dataset as a theory sees it: some of its rows, with labels that are integers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from caisar.models.dataset import Dataset
from caisar.models.tables_labels import find_name, name_key
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph
from caisar.spec_lang.diagnostics import counted, listing, suggestion
from caisar.spec_lang.interrupts import Stuck

_ELSEWHERE = "if the labels are in another column than the first, head it `label`"
_BY_NAME = "read the data with `read_labelled model file`, which goes by the classes' names"


class Label(int):
    """A label that remembers its table, so that a misuse can be traced to a line."""

    table: Table
    text: str


@dataclass(frozen=True, eq=False)
class Table:
    data: Dataset
    rows: range
    classes: Mapping[str, int] | None = None
    """Set once the labels have been matched with a model's class names."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def features(self) -> Floats:
        return self.data.features[self.rows.start : self.rows.stop]

    @property
    def width(self) -> int:
        return int(self.data.features.shape[1])

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each column."""
        return self.features.min(axis=0), self.features.max(axis=0)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.data.labels[self.rows.start : self.rows.stop]

    @cached_property
    def rows_by_label(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for row, label in enumerate(self.labels):
            groups.setdefault(label, []).append(row)
        return groups

    def place(self, row: int) -> str:
        if self.data.lines:
            return f"{self.data.name}:{self.data.lines[self.rows[row]]}"
        return f"{self.data.name}: row {self.rows[row]}"

    def place_of(self, label: str) -> str:
        return self.place(self.rows_by_label[label][0])

    def column_name(self, column: int) -> str:
        return f"`{self.data.columns[column]}`" if self.data.columns else f"feature {column}"

    def label(self, text: str) -> Label:
        if self.classes is None and not re.fullmatch(r"-?[0-9]{1,18}", text):
            raise Stuck(f"the label `{text}` at {self.place_of(text)} is not an integer", _BY_NAME)
        label = Label(text if self.classes is None else self.classes[text])
        label.table, label.text = self, text
        return label

    def labelled(self, model: Graph) -> Table:
        if not model.class_names:
            for text in self.rows_by_label:
                try:
                    self.label(text)
                except Stuck:
                    problem = f"the label `{text}` is a name, but {model.name} has no class names"
                    fix = 'number the labels from 0, or name the classes: `with_classes m "a, b"`'
                    raise InputError(self.place_of(text), problem, fix) from None
            return self
        names, classes = model.class_names, {}
        for text in self.rows_by_label:
            if (index := find_name(text, names)) is None:
                fix = suggestion(text, names, f"its classes are {listing(names)}; {_ELSEWHERE}")
                raise InputError(self.place_of(text), f"{model.name} has no class `{text}`", fix)
            classes[text] = index
        return replace(self, classes=classes)

    def require_class(self, text: str, model: Graph) -> None:
        """Refuse a label that, taken as an index, is not the model's class of that name."""
        index, names = self.label(text), model.class_names
        are_names = self.classes is None and set(self.rows_by_label) <= set(names)
        if are_names and names.index(text) != index:
            problem = (
                f"the label {text} is used as an index, but it is the name of a class:"
                f" {model.name} has the class `{text}` at output {names.index(text)}"
            )
            raise InputError(self.place_of(text), problem, _BY_NAME)
        if not 0 <= index < model.output.size:
            outputs = counted(model.output.size, "output")
            problem = f"the label {text} is not a class of {model.name}, which has {outputs}"
            raise InputError(self.place_of(text), problem, f"classes count from 0; {_ELSEWHERE}")

    def require_columns(self, model: Graph) -> None:
        theirs = model.feature_names
        if len(self.data.columns) != len(theirs) or self.data.columns == theirs:
            return
        given, wanted = (list(map(name_key, names)) for names in (self.data.columns, theirs))
        if set(wanted) & {name for name, other in zip(given, wanted, strict=True) if name != other}:
            problem = f"the columns are not in the order that {model.name} expects"
            raise InputError(self.data.name, problem, f"order them as {listing(theirs)}")
