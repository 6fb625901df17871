"""Takes out of a query what batched bounds show never to hold, before the engine sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

import numpy as np

from caisar.backends.protocol import Budget
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.problem import has_kernel
from caisar.backends.rabbit.svm.stages import SHARE, refute
from caisar.backends.rabbit.sweep import swept
from caisar.nir import boxes, graph
from caisar.nir.evaluate import enclose
from caisar.nir.formula import (
    FALSE,
    Atom,
    Formula,
    at_least,
    atoms,
    disjuncts,
    replace_atoms,
    subformulas,
)
from caisar.nir.graph import Node
from caisar.nir.interval import Interval
from caisar.nir.query import Box, Query
from caisar.nir.rewrites import lift_signs

_MANY_ROWS = 100


def pruned(query: Query, budget: Budget, lowering: Lowering | None = None) -> Query:
    """The same query with its signs lifted, and without what batched bounds show never to hold.

    Each failure is bounded alone. A general engine then has only the rest to reason about.
    """
    whole = Clock(budget.deadline, budget.stop).within(budget.seconds)
    is_svm = has_kernel(query.violation, *query.failures)
    if not is_svm and len(query.failures) < _MANY_ROWS:
        return lift_signs(query, whole.expired)
    clock = whole.within(SHARE * budget.seconds)
    parts = list(dict.fromkeys(query.failures)) or [query.violation]
    runs = [_only_run(part) if query.failures else None for part in parts]
    limits = Budget(budget.seconds / len(parts), clock.deadline, stop=budget.stop)
    alone = takewhile(lambda _: not clock.expired(), _alone(query, parts, runs))
    if is_svm:
        proved, refuted = refute(list(alone), limits, thorough=bool(query.failures))
    else:
        proved, refuted = list(swept(list(alone), lowering or Lowering(), clock)), iter(())
    query = _without(query, {way for i in proved for way in disjuncts(parts[i])})
    query = lift_signs(query, whole.expired)

    @cache
    def restored(node: Node, run: Node | None) -> Node:
        if run is None:
            return node
        (argument,) = graph.inline(run.arguments, graph.Apply)
        return graph.substitute([node], {graph.free(argument.size): argument})[0]

    in_time = takewhile(lambda _: not whole.expired(), refuted)
    return _without(query, {replace(a, node=restored(a.node, runs[i])) for i, a in in_time})


def _only_run(formula: Formula) -> Node | None:
    """The one execution of a model through which the formula depends on its variables."""

    def is_run(node: Node) -> bool:
        return isinstance(node.operator, graph.Apply)

    roots = [atom.node for atom in atoms(formula)]
    above = graph.bottom_up(roots, lambda node: () if is_run(node) else node.arguments)
    kinds = graph.Apply, graph.Input, graph.Parameter
    sources = [node for node in above if isinstance(node.operator, kinds)]
    return sources[0] if len(sources) == 1 and is_run(sources[0]) else None


def _alone(query: Query, parts: Sequence[Formula], runs: Sequence[Node | None]) -> Iterator[Query]:
    """For each part, a query whose proof shows that the part never holds.

    A part on one run is asked of the model's own input, in a box around the run's argument. The
    box is the row, so that the parts of a dataset differ in little else and are batched.
    """
    arguments = list(dict.fromkeys(run.arguments[0] for run in runs if run))
    around = enclose(arguments, boxes.outer(query.box, query.row), query.row) if arguments else []
    ranges = dict(zip(arguments, around, strict=True))
    for part, run in zip(parts, runs, strict=True):
        if run is None:
            yield Query(query.box, part, row=query.row)
        else:
            yield _on_input(part, run, ranges[run.arguments[0]])


def _on_input(part: Formula, run: Node, around: Interval) -> Query:
    x, box = _variable(run.arguments[0].size)
    nodes = list(dict.fromkeys(atom.node for atom in atoms(part)))
    moved = graph.substitute(nodes, {run: Node(run.operator, (x,), run.size)})
    new = dict(zip(nodes, moved, strict=True))
    (part,) = replace_atoms([part], lambda atom: replace(atom, node=new[atom.node]))
    return Query(box, part, row=np.concatenate([around.lower[0], around.upper[0]]))


@cache
def _variable(size: int) -> tuple[Node, Box]:
    """The free vector, between the two halves of the row."""
    ends, first = graph.parameter(2 * size), np.arange(size)
    return graph.free(size), Box(graph.take(ends, first), graph.take(ends, first + size))


def _without(query: Query, never: set[Formula]) -> Query:
    if not never:
        return query
    done: dict[Formula, Formula] = {}
    for f in subformulas([query.violation, *query.failures]):
        if f in never or isinstance(f, Atom):
            done[f] = FALSE if f in never else f
        else:
            done[f] = at_least(f.threshold, [done[part] for part in f.parts], f.weights)
    failures = tuple(done[failure] for failure in query.failures)
    return replace(query, violation=done[query.violation], failures=failures)
