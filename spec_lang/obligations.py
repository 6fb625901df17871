"""One implication without quantifiers, to the queries that a prover is asked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import TypeAlias

import numpy as np

from caisar.nir import formula, graph
from caisar.nir.arrays import Mask
from caisar.nir.formula import FALSE, TRUE, Formula
from caisar.nir.graph import Node
from caisar.nir.query import Box, Query
from caisar.spec_lang import limits, props, unions, vacuity
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.context import Context
from caisar.spec_lang.explanations import Wording
from caisar.spec_lang.folding import folded
from caisar.spec_lang.goal import Claim, Obligation
from caisar.spec_lang.lowering import Lowering
from caisar.spec_lang.props import (
    Prop,
    Quantified,
    Relation,
    RowPredicate,
    Rows,
    Symbolic,
    Test,
    Variable,
)
from caisar.spec_lang.region import Region, is_linear, is_on_inputs, region_of
from caisar.spec_lang.source import Block, TheorySource

Part: TypeAlias = Claim | Obligation

_MOST_QUOTED = 100


def together(needed: int, members: Sequence[list[Part]]) -> list[Part]:
    """Row by row, the claim that `needed` of the members hold."""
    if len(members) == needed == 1:
        return members[0]
    return [Claim(needed, parts) for parts in zip(*members, strict=True)]


def note_complement(rows: Rows, context: Context) -> None:
    """Only lower ends of counts are proved, so an upper limit is one on the other rows."""
    if rows.predicate.negated:
        context.warnings.append(
            f"{context.goal.place}: this goal limits a count from above, so the count that is"
            " reported is of the other rows: those on which the predicate is false"
        )


def obligations(context: Context) -> list[Part]:
    """One part for each of the context's rows, or else one."""
    # A query needs a free vector, even where the goal quantifies over nothing.
    nothing = Variable("", Node(Quantified(-2), (), 1), True, context.goal)
    variables = context.variables or (nothing,)
    counts = [e for e in context.escapes if isinstance(e, Rows) and e.counted]
    count = counts[0] if len(counts) == 1 else None
    pinned = list(_pins(variables, [*context.hypotheses, *context.escapes]))
    cases = []
    # The worst case of a count is over the whole union, so its region is not split.
    for hypotheses in unions.cases(context.hypotheses, 1 if count else limits.CASES):
        region = region_of(variables, [*_bounds(hypotheses), *pinned])
        others = [prop for prop in hypotheses if not _is_bound(prop)]
        cases.append(_Case(context, region, others, count))
    if count and context.group is None:
        note_complement(count, context)
    _check_row_regions(context, [case for case in cases if case.has_room])
    if not context.may_be_empty:
        vacuity.report(context, [case.suspicions() for case in cases], cases[0].excused())
    return together(len(cases), [case.parts() for case in cases])


def _check_row_regions(context: Context, cases: Sequence[_Case]) -> None:
    known = {variable.node for variable in context.variables}
    known |= {context.group.placeholder} if context.group else set()
    if cases and (regions := context.row_regions.within(known)):
        written = props.parts_in(*context.hypotheses, *context.escapes)
        context.row_regions.check(
            regions,
            lambda one: reduce(np.logical_or, (case.possible(one) for case in cases)),
            {part.predicate.placeholder for part in written if isinstance(part, Rows)},
        )


