"""Small theories for tests of the language, and their meaning found by brute force."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

from caisar.models.dataset import Dataset
from caisar.nir import boxes, graph
from caisar.nir.confirm import confirm
from caisar.nir.formula import FALSE
from caisar.spec_lang.compiler import compile_theory
from caisar.spec_lang.goal import Obligation

IMPORTS = """
  use ieee_float.Float64
  use int.Int
  use int.NumOf
  use caisar.types.Vector
  use caisar.types.Float64WithBounds as Feature
  use caisar.types.IntWithBounds as Label
  use caisar.model.Model
  use caisar.dataset.CSV
"""


def theory(goal, before=""):
    return f"theory T {IMPORTS}\n{before}\ngoal G: {goal}\nend"


def compiled(goal, before="", defines=None, **resources):
    return compile_theory(theory(goal, before), defines or {}, resources=resources)[0]


def leaves(claim):
    if isinstance(claim, Obligation):
        return [claim]
    return [leaf for part in claim.parts for leaf in leaves(part)]


def only_query(goal):
    [leaf] = leaves(goal.claim)
    return leaf.query


def linear_model(matrix, **names):
    matrix = np.array(matrix, float)
    return graph.Graph(matrix.shape[1], graph.linear(matrix, graph.free(matrix.shape[1])), **names)


def dataset(features, labels, columns=()):
    lines = tuple(range(2, len(labels) + 2))
    return Dataset("rows.csv", np.array(features, float), tuple(map(str, labels)), columns, lines)


def grid(query, step=1.0):
    """The points of the box whose coordinates are multiples of `step`."""
    if query.violation == FALSE and not query.failures:
        return []
    lower, upper = (end / Fraction(step) for end in boxes.exact_ends(query.box, query.row))
    axes = [
        range(math.ceil(low), math.floor(high) + 1) for low, high in zip(lower, upper, strict=True)
    ]
    return [np.array(point) * step for point in product(*axes)]


def counterexamples(leaf, step=1.0):
    """The variables' values at each point of the grid that violates the query.

    The query and the goal as written have to agree on every one of those points.
    """
    found = set()
    for point in grid(leaf.query, step):
        witness = confirm(leaf.query, point)
        if witness and witness.violates:
            assert leaf.source.confirm(leaf.query, point).violates
            values = leaf.source.variables(leaf.query, point).values()
            found.add(tuple(float(x) for value in values for x in np.ravel(value)))
    return found


def holds_on_grid(claim, step=1.0):
    if isinstance(claim, Obligation):
        return not counterexamples(claim, step)
    return sum(holds_on_grid(part, step) for part in claim.parts) >= claim.needed
