"""Regions that hold no point. For a dataset's row that is an error, and otherwise a warning."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from caisar.nir import boxes
from caisar.nir.arrays import Integers, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose, values
from caisar.nir.formula import TRUE, Atom, Formula
from caisar.nir.query import Box
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.context import Context
from caisar.spec_lang.folding import truths
from caisar.spec_lang.lowering import Lowering
from caisar.spec_lang.props import Relation
from caisar.spec_lang.rationals import Rationals
from caisar.spec_lang.region import Gap, Region
from caisar.spec_lang.row_regions import empty_row

Reasons = dict[int, str]
"""Why the region is certainly empty, by the position of the query."""

_CONTRADICTION = "they contradict each other"
_LARGEST_PROGRAM = 500
_INFEASIBLE = 2


def emptiness(
    context: Context, region: Region, lowering: Lowering, box: Box, conditions: Formula
) -> Reasons:
    """`conditions` are the hypotheses on the variables that the box does not express."""
    reasons: Reasons = {}
    for gap in region.gaps:
        reasons = dict(_crossed(context, region, lowering, gap)) | reasons
    if conditions == TRUE and not box.integral:
        return reasons
    gates = circuit((conditions,))
    for span, rows in context.batches():
        around = boxes.outer(box, rows)
        for offset, column in np.argwhere(around.lower > around.upper).tolist():
            name = region.name(int(region.kept[column]))
            reasons.setdefault(span[offset], f"no whole number lies within the bounds of `{name}`")
        known = gates.atom_truth(enclose(gates.nodes, around, rows), len(span))
        for offset in np.flatnonzero(~gates.truth(known).possible[:, 0]).tolist():
            reasons.setdefault(span[offset], _CONTRADICTION)
    return reasons


def _crossed(
    context: Context, region: Region, lowering: Lowering, gap: Gap
) -> Iterator[tuple[int, str]]:
    room = gap.upper - gap.lower
    suspects = _suspects(context, room, gap.strict)
    if not suspects.size:
        return
    node = lowering.node(room.take(suspects))
    fits = [Atom(node, index, gap.strict) for index in range(node.size)]
    ends = [lowering.node(end.take(suspects)) for end in (gap.lower, gap.upper)]
    crossed = truths(fits, context) < 0
    for place in np.flatnonzero(crossed.any(axis=1)).tolist():
        row = context.group.features(slice(place, place + 1)) if context.group else None
        index = int(crossed[place].argmax())
        lower, upper = (end[0, index] for end in values(ends, None, row))
        name = region.name(int(gap.columns[suspects[index]]))
        between = "strictly between" if gap.strict else "between"
        bounds = f"a lower bound of {lower:g} and an upper bound of {upper:g}"
        yield place, f"`{name}` would lie {between} {bounds}"


def _suspects(context: Context, room: Affine, strict: bool) -> Integers:
    """The elements that the columns' extremes do not show to be positive for all rows at once."""
    group = context.group
    if group is not None and (entries := room.terms.get(group.placeholder)):
        least, greatest = group.table.extremes
        worst = np.where(
            entries.weights.signs > 0, least[entries.columns], greatest[entries.columns]
        )
        shares = (entries.weights * Rationals.of(worst)).summed(entries.rows, room.size)
        room = room.without(group.placeholder) + Affine({}, shares)
    return np.flatnonzero((room.counts > 0) | (room.offset.signs < int(strict)))


def infeasibility(region: Region, box: Box) -> Reasons:
    """Whether a linear program in floats finds no point: enough for a warning, never a verdict."""
    tests = [t for t in region.constraints if set(t.term.terms) == {region.coordinates}]
    coupled = [test for test in tests if (test.term.counts > 1).any()]
    if not coupled or sum(test.term.size for test in tests) > _LARGEST_PROGRAM:
        return {}
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and rarely needed.

    constraints = []
    for test in tests:
        entries, least = test.term.terms[region.coordinates], -test.term.offset.each(float, float)
        places = (entries.rows, np.searchsorted(region.kept, entries.columns))
        matrix = sparse.csr_array(
            (entries.weights.each(float, float), places), (len(least), box.size)
        )
        most = least if test.relation is Relation.ZERO else np.inf
        constraints.append(LinearConstraint(matrix, least, most))
    around = boxes.outer(box)[0]
    result = milp(
        np.zeros(box.size),
        constraints=constraints,
        integrality=region.integral[region.kept],
        bounds=Bounds(around.lower, around.upper),
        options={"time_limit": 1.0},
    )
    return {0: _CONTRADICTION} if result.status == _INFEASIBLE else {}


def possible(context: Context, formulas: Sequence[Formula], box: Box) -> Mask:
    """Whether interval arithmetic leaves each formula a point, in some query of the context."""
    gates, met = circuit(tuple(formulas)), np.zeros(len(formulas), bool)
    for span, rows in context.batches():
        known = gates.atom_truth(enclose(gates.nodes, boxes.outer(box, rows), rows), len(span))
        met |= gates.truth(known).possible.any(axis=0)
    return met


def report(context: Context, cases: Sequence[Reasons], excused: set[int]) -> None:
    """`excused` are the queries whose hypotheses on the data alone are false."""
    group = context.group
    empty = sorted(set.intersection(*map(set, cases)) - excused)
    if empty and group is not None:
        raise empty_row(group.table.place(group.rows[empty[0]]), cases[0][empty[0]])
    if empty and (owners := [variable.row for variable in context.variables if variable.row]):
        raise empty_row(" to ".join(dict.fromkeys([owners[0], owners[-1]])), cases[0][0])
    if empty:
        place = (context.variables[0].span if context.variables else context.goal).place
        context.warnings.append(
            f"{place}: no point meets the hypotheses, so this holds vacuously: {cases[0][0]}"
        )
    elif len(excused) == context.size:
        rows = f"any row labelled {group.table.labels[group.rows[0]]}" if group else "the data"
        context.warnings.append(f"the hypotheses are not met by {rows}, so this holds vacuously")
