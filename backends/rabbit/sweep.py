"""Linear bounds for many rows of a dataset on one small model, which is lowered only once.

Each row's box stands in for the inputs' range. The bounds take that range from their sheet, and
their error terms from the masses that it gives, so it need not lie within [-1, 1].
"""

from collections.abc import Iterator, Sequence

import numpy as np

from caisar.backends.rabbit.bounding.bounds import new_sheet
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.lanes import WIDE_LANES
from caisar.backends.rabbit.splitting.halving import Desk, Task, bound_box, new_task
from caisar.backends.rabbit.system import LARGEST, System, UnboundedError
from caisar.nir import boxes, graph
from caisar.nir.arrays import Floats
from caisar.nir.circuit import Circuit, Truth, circuit
from caisar.nir.interval import Interval
from caisar.nir.query import Query, families

_MOST_WEIGHTS = 300_000
"""Beyond this, a row's bounds cost more than setting the engine up for it."""
_LEAST_ROWS, _ROWS_A_LOOK = 3, 32


def swept(queries: Sequence[Query], lowering: Lowering, clock: Clock) -> Iterator[int]:
    """The positions of the queries that this proves."""
    for members in families(queries):
        query = queries[members[0]]
        if len(members) < _LEAST_ROWS or query.row is None or query.failures or clock.expired():
            continue
        gates = circuit((query.assumption, query.violation))
        if (system := _lowered(gates, query.box.size, lowering)) is None:
            continue
        sheet, no_pulls = new_sheet(system, with_forms=False), np.zeros((0, WIDE_LANES))
        desk, task = Desk(system, sheet, no_pulls, np.zeros(system.inputs)), new_task(system)
        for first in range(0, len(members), _ROWS_A_LOOK):
            if clock.expired():
                return
            chunk = np.array(members[first : first + _ROWS_A_LOOK])
            rows = np.array([queries[index].row for index in chunk])
            lower, upper = _margins(desk, task, boxes.outer(query.box, rows), len(chunk))
            possible = gates.truth(Truth(upper < 0, ~(lower > 0))).possible
            yield from chunk[~possible.all(axis=1)].tolist()


def _lowered(gates: Circuit, size: int, lowering: Lowering) -> System | None:
    """None if the row enters other than through the box, or the system is too large."""
    if not gates.atoms or any(
        isinstance(node.operator, graph.Parameter) for node in graph.walk(gates.nodes)
    ):
        return None
    try:
        system = lowering.system(gates.atoms, np.zeros(size), np.ones(size), None)
    except UnboundedError:
        return None
    return system if len(system.weights) <= _MOST_WEIGHTS else None


def _margins(desk: Desk, task: Task, box: Interval, count: int) -> Floats:
    """The lower and the upper bounds, each of them rows by atoms."""
    system = desk.system
    ends = np.broadcast_to(np.stack([box.lower, box.upper], axis=1), (count, 2, system.inputs))
    bounds = np.empty((2, count, system.outputs))
    bounds[0], bounds[1] = -np.inf, np.inf
    for k in np.flatnonzero((np.abs(ends) < LARGEST).all(axis=(1, 2))):
        system.lower[:], system.upper[:] = -np.inf, np.inf
        if bound_box(desk, task, ends[k].copy()):
            bounds[:, k] = system.lower[system.neurons :], system.upper[system.neurons :]
    return bounds
