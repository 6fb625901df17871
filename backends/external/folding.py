"""A query as one graph of margins, which is all that network verifiers can be asked about.

A formula's margin is at least 0 wherever the formula holds. Margins cannot tell `>` from `>=`,
which only adds points: where there is none the query has none, and a point found is replayed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from caisar.nir import boxes
from caisar.nir import graph as nir
from caisar.nir.arrays import Floats
from caisar.nir.evaluate import enclose
from caisar.nir.formula import (
    AtLeast,
    Atom,
    Formula,
    all_of,
    atoms,
    conjuncts,
    disjuncts,
    subformulas,
)
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.rational import exactly
from caisar.nir.rewrites import lift_signs

_CLOSE = 2.0**-30
"""The relative error that a folded constant may have: far below that of float32."""
_NEGLIGIBLE = 1e-15


class Untranslatable(Exception):
    """The query cannot be put to a tool faithfully."""


@dataclass(frozen=True)
class Folded:
    """A witness makes all the outputs that some clause lists at least 0."""

    graph: nir.Graph
    clauses: tuple[tuple[int, ...], ...]
    box: Interval


def wanted(query: Query) -> Formula:
    """What a witness makes true. Votes are opened, since few tools give `sign(0)` its own value."""
    lifted = lift_signs(query)
    return all_of([lifted.assumption, lifted.violation])


def nodes_of(query: Query) -> list[nir.Node]:
    """Every node that a prover meets in the query, with models opened."""
    roots = dict.fromkeys(atom.node for atom in atoms(wanted(query)))
    return list(nir.walk(nir.inline(list(roots))))


def fold(query: Query) -> Folded:
    """The widest disjunction and the conjunctions under it stay logic; the rest is min and max."""
    parts = conjuncts(wanted(query))
    widest = max(parts, key=lambda part: len(disjuncts(part)), default=wanted(query))
    common = [part for part in parts if part != widest]
    clauses = [[*common, *conjuncts(choice)] for choice in disjuncts(widest)]
    index = {f: i for i, f in enumerate(dict.fromkeys(f for clause in clauses for f in clause))}
    return Folded(
        margins(list(index), query),
        tuple(tuple(index[formula] for formula in clause) for clause in clauses),
        boxes.outer(query.box, query.row)[0],
    )


def margins(formulas: Sequence[Formula], query: Query) -> nir.Graph:
    """One output for each formula. Models are opened, the row put in, and constants rounded."""
    done: dict[Formula, nir.Node] = {}
    for formula in subformulas(formulas):
        if isinstance(formula, Atom):
            value = nir.take(formula.node, [formula.index])
            done[formula] = value if formula.sign > 0 else -value
        elif formula.parts:
            done[formula] = _gate(formula, [done[part] for part in formula.parts])
        else:
            done[formula] = nir.constant(1.0 if formula.is_and else -1.0)
    opened = nir.inline([nir.concat([done[formula] for formula in formulas])])
    return nir.Graph(query.box.size, _settled(opened[0], query.row))


def _gate(gate: AtLeast, parts: list[nir.Node]) -> nir.Node:
    if gate.is_and or gate.is_or:
        return _balanced(nir.minimum if gate.is_and else nir.maximum, parts)
    # best[w] is the largest m such that the parts so far with margin m or more weigh at least w.
    best: dict[int, nir.Node] = {}
    for part, weight in zip(parts, gate.weights, strict=True):
        before = dict(best)
        for need in range(1, min(len(before) + weight, gate.threshold) + 1):
            taken = part if need <= weight else nir.minimum(part, before[need - weight])
            best[need] = nir.maximum(before[need], taken) if need in before else taken
    return best[gate.threshold]


def _balanced(join: Callable[[nir.Node, nir.Node], nir.Node], parts: list[nir.Node]) -> nir.Node:
    half = len(parts) // 2
    return join(_balanced(join, parts[:half]), _balanced(join, parts[half:])) if half else parts[0]


def _settled(root: nir.Node, row: Floats | None) -> nir.Node:
    """Each largest part that does not vary becomes a constant."""
    parts = [a for node in nir.walk([root]) if node.varies for a in node.arguments] or [root]
    fixed = [part for part in dict.fromkeys(parts) if not part.varies]
    pairs = zip(fixed, enclose(fixed, None, row), strict=True)
    constants = {part: nir.constant(_value(part, around[0], row)) for part, around in pairs}
    return nir.substitute([root], constants)[0]


def _value(node: nir.Node, around: Interval, row: Floats | None) -> Floats:
    """Plain floats will not do: `(1e17 + 1) - 1e17` would be 0, and a sign could flip."""
    with np.errstate(invalid="ignore"):
        middle = around.lower / 2 + around.upper / 2
    close = around.upper - around.lower <= _CLOSE * np.abs(middle) + _NEGLIGIBLE
    if np.isfinite(middle).all() and close.all():
        return middle
    (exact,) = exactly([node], None, row)
    value = np.array([np.nan if x is None else float(x) for x in exact])
    value = np.where(np.isnan(value) & close, middle, value)
    if not np.isfinite(value).all():
        raise Untranslatable("a constant of the goal is undefined, or is lost in rounding")
    return value
