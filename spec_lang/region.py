"""From linear hypotheses to a box.

Equalities remove coordinates, a bounded difference becomes a coordinate, and the bounds on single
coordinates become the box. All steps are exact changes of variables or add implied bounds, and
what the box does not express is kept: so the region is the set that the hypotheses describe.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from caisar.nir.arrays import Integers, Mask
from caisar.nir.graph import Node
from caisar.spec_lang.affine import Affine, Entries
from caisar.spec_lang.bounds import Ends, infer_ends
from caisar.spec_lang.props import Prop, Quantified, Relation, Symbolic, Test, Variable, tests_in
from caisar.spec_lang.rationals import Rationals

_NO_ENTRIES = Entries(np.zeros(0, np.int64), np.zeros(0, np.int64), Rationals.full(0, 0))


class UnboundedError(Exception):
    def __init__(self, variable: Variable, element: str, side: str) -> None:
        super().__init__(element)
        self.variable, self.element, self.side = variable, element, side


@dataclass(frozen=True)
class Gap:
    """Bounds on some coordinates. If they cross, or touch and are strict, the region is empty."""

    columns: Integers
    lower: Affine
    upper: Affine
    strict: bool


@dataclass(frozen=True)
class Region:
    variables: Sequence[Variable]
    coordinates: Node
    """The placeholder that all terms here are written in."""
    kept: Integers
    """The coordinates that remain free, in the order of the box."""
    values: Affine
    """All the variables, end to end."""
    lower: Ends
    upper: Ends
    integral: Mask
    constraints: list[Test]
    """What the box does not express."""
    gaps: list[Gap]

    def name(self, coordinate: int) -> str:
        return _locate(self.variables, coordinate)[1]


def is_linear(test: Test) -> bool:
    """Whether the test is on the variables themselves, with no model or product in between."""
    return all(isinstance(b.operator, Quantified) for b in test.term.terms if b.varies)


def is_on_inputs(prop: Prop) -> bool:
    plain = isinstance(prop, Symbolic) and not prop.structured
    return plain and all(map(is_linear, tests_in(prop)))


def _locate(variables: Sequence[Variable], position: int) -> tuple[Variable, str]:
    for variable in variables:
        if position < variable.node.size:
            break
        position -= variable.node.size
    return variable, variable.name if variable.is_scalar else f"{variable.name}[{position}]"


def _independent(entries: Entries, pivots: Integers) -> Integers:
    """The pivots whose column is in no other pivot's row: those can be solved for at once."""
    chosen = entries.take(entries.rows[pivots])
    return np.extract(np.bincount(chosen.columns)[entries.columns[pivots]] == 1, pivots)


def _gaps(lower: Ends, upper: Ends, strict: bool) -> list[Gap]:
    columns = np.flatnonzero(lower.present & upper.present)
    pairs = product(lower.layers(columns), upper.layers(columns)) if columns.size else ()
    return [Gap(columns, low, high, strict) for low, high in pairs]


def constant_bounds(variable: Node, hypotheses: Sequence[Prop]) -> Affine:
    """A term that the hypotheses make nonnegative: their constant bounds on single elements."""
    ordered = (Relation.POSITIVE, Relation.NONNEGATIVE, Relation.ZERO)
    terms = [Affine.full(0, 0)]
    for test in hypotheses:
        if isinstance(test, Test) and test.is_conjunctive and test.relation in ordered:
            term = test.term.take(np.flatnonzero(test.term.counts == 1))
            if set(term.terms) == {variable}:
                terms += [term, -term] if test.relation is Relation.ZERO else [term]
    return Affine.join(terms)


def constant_box(variable: Node, hypotheses: Sequence[Prop]) -> tuple[list[Test], bool]:
    """Those bounds as a hypothesis, and whether they cross."""
    term = constant_bounds(variable, hypotheses)
    gaps = _gaps(*infer_ends(term, variable), strict=False)
    crossed = any(((gap.upper - gap.lower).offset.signs < 0).any() for gap in gaps)
    return [Test(term, Relation.NONNEGATIVE)] if term.size else [], crossed


def region_of(variables: Sequence[Variable], tests: Sequence[Test]) -> Region:
    """`tests` are linear, and hold of every element."""
    system = _System(variables, tests)
    while system.eliminate():
        pass
    system.use_differences()
    return system.region()


