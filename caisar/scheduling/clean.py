"""Clean accuracy: which rows count when nothing is perturbed.

This is plain floating-point evaluation. It informs the reader, and no verdict rests on it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from caisar.nir.arrays import Floats, Mask
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, Formula, atoms, subformulas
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
        row = None if query.row is None else query.row[None]
        return [not fails[0] for fails in _truth(query.failures, point[None], row)]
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
            [fails] = _truth(
                [violation], np.stack(points), None if rows[0] is None else np.stack(rows)
            )
            yield from (batch[i] for i in np.flatnonzero(fails))


def _holds(part: Gate | Leaf, violated: set[Leaf]) -> bool:
    if isinstance(part, Leaf):
        return part not in violated
    return sum(_holds(inner, violated) for inner in part.parts) >= part.claim.needed


def _truth(roots: Sequence[Formula], points: Floats, rows: Floats | None) -> list[Mask]:
    nodes = list(dict.fromkeys(atom.node for atom in atoms(*roots)))
    found = dict(zip(nodes, values(nodes, points, rows), strict=True))
    done: dict[Formula, Mask] = {}
    for formula in subformulas(roots):
        if isinstance(formula, Atom):
            margin = formula.sign * found[formula.node][..., formula.index]
            true = margin > 0 if formula.strict else margin >= 0
        else:
            parts = zip(formula.parts, formula.weights, strict=True)
            true = np.asarray(sum(done[part] * w for part, w in parts) >= formula.threshold)
        done[formula] = np.broadcast_to(true, len(points))
    return [done[root] for root in roots]
