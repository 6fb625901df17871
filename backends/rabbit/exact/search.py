"""Is there a point in a query's box that meets a formula? Complete on piecewise-linear graphs."""

import math
import threading
from collections.abc import Sequence
from enum import Enum

import numpy as np

from caisar.backends.rabbit.exact.branching import Search
from caisar.backends.rabbit.exact.effort import Alarm, GiveUp
from caisar.backends.rabbit.exact.encoding import Encoding, Vector
from caisar.backends.rabbit.exact.forms import Constraint, Form
from caisar.backends.rabbit.exact.system import System
from caisar.nir import boxes, graph, interval, rational, traversal
from caisar.nir.arrays import Exact
from caisar.nir.circuit import circuit
from caisar.nir.confirm import confirm
from caisar.nir.evaluate import enclose
from caisar.nir.formula import Atom, Formula, atoms, conjuncts
from caisar.nir.query import Query

_NUDGES = np.repeat(2.0 ** np.arange(-50, -9, 8), 16)
"""Shares of the box's width by which to move a point, in search of floats that do as well."""


class Outcome(Enum):
    UNSATISFIABLE = "proved: no point meets the formula"
    UNKNOWN = "out of time, too large, or not piecewise linear"


def decide(
    query: Query, formula: Formula, deadline: float = math.inf, stop: threading.Event | None = None
) -> Exact | Outcome:
    """A point of `query.box` that meets `formula`: floats where some nearby do, else fractions.

    Only the box and the row of the query are used. `deadline` is a `time.monotonic()`.
    """
    try:
        point = _solve(query, formula, System(Alarm(deadline, stop or threading.Event())))
    except GiveUp:
        return Outcome.UNKNOWN
    if point is None:
        return Outcome.UNSATISFIABLE
    question = Query(query.box, formula, row=query.row)
    for candidate in (*_floats_near(question, point), point):
        witness = confirm(question, candidate)  # It fails where a curve was left opaque.
        if witness and witness.violates:
            return candidate
    return Outcome.UNKNOWN


def _solve(query: Query, formula: Formula, system: System) -> Exact | None:
    lower, upper = _ends(query)
    if (lower > upper).any():
        return None
    x = [system.variable(low, high) for low, high in zip(lower, upper, strict=True)]
    encoding = Encoding(system)
    row = None if query.row is None else encoding.constant(query.row)

    def constraints(wanted: Sequence[Atom]) -> dict[Atom, Constraint]:
        nodes = list(dict.fromkeys(atom.node for atom in wanted))
        vectors = dict(zip(nodes, traversal.run(encoding, nodes, Vector(x), row), strict=True))
        return {atom: _constraint(atom, vectors[atom.node].forms) for atom in wanted}

    # Hypotheses on the inputs come first, since they make neurons stable and executions ordered.
    hypotheses = [f for f in conjuncts(formula) if isinstance(f, Atom) and _is_on_inputs(f)]
    for hypothesis in constraints(hypotheses).values():
        system.state(hypothesis)
    whole = [x[i] for i in query.box.integral]
    point = Search(system, formula, constraints(atoms(formula)), encoding.choices, whole).run()
    return None if point is None else np.array([form.at(point) for form in x], dtype=object)


def _constraint(atom: Atom, forms: Sequence[Form]) -> Constraint:
    return Constraint(forms[atom.index] if atom.sign > 0 else -forms[atom.index], atom.strict)


def _is_on_inputs(atom: Atom) -> bool:
    deep = graph.Map | graph.Composite
    return not any(isinstance(node.operator, deep) for node in graph.walk([atom.node]))


def _ends(query: Query) -> tuple[Exact, Exact]:
    """The box, or one around it where its ends are not rational."""
    if ends := boxes.exact_ends(query.box, query.row):
        return ends
    around = boxes.outer(query.box, query.row)
    if not np.isfinite([around.lower, around.upper]).all():
        raise GiveUp
    return rational.fractions(around.lower), rational.fractions(around.upper)


def _floats_near(query: Query, point: Exact) -> list[Exact]:
    """The point rounded, and a neighbour at which intervals show the violation, if one is found."""
    within = boxes.inner(query.box, query.row)
    if not np.isfinite(within.upper - within.lower).all():
        return []
    nearest = np.clip(point.astype(np.float64), within.lower[0], within.upper[0])
    moves = np.random.default_rng(0).uniform(-1, 1, (len(_NUDGES), len(point))) * _NUDGES[:, None]
    moves[:, list(query.box.integral)] = 0
    near = np.clip(nearest + moves * (within.upper - within.lower), within.lower, within.upper)
    gates = circuit((query.violation,))
    known = gates.atom_truth(enclose(gates.nodes, interval.point(near), query.row), len(near))
    return [nearest, *near[gates.truth(known).sure[:, 0]][:1]]
