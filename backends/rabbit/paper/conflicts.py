"""Small cores from planes alone: atoms whose planes no one point puts at or below 0."""

from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.paper.joint import Joint
from caisar.backends.rabbit.paper.planes import Plane, as_system
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.tree import Tree

_PACE = Pace(steps=40, alpha=0.0, beta=0.0, weight=0.5, decay=0.92)


def conflicts(planes: Sequence[Plane], clock: Clock) -> list[Term]:
    """Checked cores among the planes' atoms. There are none if the planes leave a common point."""
    cores = _among(planes, [Term(plane.atom for plane in planes)]) or _by_lp(planes, clock)
    while cores and not clock.expired():
        best = cores[0]
        planes = [plane for plane in planes if plane.atom in best]
        heaviest = [list(best)[:size] for size in range(len(best) - 2, 0, -1)]
        trials = [*heaviest[: LANES // 2], *(best.keys() - {atom} for atom in reversed(best))]
        smaller = _among(planes, [Term(trial) for trial in trials if trial][:LANES])
        if not smaller:
            break
        cores = smaller
    return list(dict.fromkeys(map(Term, cores)))


def _among(planes: Sequence[Plane], trials: Sequence[Term]) -> list[dict[int, float]]:
    """The cores found within the trials, smallest first, each with its atoms by falling weight."""
    if not trials:
        return []
    sets = [[k for k, plane in enumerate(planes) if plane.atom in trial] for trial in trials]
    joint, cores = Joint(as_system(planes), sets, _PACE), []
    for lane in np.flatnonzero(joint.bounds > 0):
        weights: dict[int, float] = {}
        for k in joint.used(int(lane)):
            weights[planes[k].atom] = weights.get(planes[k].atom, 0.0) + joint.weights[k, lane]
        cores.append(dict(sorted(weights.items(), key=lambda item: -item[1])))
    return sorted(cores, key=len)


def _by_lp(planes: Sequence[Plane], clock: Clock) -> list[dict[int, float]]:
    """A tree with nothing to split goes to the LP, whose duals the checker then takes."""
    tree = Tree(as_system(planes), [range(len(planes))])
    tree.bound_roots(clock, _PACE)
    used = np.flatnonzero(tree.tally.used[0]).tolist()
    return [{planes[k].atom: 0.0 for k in used}] if tree.refuted[0] else []
