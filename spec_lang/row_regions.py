"""Under a shared variable, a row's region is where its own premises on inputs hold.

Counts are added, negated and written out before a goal is split into queries, and lose their
premises on the way. So each region is noted when its predicate is evaluated, and checked later.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from caisar.nir import graph
from caisar.nir.arrays import Mask
from caisar.nir.errors import InputError
from caisar.nir.graph import Node
from caisar.spec_lang import props
from caisar.spec_lang.props import AnyRow, ForReals, Prop, Quantified, RowPredicate
from caisar.spec_lang.region import is_on_inputs


def empty_row(place: str, reason: str) -> InputError:
    return InputError(
        place,
        f"no point meets the hypotheses for this row: {reason}",
        "give the data, the bounds and the radius in the same units",
    )


class RowRegions:
    def __init__(self) -> None:
        self._needs: dict[RowPredicate, set[Node]] = {}
        """Predicates that are true within a row's region, and the placeholders that they use."""
        self._met: dict[RowPredicate, Mask] = {}

    def note(self, predicate: RowPredicate) -> None:
        regions = {label: _region(prop) for label, prop in predicate.templates.items()}
        bases = [base for test in props.tests_in(*regions.values()) for base in test.term.terms]
        if bases:
            used = {n for n in graph.walk(bases) if isinstance(n.operator, Quantified | AnyRow)}
            self._needs[replace(predicate, templates=regions)] = used - {predicate.placeholder}

    def forget(self, placeholder: Node) -> None:
        """Rows that get a query each are checked there."""
        for notes in (self._needs, self._met):
            for one in [one for one in notes if one.placeholder == placeholder]:
                del notes[one]

    def within(self, known: set[Node]) -> list[RowPredicate]:
        """Those that a query with these placeholders can tell of."""
        return [one for one, needs in self._needs.items() if needs <= known]

    def check(
        self,
        regions: Sequence[RowPredicate],
        possible: Callable[[RowPredicate], Mask],
        certain: Collection[Node],
    ) -> None:
        """`certain` are the placeholders of those that the query is known to be about.

        The others may belong to another of the goal's queries, which has other hypotheses.
        """
        for one in regions:
            met = possible(one)
            self._met[one] = met | self._met.get(one, False)
            if one.placeholder in certain:
                _require(one, met)

    def finish(self) -> None:
        for one, met in self._met.items():
            _require(one, met)


def _region(prop: Prop) -> Prop:
    """True of a row that fails a premise on the data alone: that only selects rows."""
    while isinstance(prop, ForReals):
        prop = prop.body
    premises = list(filter(is_on_inputs, props.premises(prop)))
    guards = [premise for premise in premises if not props.varies(premise)]
    return props.implies(guards, props.all_of(filter(props.varies, premises)))


def _require(regions: RowPredicate, met: Mask) -> None:
    if not met.all():
        place = regions.table.place(int(np.argmin(met)))
        raise empty_row(place, "they fail for every value of the variables")
