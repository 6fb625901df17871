"""The check behind every witness: in intervals, then in rationals where those cannot tell."""

from collections.abc import Sequence

import numpy as np

from caisar.nir import boxes, interval
from caisar.nir.arrays import Exact, Floats
from caisar.nir.circuit import Circuit, Truth, circuit
from caisar.nir.evaluate import enclose
from caisar.nir.formula import Formula, atoms
from caisar.nir.query import Query
from caisar.nir.rational import exactly
from caisar.nir.result import Witness


def confirm(query: Query, point: Exact) -> Witness | None:
    """What certainly holds at a point of floats or fractions.

    None unless the point is certainly in the box and certainly meets the assumption.
    """
    point = np.array(point, dtype=object if np.asarray(point).dtype == object else np.float64)
    if not boxes.contains(query.box, point, query.row):
        return None
    formulas = [query.assumption, query.violation, *query.failures]
    assumed, violates, *fails = holds(formulas, point, query.row)
    if not assumed:
        return None
    return Witness(point, bool(violates), frozenset(i for i, state in enumerate(fails) if state))


def holds(
    formulas: Sequence[Formula], point: Exact, row: Floats | None = None
) -> list[bool | None]:
    """The truth of each formula at the point.

    None where it hangs on an undefined value, on a near tie behind an irrational curve, or on a
    near tie in a graph too large for rationals.
    """
    gates = circuit(tuple(formulas))
    known = gates.atom_truth(enclose(gates.nodes, interval.point(point), row), 1)
    truth = gates.truth(known)
    if undecided := [formulas[i] for i in np.flatnonzero(truth.sure != truth.possible).tolist()]:
        truth = gates.truth(_settled(gates, known, undecided, point, row))
    pairs = zip(truth.sure[0].tolist(), truth.possible[0].tolist(), strict=True)
    return [sure if sure == possible else None for sure, possible in pairs]


def _settled(
    gates: Circuit, known: Truth, formulas: Sequence[Formula], point: Exact, row: Floats | None
) -> Truth:
    """`known`, with the open atoms of `formulas` evaluated in rationals."""
    wanted = set(atoms(*formulas))
    places = [i for i in np.flatnonzero(known.sure != known.possible) if gates.atoms[i] in wanted]
    nodes = list(dict.fromkeys(gates.atoms[i].node for i in places))
    exact = dict(zip(nodes, exactly(nodes, point, row), strict=True))
    sure, possible = known.sure.copy(), known.possible.copy()
    for i in places:
        atom = gates.atoms[i]
        if (value := exact[atom.node][atom.index]) is not None:
            margin = atom.sign * value
            sure[0, i] = possible[0, i] = margin > 0 if atom.strict else margin >= 0
    return Truth(sure, possible)
