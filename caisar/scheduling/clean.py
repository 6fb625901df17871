"""Clean accuracy: which rows count when nothing is perturbed.

This is plain floating-point evaluation. It informs the reader, and no verdict rests on it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from caisar.nir.arrays import Floats, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import values
from caisar.nir.formula import Formula
from caisar.nir.interval import Interval
from caisar.nir.result import Verdict
from caisar.scheduling.tally import Gate, Leaf, Tally

BATCH = 256


def clean_rows(tally: Tally) -> list[bool] | None:
    """None if the goal does not count, or has no unperturbed point."""
    counter = tally.counter
    first = next(counter.leaves(), None) if counter else None
    if counter is None or first is None or (point := _unperturbed(first)) is None:
        return None
    if isinstance(counter, Leaf):
        query = counter.obligation.query
        return [not fails for fails in _truth(query.failures, point[None], query.row)[0]]
    # A row that is proved under every perturbation holds under none, and need not be run.
    doubtful = [leaf for leaf in counter.leaves() if leaf.verdict is not Verdict.VALID]
    violated = set(_violated(doubtful))
    return [_holds(part, violated) for part in counter.parts]


def _unperturbed(leaf: Leaf) -> Floats | None:
    point = leaf.obligation.source.unperturbed(leaf.obligation.query)
    return None if point is None else np.asarray(point, dtype=np.float64)


def _violated(leaves: Sequence[Leaf]) -> Iterator[Leaf]:
    alike: dict[Formula, list[tuple[Leaf, Floats]]] = defaultdict(list)
    for leaf in leaves:
        if (point := _unperturbed(leaf)) is None:
            yield leaf
        else:
            alike[leaf.obligation.query.violation].append((leaf, point))
    for violation, group in alike.items():
        for start in range(0, len(group), BATCH):
            batch, points = zip(*group[start : start + BATCH], strict=True)
            rows = [leaf.obligation.query.row for leaf in batch]
            stacked = None if rows[0] is None else np.array(rows)
            fails = _truth((violation,), np.stack(points), stacked)
            yield from (batch[i] for i in np.flatnonzero(fails))


def _holds(part: Gate | Leaf, violated: set[Leaf]) -> bool:
    if isinstance(part, Leaf):
        return part not in violated
    return sum(_holds(inner, violated) for inner in part.parts) >= part.claim.needed


def _truth(formulas: tuple[Formula, ...], points: Floats, rows: Floats | None) -> Mask:
    """Points by formulas."""
    gates = circuit(formulas)
    found = [Interval(value, value) for value in values(gates.nodes, points, rows)]
    return gates.truth(gates.atom_truth(found, len(points))).sure
