"""Labels whose rows pass whatever a model computes."""

from caisar.spec_lang.diagnostics import Span, counted
from caisar.spec_lang.tables import Table


class IdleRows:
    """A predicate within another quantifier is evaluated many times.

    Under `l <> k -> ...`, each time leaves out other rows. Only those left out every time are idle.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[Span, str, str], int] = {}
        """By the predicate's place, the label's first row and the label: its rows, or else 0."""

    def note(self, site: Span, table: Table, label: str, is_idle: bool) -> None:
        key = site, table.place_of(label), label
        idle = is_idle and self._idle.get(key) != 0
        self._idle[key] = len(table.rows_by_label[label]) if idle else 0

    def warnings(self) -> list[str]:
        return [
            f"{place}: the property holds vacuously for the label {label}"
            f" ({counted(rows, 'row')}): no model has a say;"
            " is it within the label bounds, and are the labels in the right column?"
            for (_, place, label), rows in self._idle.items()
            if rows
        ]
