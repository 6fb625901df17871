"""Propositions without quantifiers, to formulas of the NIR."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from caisar.nir import formula, graph
from caisar.nir.formula import FALSE, TRUE, Atom, Formula
from caisar.nir.graph import Node
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.props import Gate, Prop, Relation, RowPredicate, Rows, Symbolic, Test


class Lowering:
    def __init__(self, meanings: Mapping[Node, Node], coordinates: tuple[Node, Affine]) -> None:
        """`meanings` and `coordinates` give what each placeholder stands for."""
        self._meanings, self._coordinates = meanings, coordinates
        self._done: dict[Symbolic, Formula] = {}

    def node(self, term: Affine) -> Node:
        return graph.substitute([term.replaced(*self._coordinates).node], self._meanings)[0]

    def formula(self, prop: Prop) -> Formula:
        if isinstance(prop, bool):
            return TRUE if prop else FALSE
        if prop not in self._done:
            if isinstance(prop, Test):
                self._lower_tests([prop])
            elif isinstance(prop, Rows):
                self._done[prop] = formula.at_least(prop.needed, self.rows(prop.predicate))
            else:
                assert isinstance(prop, Gate)
                self._lower_tests([part for part in prop.parts if isinstance(part, Test)])
                parts = [self.formula(part) for part in prop.parts]
                self._done[prop] = formula.at_least(prop.threshold, parts, prop.weights)
        return self._done[prop]

    def rows(self, predicate: RowPredicate) -> list[Formula]:
        """Each row's formula: its label's template, with the row as a constant."""
        table = predicate.table
        formulas: list[Formula] = [FALSE] * len(table)
        for label, rows in table.rows_by_label.items():
            template = self.formula(predicate.templates[label])
            nodes = list(dict.fromkeys(atom.node for atom in formula.atoms(template)))
            for row in rows:
                features = {predicate.placeholder: graph.constant(table.features[row])}
                moved = dict(zip(nodes, graph.substitute(nodes, features), strict=True))
                formulas[row] = _on_nodes(template, moved)
        return formulas

    def _lower_tests(self, tests: Sequence[Test]) -> None:
        """Tests on the same nodes share one vector of margins, which provers bound in one pass."""
        groups: dict[frozenset[Node], list[Test]] = {}
        for test in tests:
            if test not in self._done:
                groups.setdefault(frozenset(test.term.terms), []).append(test)
        for group in groups.values():
            term = Affine.join([test.term for test in group])
            node, fixed, start = self.node(term), term.counts == 0, 0
            for test in group:
                places = range(start, start := start + test.term.size)
                parts = [
                    _element(test, node, i, term.offset.item(i) if fixed[i] else None)
                    for i in places
                ]
                self._done[test] = formula.at_least(len(parts) if test.every else 1, parts)


def _on_nodes(template: Formula, moved: Mapping[Node, Node]) -> Formula:
    return formula.replace_atoms(
        [template], lambda atom: Atom(moved[atom.node], atom.index, atom.strict, atom.sign)
    )[0]


def _element(test: Test, node: Node, index: int, constant: Fraction | None) -> Formula:
    if constant is not None:
        return TRUE if test.relation.holds(constant) else FALSE
    match test.relation:
        case Relation.POSITIVE | Relation.NONNEGATIVE:
            return Atom(node, index, test.relation is Relation.POSITIVE)
        case Relation.ZERO:
            return formula.all_of(Atom(node, index, False, sign) for sign in (1, -1))
        case Relation.NONZERO:
            return formula.any_of(Atom(node, index, True, sign) for sign in (1, -1))
    raise Stuck(
        "`is_int` can only be a hypothesis on a quantified value itself",
        "write it as in `forall x. is_int x[0] -> ...`",
        test.origin[0] if test.origin else None,
    )
