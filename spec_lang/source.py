"""The way back from a query to the goal as it was written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caisar.nir import boxes, graph, interval
from caisar.nir.arrays import Exact, Floats
from caisar.nir.confirm import holds
from caisar.nir.evaluate import enclose, values
from caisar.nir.formula import Atom, Formula
from caisar.nir.graph import Node
from caisar.nir.query import Query
from caisar.nir.rational import exactly
from caisar.nir.result import Witness
from caisar.spec_lang import explanations
from caisar.spec_lang.explanations import Wording
from caisar.spec_lang.props import Relation


@dataclass(frozen=True)
class Block:
    """A hypothesis on every element of a vector, which is checked without an atom for each."""

    node: Node
    relation: Relation

    def holds(self, point: Exact, row: Floats | None) -> bool:
        strict = self.relation is Relation.POSITIVE
        if strict or self.relation is Relation.NONNEGATIVE:
            [margin] = enclose([self.node], interval.point(point), row)
            close = np.flatnonzero(margin.lower <= 0 if strict else margin.lower < 0)
            if not close.size or (margin.upper < 0).any():
                return not close.size
            [margins] = exactly([graph.take(self.node, close)], point, row)
        else:
            [margins] = exactly([self.node], point, row)
        return all(margin is not None and self.relation.holds(margin) for margin in margins)


@dataclass(frozen=True, eq=False)
class TheorySource:
    """Hypotheses and conclusion are as written, on the variables' values at the point."""

    named: tuple[tuple[str, Node, bool], ...]
    """Each variable's name, its value, and whether it is a scalar."""
    blocks: tuple[Block, ...]
    hypotheses: Formula
    """Those that are not among the blocks."""
    violation: Formula
    failures: tuple[Formula, ...]
    wording: Wording

    def confirm(self, query: Query, point: Exact, only: int | None = None) -> Witness | None:
        point = np.array(point, dtype=object if np.asarray(point).dtype == object else np.float64)
        if not boxes.contains(query.box, point, query.row):
            return None
        if not all(block.holds(point, query.row) for block in self.blocks):
            return None
        if only is not None:
            assumed, failed = holds([self.hypotheses, self.failures[only]], point, query.row)
            return Witness(point, False, frozenset([only] if failed else [])) if assumed else None
        formulas = [self.hypotheses, self.violation, *self.failures]
        assumed, violates, *fails = holds(formulas, point, query.row)
        failing = frozenset(place for place, state in enumerate(fails) if state)
        return Witness(point, bool(violates), failing) if assumed else None

    def variables(self, query: Query, point: Exact) -> Mapping[str, Exact]:
        found = {}
        for name, node, is_scalar in self.named:
            value = np.asarray(point)
            if not isinstance(node.operator, graph.Input):
                [exact] = exactly([node], value, query.row)
                irrational = any(element is None for element in exact)
                value = (
                    values([node], value.astype(float), query.row)[0][0] if irrational else exact
                )
            found[name] = value.reshape(()) if is_scalar else value
        return found

    def explain(self, query: Query, witness: Witness) -> Sequence[str]:
        if self.failures:
            return explanations.of_count(self.failures, witness, query.row)
        return explanations.of_violation(self.wording, self.violation, witness, query.row)

    def rival(self, atom: Atom) -> int | None:
        duel = explanations.duel(atom)
        return duel.ahead if duel else None

    def unperturbed(self, query: Query) -> Exact | None:
        size = query.box.size
        if self.failures or self._adds_to_data or not self.named:
            return np.zeros(size)
        is_input = isinstance(self.named[0][1].operator, graph.Input)
        if query.row is not None and is_input and size <= len(query.row):
            return query.row[:size]
        return None

    def model_inputs(self, query: Query, point: Exact) -> Sequence[Floats]:
        runs = self._executions
        given = values([run.arguments[0] for run, _ in runs], np.asarray(point, float), query.row)
        shapes = [model.input_shape or (model.input_size,) for _, model in runs]
        return [value.reshape(shape) for value, shape in zip(given, shapes, strict=True)]

    @cached_property
    def _executions(self) -> list[tuple[Node, graph.Graph]]:
        return explanations.executions(*self.failures, self.violation, self.hypotheses)

    @cached_property
    def _adds_to_data(self) -> bool:
        """Whether a model is run on the row combined with the variables, as in `row + delta`."""
        moved = [run for run, _ in self._executions if run.varies]
        return any(isinstance(node.operator, graph.Parameter) for node in graph.walk(moved))
