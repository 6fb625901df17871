"""A VNN-LIB file and a model to a goal, which is valid when the query is unsatisfiable."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from scipy import sparse

from caisar.models.files import read_text
from caisar.nir import confirm, interval
from caisar.nir.arrays import Exact, Floats
from caisar.nir.evaluate import enclose, values
from caisar.nir.formula import Atom, Formula, all_of, any_of
from caisar.nir.graph import Graph, Node, concat, constant, linear, take
from caisar.nir.query import Box, Query
from caisar.nir.rational import exactly
from caisar.nir.result import Witness
from caisar.spec_lang.goal import Claim, Goal, Obligation
from caisar.spec_lang.units import unit_warnings
from caisar.spec_lang.vnnlib.assertions import (
    Comparison,
    Condition,
    comparisons,
    junction,
    members,
    read_assertions,
)
from caisar.spec_lang.vnnlib.expressions import Script
from caisar.spec_lang.vnnlib.regions import Region, split

MAX_BYTES = 2**26
_DENSE_ENTRIES = 2**20


def compile_vnnlib(path: Path | str, model: Graph) -> Goal:
    script = Script(read_text(path, MAX_BYTES), str(path))
    asserted = read_assertions(script, model.input_size, model.output.size)
    source = _Written(model, asserted)
    regions = split(asserted, model.input_size, str(path))
    parts = tuple(Obligation(_query(region, model), source) for region in regions)
    claim = Claim(len(parts), parts)
    vacuous = [] if parts else ["no input meets the bounds, so the query is vacuously unsat"]
    return Goal(
        theory="",
        name=Path(path).name.removesuffix(".gz").removesuffix(".vnnlib"),
        claim=claim,
        warnings=(*vacuous, *unit_warnings(claim, [model])),
        feature_names=model.feature_names,
        class_names=model.class_names,
    )


def _query(region: Region, model: Graph) -> Query:
    hypotheses: list[Condition] = []
    conclusions: list[Condition] = []
    for part in members(region.condition, every=True):
        on_inputs = all(_on_inputs(comparison, model) for comparison in comparisons(part))
        (hypotheses if on_inputs else conclusions).append(part)
    assumption, violation = (
        _formula(junction(True, parts), model) for parts in (hypotheses, conclusions)
    )
    lower, upper = (constant(np.array(end, dtype=object)) for end in (region.lower, region.upper))
    return Query(Box(lower, upper), violation, assumption)


def _on_inputs(comparison: Comparison, model: Graph) -> bool:
    return comparison.terms[-1][0] < model.input_size


def _formula(condition: Condition, model: Graph) -> Formula:
    """All atoms test elements of one node, and both sides of an equality test the same one."""
    rows = {(c.terms, c.threshold): c for c in comparisons(condition)}
    node = _margins(list(rows.values()), model) if rows else model.input
    index = {row: position for position, row in enumerate(rows)}
    return _build(condition, lambda c: Atom(node, index[c.terms, c.threshold], c.strict, c.sign))


def _build(condition: Condition, atom: Callable[[Comparison], Formula]) -> Formula:
    if isinstance(condition, Comparison):
        return atom(condition)
    return (all_of if condition.every else any_of)([_build(p, atom) for p in condition.parts])


def _margins(rows: Sequence[Comparison], model: Graph) -> Node:
    """The sum less the threshold, for each comparison."""
    columns = np.array([variable for row in rows for variable, _ in row.terms])
    factors = np.array([factor for row in rows for _, factor in row.terms], dtype=object)
    vector = model(model.input)
    if columns.min() >= model.input_size:
        columns -= model.input_size
    else:
        vector = model.input if columns.max() < model.input_size else concat([model.input, vector])
    if (factors.astype(np.float64) != factors).any():  # A matrix holds floats alone.
        vector = take(vector, columns) * constant(factors)
        columns, factors = np.arange(vector.size), np.ones(vector.size)
    starts = np.cumsum([0] + [len(row.terms) for row in rows])
    shape = (len(rows), vector.size)
    matrix = sparse.csr_array((factors.astype(np.float64), columns, starts), shape)
    sums = linear(matrix.toarray() if shape[0] * shape[1] <= _DENSE_ENTRIES else matrix, vector)
    thresholds = np.array([row.threshold for row in rows], dtype=object)
    return sums - constant(thresholds) if thresholds.any() else sums


@dataclass(frozen=True, eq=False)
class _Written:
    """The query before it was split into boxes."""

    model: Graph
    asserted: Condition

    def confirm(self, query: Query, point: Exact, only: int | None = None) -> Witness | None:
        witness = confirm.confirm(query, point)
        if witness is None or not witness.violates:
            return witness
        x = [Fraction(value) for value in witness.point.tolist()]
        remaining = _formula(self._at(self.asserted, x), self.model)
        return replace(witness, violates=bool(confirm.holds([remaining], witness.point)[0]))

    def variables(self, query: Query, point: Exact) -> Mapping[str, Exact]:
        return {"X": point, "Y": self._outputs(point)}

    def explain(self, query: Query, witness: Witness) -> Sequence[str]:
        return ()

    def rival(self, atom: Atom) -> int | None:
        return None

    def unperturbed(self, query: Query) -> Exact | None:
        return None

    def model_inputs(self, query: Query, point: Exact) -> Sequence[Floats]:
        return [point.astype(np.float64).reshape(self.model.input_shape or -1)]

    def _at(self, condition: Condition, x: Sequence[Fraction]) -> Condition:
        """The condition with its comparisons of inputs decided."""
        if not isinstance(condition, Comparison):
            return junction(condition.every, [self._at(part, x) for part in condition.parts])
        if not _on_inputs(condition, self.model):
            return condition
        terms = [x[i] if factor == 1 else factor * x[i] for i, factor in condition.terms]
        total = sum(terms[1:], terms[0])
        if total == condition.threshold:
            return junction(not condition.strict, ())
        return junction((total > condition.threshold) == (condition.sign > 0), ())

    def _outputs(self, point: Exact) -> Floats:
        """In floats, unless cancellation would make those far from the real values."""
        nodes = [self.model.output]
        rounded: Floats = values(nodes, point.astype(np.float64)[None])[0][0]
        (bounds,) = enclose(nodes, interval.point(point))
        if np.allclose(bounds.lower, bounds.upper):
            return rounded
        pairs = zip(exactly(nodes, point)[0], rounded, strict=True)
        return np.array([near if exact is None else float(exact) for exact, near in pairs])
