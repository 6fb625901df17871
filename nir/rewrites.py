"""Exact rewrites of queries: proofs and witnesses both carry over, on the same free vector."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import numpy as np
from scipy import sparse

from caisar.nir import graph
from caisar.nir.arrays import Floats, Integers
from caisar.nir.curves import Curve
from caisar.nir.formula import Atom, Formula, at_least, atoms, replace_atoms
from caisar.nir.graph import Node
from caisar.nir.query import Query

Element: TypeAlias = tuple[Node, int]
Rational: TypeAlias = Fraction | int

_MAX_WEIGHT = 1 << 24
"""Larger sums are left as they are: provers count with machine numbers."""
_MAX_STEPS = 1 << 16


@dataclass(frozen=True)
class WeightedSum:
    weights: dict[Element, Rational]
    constant: Rational


def lift_signs(query: Query, is_late: Callable[[], bool] = lambda: False) -> Query:
    """Turn each atom on a sum of `Sign` outputs into a count over the atoms `f > 0` and `f < 0`.

    Votes then have gradients, bounds and cores like any other comparison. Once `is_late`, the
    remaining atoms are left as they are.
    """
    roots = [query.violation, query.assumption, *query.failures]
    nodes = list(dict.fromkeys(atom.node for atom in atoms(*roots)))
    if not contains(nodes, _is_sign):
        return query
    opened: dict[Node, Node] = {}

    @cache
    def sides(sign: Node, index: int, side: int) -> tuple[Atom, Atom]:
        (argument,) = sign.arguments
        return Atom(argument, index, True, side), Atom(argument, index, False, side)

    def lift(atom: Atom) -> Formula:
        if is_late():
            return atom
        if atom.node not in opened:
            (opened[atom.node],) = graph.inline([atom.node], graph.Apply)
        total = weighted_sum(opened[atom.node], atom.index, _is_sign)
        count = _as_count(total, atom, sides) if total and total.weights else None
        return atom if count is None else count

    violation, assumption, *failures = lifted = replace_atoms(roots, lift)
    if lifted == roots:
        return query
    query = replace(query, violation=violation, assumption=assumption, failures=tuple(failures))
    # A sign's argument may itself be a vote, as in an ensemble of SVMs.
    signs = filter(_is_sign, graph.walk(opened.values()))
    nested = contains([sign.arguments[0] for sign in signs], _is_sign)
    return lift_signs(query, is_late) if nested else query


def contains(roots: list[Node], wanted: Callable[[Node], bool]) -> bool:
    """Whether such a node is under `roots` or in a model that they run."""
    models: dict[Node, None] = {}
    for node in graph.walk(roots):
        if wanted(node):
            return True
        if isinstance(node.operator, graph.Apply):
            models[node.operator.model.output] = None
    return bool(models) and contains(list(models), wanted)


def weighted_sum(node: Node, index: int, is_term: Callable[[Node], bool]) -> WeightedSum | None:
    """`node[index]` as a constant plus multiples of elements of terms, or None if it is not one."""
    weights: dict[Element, Rational] = defaultdict(int)
    constant: Rational = 0
    pending: list[tuple[Node, int, Rational]] = [(node, index, 1)]
    for _ in range(_MAX_STEPS):
        if not pending:
            return WeightedSum({term: w for term, w in weights.items() if w}, constant)
        node, index, factor = pending.pop()
        if is_term(node):
            weights[node, index] += factor
        elif isinstance(node.operator, graph.Constant):
            constant += factor * _rational(node.operator.values[index])
        elif parts := list(_summands(node, index)):
            pending += [(part, place, factor * weight) for part, place, weight in parts if weight]
        else:
            break
    return None


def _summands(node: Node, index: int) -> Iterator[tuple[Node, int, Rational]]:
    """The elements that `node[index]` is a linear combination of; none if it is not linear."""
    match node.operator, node.arguments:
        case graph.Take(indices), [argument]:
            yield argument, int(indices[index]), 1
        case graph.Concat(), arguments:
            for argument in arguments:
                if 0 <= index < argument.size:
                    yield argument, index, 1
                index -= argument.size
        case graph.Linear(matrix), [argument]:
            yield argument, 0, 0  # A row of zeros is linear too.
            places, weights = matrix_row(matrix, index)
            for place, weight in zip(places.tolist(), weights.tolist(), strict=True):
                yield argument, place, _rational(weight)
        case graph.Add() | graph.Subtract(), [left, right]:
            yield left, index, 1
            yield right, index, 1 if isinstance(node.operator, graph.Add) else -1
        case (graph.Multiply(), [Node(graph.Constant(values)), argument]) | (
            graph.Multiply(),
            [argument, Node(graph.Constant(values))],
        ):
            yield argument, index, _rational(values[index])
        case graph.Divide(), [argument, Node(graph.Constant(values))] if values[index]:
            yield argument, index, 1 / Fraction(values[index])


def matrix_row(matrix: graph.Matrix, index: int) -> tuple[Integers, Floats]:
    """The places and the values of the entries of one row, without (most of) its zeros."""
    if isinstance(matrix, sparse.csr_array):
        span = slice(matrix.indptr[index], matrix.indptr[index + 1])
        return matrix.indices[span], matrix.data[span]
    places = np.flatnonzero(matrix[index])
    return places, matrix[index, places]


def _rational(value: float | Fraction) -> Rational:
    """Whole numbers stay `int`s, which are much faster."""
    return int(value) if value == int(value) else Fraction(value)


def _is_sign(node: Node) -> bool:
    return isinstance(node.operator, graph.Map) and node.operator.curve is Curve.SIGN


def _as_count(
    total: WeightedSum, atom: Atom, sides: Callable[[Node, int, int], tuple[Atom, Atom]]
) -> Formula | None:
    """sign(f) = [f > 0] + [f >= 0] - 1, and the weights are scaled to whole numbers."""
    up = math.lcm(*(weight.denominator for weight in total.weights.values()))
    down = math.gcd(*(weight.numerator for weight in total.weights.values()))
    parts: list[Formula] = []
    weights: list[int] = []
    for (sign, index), weight in total.weights.items():
        parts += sides(sign, index, atom.sign if weight > 0 else -atom.sign)
        weights += [abs(int(weight * up)) // down] * 2
    if sum(weights) > _MAX_WEIGHT:
        return None
    needed = sum(weights) // 2 - atom.sign * total.constant * Fraction(up, down)
    return at_least(math.floor(needed) + 1 if atom.strict else math.ceil(needed), parts, weights)