class _Case:
    """The implication within one box."""

    def __init__(
        self, context: Context, region: Region, others: list[Prop], count: Rows | None
    ) -> None:
        """`others` are the hypotheses that the region was not made from."""
        self._context, self._region, self._others, self._count = context, region, others, count
        self._lowering = lowering = _lowering(context, region)
        lower, upper = (
            reduce(pick, map(lowering.node, side.layers(region.kept)))
            for side, pick in ((region.lower, graph.maximum), (region.upper, graph.minimum))
        )
        box = Box(lower, upper, tuple(np.flatnonzero(region.integral[region.kept]).tolist()))
        self._box = context.boxes.setdefault(box, box)
        # A premise on a model's output may well be false around one row: its region is not empty.
        limiting = [p for p in others if props.varies(p) and (not context.group or is_on_inputs(p))]
        conditions = self._all(*region.constraints, *limiting)
        self._empty = vacuity.emptiness(context, region, lowering, box, conditions)

    def _all(self, *parts: Prop) -> Formula:
        return self._lowering.formula(props.all_of(parts))

    def suspicions(self) -> vacuity.Reasons:
        if self._empty or self._context.group:
            return self._empty
        return vacuity.infeasibility(self._region, self._box)

    @property
    def has_room(self) -> bool:
        return len(self._empty) < self._context.size

    def possible(self, predicate: RowPredicate) -> Mask:
        """For each row, whether the predicate may hold somewhere in the box."""
        return vacuity.possible(self._context, self._lowering.rows(predicate), self._box)

    def excused(self) -> set[int]:
        """The rows that fail a hypothesis which is on the data alone."""
        guards = self._all(*(prop for prop in self._others if not props.varies(prop)))
        return {i for i, [guard] in enumerate(folded([guards], self._context)) if guard == FALSE}

    def parts(self) -> list[Part]:
        context, count = self._context, self._count
        failures = self._lowering.rows(count.predicate.negation) if count else []
        broken = self._all(*(props.negate(e) for e in context.escapes if e is not count))
        if count:
            too_many = formula.at_least(len(failures) - count.needed + 1, failures)
            broken = formula.all_of([broken, too_many])
        # A hypothesis on a model's output is one more thing for an attack to achieve. Under a
        # count it has to stay a hypothesis, since it also limits the worst case.
        assumed = [p for p in self._others if count or is_on_inputs(p)]
        assumption = self._all(*self._region.constraints, *assumed)
        on_outputs = self._all(*(p for p in self._others if p not in assumed))
        violation = formula.all_of([on_outputs, broken])
        source, group = self._source(broken, failures), context.group
        parts: list[Part] = []
        for place, formulas in enumerate(folded([violation, assumption, *failures], context)):
            violation, assumption, *own = formulas
            if place in self._empty or assumption == FALSE:
                violation, assumption, own = FALSE, TRUE, [FALSE] * len(own)
            row = group.rows[place] if group else None
            features = group.table.features[row] if group else None
            query = Query(self._box, violation, assumption, tuple(own), features)
            parts.append(Obligation(query, source, row))
        return parts

    def _source(self, violation: Formula, failures: list[Formula]) -> TheorySource:
        context, lowering = self._context, self._lowering
        names = [variable.name for variable in context.variables]
        named = tuple(
            (v.name + "'" * names[:i].count(v.name), lowering.node(Affine.of(v.node)), v.is_scalar)
            for i, v in enumerate(context.variables)
        )
        bounds = _bounds(context.hypotheses)
        blocks = tuple(Block(lowering.node(test.term), test.relation) for test in _merged(bounds))
        rest = self._all(*(prop for prop in context.hypotheses if not _is_bound(prop)))
        wording = Wording(tuple(self._comparisons()), classifies=context.group is not None)
        return TheorySource(named, blocks, rest, violation, tuple(failures), wording)

    def _comparisons(self) -> Iterator[tuple[str, Formula]]:
        """The user's own comparisons in the conclusion, as they stand in a counterexample."""
        broken = [props.negate(escape) for escape in self._context.escapes]
        plain = [prop for prop in broken if isinstance(prop, Symbolic) and not prop.structured]
        for test in islice(props.tests_in(*plain), _MOST_QUOTED):
            if test.origin:
                span, truth = test.origin
                sentence = f"`{span.quote}` (line {span.line}) is {str(truth).lower()}"
                yield sentence, self._lowering.formula(test)


def _lowering(context: Context, region: Region) -> Lowering:
    places = np.zeros(region.coordinates.size, np.int64)
    places[region.kept] = np.arange(len(region.kept))
    free = Affine.of(graph.free(len(region.kept))).take(places)
    rows = {}
    if group := context.group:
        rows[group.placeholder] = graph.parameter(group.table.width)
    values, start, meanings = region.values.replaced(region.coordinates, free), 0, {}
    for variable in region.variables:
        own = values.take(np.arange(start, start := start + variable.node.size))
        meanings[variable.node] = graph.substitute([own.node], rows)[0]
    return Lowering(meanings | rows, (region.coordinates, free))


def _bounds(hypotheses: Sequence[Prop]) -> list[Test]:
    return [prop for prop in hypotheses if isinstance(prop, Test) and _is_bound(prop)]


def _merged(tests: Sequence[Test]) -> Sequence[Test]:
    """Comparisons of single elements are joined, so that there are few vectors to evaluate."""
    short: dict[Relation, list[Affine]] = {}
    for test in tests:
        if test.term.size == 1:
            short.setdefault(test.relation, []).append(test.term)
    joined = [Test(Affine.join(terms), relation) for relation, terms in short.items()]
    return [*(test for test in tests if test.term.size > 1), *joined]


def _is_bound(prop: Prop) -> bool:
    if not isinstance(prop, Test) or prop.relation in (Relation.NONZERO, Relation.FRACTIONAL):
        return False
    return prop.is_conjunctive and prop.term.varies and is_linear(prop)


def _pins(variables: Sequence[Variable], written: Sequence[Prop]) -> Iterator[Test]:
    """An element that nothing mentions needs no bounds: it may as well be zero."""
    used = {variable.node: np.zeros(variable.node.size, bool) for variable in variables}
    terms = [pair for test in props.tests_in(*written) for pair in test.term.terms.items()]
    for base, entries in terms:
        if base in used:
            used[base][entries.columns] = True
    for node in graph.walk(base for base, _ in terms):
        for argument in filter(used.__contains__, node.arguments):
            used[argument][_columns_read(node)] = True
    for node, mask in used.items():
        if not mask.all():
            yield Test(Affine.of(node).take(np.flatnonzero(~mask)), Relation.ZERO)


def _columns_read(node: Node) -> np.ndarray | slice:
    if isinstance(node.operator, graph.Take):
        return node.operator.indices
    if isinstance(node.operator, graph.Linear):
        return node.operator.matrix.nonzero()[1]
    return slice(None)