class _System:
    def __init__(self, variables: Sequence[Variable], tests: Sequence[Test]) -> None:
        sizes = [variable.node.size for variable in variables]
        self._variables = variables
        self._x = Node(Quantified(-1), (), sum(sizes))
        self._owner = np.repeat(np.arange(len(sizes)), sizes)
        self._identity = self._values = Affine.of(self._x)
        self._free = np.ones(self._x.size, bool)
        self._integral = np.zeros(self._x.size, bool)
        self._terms: dict[Relation, Affine] = {}
        for relation in Relation:
            terms = [test.term for test in tests if test.relation is relation]
            term = Affine.join(terms) if terms else Affine.full(0, 0)
            for number, variable in enumerate(variables if terms else ()):
                own = self._identity.take(np.flatnonzero(self._owner == number))
                term = term.replaced(variable.node, own)
            self._terms[relation] = term
        self._mark_integral()

    def _entries(self, term: Affine) -> tuple[Entries, Integers]:
        entries = term.terms.get(self._x, _NO_ENTRIES)
        return entries, np.bincount(entries.rows, minlength=term.size)

    def _mark_integral(self) -> None:
        term = self._terms[Relation.WHOLE]
        entries, counts = self._entries(term)
        plain = (counts == 1) & (term.counts == 1) & (term.offset.signs == 0)
        plain[entries.rows[entries.weights.each(lambda weight: weight != 1, bool)]] = False
        self._integral[entries.columns[plain[entries.rows]]] = True
        self._terms[Relation.WHOLE] = term.take(np.flatnonzero(~plain))

    def _differences(self, term: Affine) -> tuple[Integers, Integers, Integers]:
        """The elements of the form `c * (x[j] - x[i]) + fixed`, with their `i` and `j > i`."""
        entries, counts = self._entries(term)
        rows = np.flatnonzero(counts == 2)
        first = np.searchsorted(entries.rows, rows)
        opposed = (entries.weights[first] + entries.weights[first + 1]).signs == 0
        return rows[opposed], entries.columns[first[opposed]], entries.columns[first[opposed] + 1]

    def _change(self, columns: Integers, values: Affine) -> None:
        places = np.arange(self._x.size)
        places[columns] = self._x.size + np.arange(len(columns))
        change = Affine.join([self._identity, values]).take(places)
        self._values = self._values.replaced(self._x, change)
        self._terms = {r: term.replaced(self._x, change) for r, term in self._terms.items()}

    def eliminate(self) -> bool:
        """Solve some equalities for their last coordinate. False once none is left to solve."""
        term = self._terms[Relation.ZERO]
        entries, counts = self._entries(term)
        copies = np.zeros(term.size, bool)
        copies[self._differences(term)[0]] = True
        copies &= (term.counts == 2) & (term.offset.signs == 0)
        # A whole coordinate can go only where it is a copy of another, which is then whole too.
        usable = (counts[entries.rows] > 1) & (
            ~self._integral[entries.columns] | copies[entries.rows]
        )
        pivots = np.flatnonzero(usable)
        pivots = pivots[np.diff(entries.rows[pivots], append=-1) != 0]
        pivots = pivots[np.unique(entries.columns[pivots], return_index=True)[1]]
        if not len(pivots):
            return False
        # Every other one is tried too, so that a chain `x[i] = x[i + 1]` halves in each round.
        pivots = max((_independent(entries, p) for p in (pivots, pivots[::2], pivots[:1])), key=len)
        rows, columns = entries.rows[pivots], entries.columns[pivots]
        self._integral[entries.take(rows[self._integral[columns]]).columns] = True
        unit = term.take(rows).scaled(entries.weights[pivots].reciprocal())
        self._free[columns] = False
        self._change(columns, self._identity.take(columns) - unit)
        return True

    def use_differences(self) -> None:
        """Where `b[j] - a[i]` is bounded, it replaces `b[j]` as a coordinate."""
        ordered = [self._terms[Relation.POSITIVE], self._terms[Relation.NONNEGATIVE]]
        _, bases, moved = self._differences(Affine.join(ordered))
        fit = self._owner[bases] != self._owner[moved]
        fit &= self._integral[bases] | ~self._integral[moved]
        moved, first = np.unique(moved[fit], return_index=True)
        if len(moved):
            self._change(moved, self._identity.take(moved) + self._identity.take(bases[fit][first]))

    def region(self) -> Region:
        zero = self._terms[Relation.ZERO]
        weak = Affine.join([self._terms[r] for r in (Relation.POSITIVE, Relation.NONNEGATIVE)])
        lower, upper = infer_ends(Affine.join([weak, zero, -zero]), self._x)
        for ends, side in ((lower, "lower"), (upper, "upper")):
            if (missing := np.flatnonzero(self._free & ~ends.present)).size:
                raise UnboundedError(*_locate(self._variables, int(missing[0])), side)
        constraints = []
        for relation, term in self._terms.items():
            in_box = relation in (Relation.NONNEGATIVE, Relation.ZERO)
            left = term.take(np.flatnonzero(self._entries(term)[1] != 1)) if in_box else term
            if left.size:
                constraints.append(Test(left, relation))
        above, below = infer_ends(self._terms[Relation.POSITIVE], self._x)
        gaps = _gaps(lower, upper, False) + _gaps(above, upper, True) + _gaps(lower, below, True)
        kept, whole = np.flatnonzero(self._free), self._integral
        return Region(
            self._variables, self._x, kept, self._values, lower, upper, whole, constraints, gaps
        )
