"""Reading datasets, and predicates over their rows."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from caisar.models.tables_labels import find_name, name_key
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError
from caisar.spec_lang import props
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import counted, listing, suggestion
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.primitives.calling import Operation, on_known, pure, with_machine
from caisar.spec_lang.props import AnyRow, ForReals, Prop, RowPredicate, Rows
from caisar.spec_lang.rationals import Rationals
from caisar.spec_lang.tables import Table
from caisar.spec_lang.values import Indices, Tally, Value, known

if TYPE_CHECKING:
    from caisar.spec_lang.evaluator import Evaluator


def _vector(values: Floats) -> Affine:
    return Affine({}, Rationals.of(values))


def _read(machine: Evaluator, file: str, label_column: str | None = None) -> Table:
    machine.tables.append(machine.resources.table(machine.site, file, label_column))
    return machine.tables[-1]


def _row_predicate(machine: Evaluator, table: Table, function: Value, counts: bool) -> RowPredicate:
    """The function is run once for each label, on a placeholder for the features."""

    def on(text: str, features: Affine) -> Prop:
        try:
            label: Value = table.label(text)
        except Stuck as not_a_number:
            label = not_a_number
        return props.outside_lanes(machine.apply(function, label, features))

    def at_row(row: int) -> Prop:
        outer, machine.row = machine.row, table.place(row)
        try:
            prop = on(text := table.labels[row], _vector(table.features[row]))
        finally:
            machine.row = outer
        if isinstance(prop, ForReals):  # Its own variables are new, so the template does not tell.
            alone = _slice(table, row, row + 1)
            machine.row_regions.note(RowPredicate(alone, placeholder, {text: prop}, at_row))
        return prop

    placeholder = machine.placeholder(AnyRow, table.width)
    features, templates, idle = Affine.of(placeholder), {}, []
    for text in table.rows_by_label:
        before = len(machine.executed)
        templates[text] = on(text, features)
        for model in machine.executed[before:]:
            table.require_columns(model)
        if len(machine.executed) == before or isinstance(templates[text], bool):
            idle.append(text)
    predicate = RowPredicate(table, placeholder, templates, at_row)
    if not machine.probes:
        machine.row_regions.note(predicate)
        _note_idle(machine, predicate, idle, counts)
    return predicate


def _note_idle(machine: Evaluator, predicate: RowPredicate, idle: list[str], counts: bool) -> None:
    """`idle` are the labels on which no model had a say."""
    table, templates = predicate.table, predicate.templates
    for text in idle:
        _require_known_label(machine, table, text, counts)
    # A predicate that never depends on a model, yet tells rows apart, is about the data alone.
    about_data = len(idle) == len(templates) and set(templates.values()) != {True}
    for text, template in templates.items():
        machine.idle_rows.note(machine.site, table, text, template is True and not about_data)


def _require_known_label(machine: Evaluator, table: Table, text: str, counts: bool) -> None:
    """Rows that are settled whatever a model computes often have a label that it lacks."""
    models = list(dict.fromkeys(machine.executed)) or machine.resources.models
    faults = []
    for model in models:
        if counts or text in model.class_names:
            try:
                table.require_class(text, model)
            except InputError as fault:
                faults.append(fault)
            except Stuck:
                return
    if faults and len(faults) == len(models):
        raise faults[0]


def _forall(machine: Evaluator, table: Table, function: Value) -> Prop:
    return Rows(_row_predicate(machine, table, function, counts=False), len(table), counted=False)


def _count(machine: Evaluator, table: Table, function: Value) -> Tally:
    return Tally(0, ((1, _row_predicate(machine, table, function, counts=True)),))


def _slice(table: Table, first: int, stop: int) -> Table:
    if not 0 <= first < stop <= len(table):
        problem = f"cannot take rows {first} to {stop - 1} out of {counted(len(table), 'row')}"
        raise Stuck(problem, "`slice d first stop` needs `0 <= first < stop <= length d`")
    return replace(table, rows=table.rows[first:stop])


def _row(table: Table, row: int) -> int:
    if not 0 <= row < len(table):
        raise Stuck(
            f"there is no row {row} among {counted(len(table), 'row')}", "rows count from 0"
        )
    return row


def _columns(table: Table, name: str, wildcard: bool) -> list[int]:
    names = table.data.columns
    if wildcard and name == "*":
        return list(range(table.width))
    if not names:
        raise Stuck(f"{table.data.name} has no column names", "give the file a header line")
    if (place := find_name(name, names)) is not None:
        return [place]
    for key in (str, name_key) if wildcard and name.endswith("*") else ():
        if found := [i for i, other in enumerate(names) if key(other).startswith(key(name)[:-1])]:
            return found
    fix = suggestion(name, names, f"its features are {listing(names)}")
    raise Stuck(f"{table.data.name} has no feature `{name}`", fix)


def _matches(table: Table, pattern: str, index: Value) -> bool:
    columns = _columns(table, pattern, wildcard=True)
    if isinstance(index, Indices):
        return index.lanes.agree(np.isin(index.values, columns))
    return known(index) in columns


def _checked_within(bounds: dict[str, Value], table: Table) -> Table:
    lower, upper, features = known(bounds["lower"]), known(bounds["upper"]), table.features
    for place in (features.argmin(), features.argmax()):
        row, column = divmod(int(place), table.width)
        if not lower <= Fraction(value := features[row, column]) <= upper:
            ends = f"{float(lower):g} to {float(upper):g}"
            raise InputError(
                table.place(row),
                f"{table.column_name(column)} is {value:g}, outside {ends}",
                "give the data and the feature bounds in the same units",
            )
    return table


TABLE: dict[str, Operation] = {
    "read_dataset": with_machine(_read),
    "labelled": on_known(lambda model, table: table.labelled(model)),
    "forall_rows": with_machine(_forall),
    "count_rows": with_machine(_count),
    "row_count": on_known(len),
    "width": on_known(lambda table: table.width),
    "slice": on_known(_slice),
    "features_at": on_known(lambda table, row: _vector(table.features[_row(table, row)])),
    "label_at": on_known(lambda table, row: table.label(table.labels[_row(table, row)])),
    "column_minima": on_known(lambda table: _vector(table.extremes[0])),
    "column_maxima": on_known(lambda table: _vector(table.extremes[1])),
    "column": on_known(lambda table, name: _columns(table, name, wildcard=False)[0]),
    "column_matches": pure(_matches),
    "checked_within": on_known(_checked_within),
}
