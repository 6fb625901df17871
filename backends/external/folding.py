"""A query as one graph of margins, which is all that network verifiers can be asked about.

A formula's margin is at least 0 wherever the formula holds. Margins cannot tell `>` from `>=`,
which only adds points: where there is none the query has none, and a point found is replayed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from caisar.nir import boxes
from caisar.nir import graph as nir
from caisar.nir.arrays import Floats
from caisar.nir.evaluate import values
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
from caisar.nir.rewrites import lift_signs

_FLOAT32_STEP = 2.0**-23
_SAFETY = 8.0
_LEAST_TOLERANCE = 1e-6
_SAMPLES = 16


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
    return nir.Graph(query.box.size, nir.rewrite(opened, partial(_settled, query.row))[0])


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


def _settled(row: Floats | None, node: nir.Node) -> nir.Node:
    return node if node.varies else nir.constant(values([node], None, row)[0])


def tolerance(graph: nir.Graph, box: Interval, resolution: float = 0.0) -> Floats:
    """For each output, a generous estimate of what a tool may get wrong. It is not a bound.

    At a few points, every value is shaken by one rounding error of float32, so that cancellation
    shows, and by the `resolution` below which the tool takes two numbers for the same.
    """
    rng = np.random.default_rng(0)

    def shaken(node: nir.Node) -> nir.Node:
        relative, absolute = rng.uniform(-1, 1, (2, node.size))
        shift = absolute * resolution / 2 if node.varies else 0.0
        return nir.elementwise(nir.Add(), node * (1 + _FLOAT32_STEP * relative), shift)

    share = rng.uniform(-0.5, 1.5, (_SAMPLES, graph.input_size)).clip(0, 1)
    points = box.lower * (1 - share) + box.upper * share
    copies = [nir.rewrite([graph.output], shaken)[0] for _ in range(4)]
    plain, *others = values([graph.output, *copies], points)
    spread: Floats = np.abs(np.array(others) - plain).max(axis=(0, 1))
    return _SAFETY * spread + _LEAST_TOLERANCE
