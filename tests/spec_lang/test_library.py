"""The library's predicates against their definitions in numpy, on grids full of ties."""

from itertools import product

import numpy as np
import pytest
from support.seeds import seeded
from support.theories import compiled, counterexamples, dataset, leaves, linear_model

BEFORE = """
  use caisar.types.Image
  use caisar.robust.ClassRobustVector as Row
  use caisar.robust.ClassRobustCSV
  use caisar.relational.UAP
  use caisar.relational.Equivalence
  use caisar.relational.Monotonicity
  use caisar.relational.Fairness
  use caisar.relational.Ensemble
  use caisar.tabular.Tabular
  constant a: model = read_model "a"
  constant b: model = read_model "b"
  constant rows: dataset = read_dataset "rows"
  constant one: t = (1.0:t)
  constant classes: Label.bounds = Label.{ lower = 0; upper = 2 }
  constant range: Feature.bounds = Feature.{ lower = (0.0:t); upper = (2.0:t) }
"""
SQUARE = [np.array(point) for point in product(range(3), repeat=2)]
SHIFTS = [point - 1 for point in SQUARE]


class Setting:
    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.a, self.b, self.c = random.integers(-2, 3, (3, 3, 2))
        self.rows = random.integers(0, 3, (3, 2))
        self.labels = (self.rows @ self.a.T).argmax(axis=1)

    def found(self, statement):
        models = {name: linear_model(getattr(self, name)) for name in "abc"}
        goal = compiled(statement, BEFORE, rows=dataset(self.rows, self.labels), **models)
        return [counterexamples(leaf) for leaf in leaves(goal.claim)]


def rank(y, label):
    return (y >= y[label]).sum()


def where(points, fails):
    return {tuple(point) for point in points if fails(point)}


@seeded(2)
@pytest.mark.parametrize(
    ("statement", "keeps"),
    [
        ("robust range classes a rows one", lambda s, x, k: (s.a @ x)[k] == (s.a @ x).max()),
        ("robust_strict range classes a rows one", lambda s, x, k: rank(s.a @ x, k) == 1),
        ("robust_top_k range classes a 2 rows one", lambda s, x, k: rank(s.a @ x, k) <= 2),
        (
            'CSV.forall_ rows (robust_majority range classes (read_models "a, b, c") one)',
            lambda s, x, k: sum(rank(m @ x, k) == 1 for m in (s.a, s.b, s.c)) >= 2,
        ),
    ],
)
def test_robustness(seed, statement, keeps):
    s = Setting(seed)
    expected = [
        {tuple(x) for x in SQUARE if abs(x - row).max() <= 1 and not keeps(s, x, label)}
        for row, label in zip(s.rows, s.labels, strict=True)
    ]
    assert s.found(statement) == expected


@seeded(2)
@pytest.mark.parametrize(
    ("statement", "top", "clip"),
    [
        ("k_uap classes a rows one 2", 1, 9),
        ("k_uap_top_k classes a 2 rows one 2", 2, 9),
        ("k_uap_clipped range classes a rows one 2", 1, 1),
        ("hamming classes a rows one 1", 1, 9),
    ],
)
def test_universal_perturbations(seed, statement, top, clip):
    s = Setting(seed)

    def kept(delta):
        scores = np.clip(s.rows + delta, 1 - clip, 1 + clip) @ s.a.T
        return sum(rank(y, label) <= top for y, label in zip(scores, s.labels, strict=True))

    assert s.found(statement) == [where(SHIFTS, lambda delta: kept(delta) < 2)]


@seeded(3)
def test_equivalence(seed):
    s = Setting(seed)
    far = where(SQUARE, lambda x: abs(s.a @ x - s.b @ x).max() > 3)
    assert s.found("equivalent (cube 2 range) a b (3.0:t)") == [far]

    def disagrees(x):
        return np.diff(np.sort(s.a @ x))[-1] > 1 and rank(s.b @ x, (s.a @ x).argmax()) > 1

    assert s.found("same_class (cube 2 range) classes a b one") == [where(SQUARE, disagrees)]


@seeded(3)
@pytest.mark.parametrize(
    ("statement", "fails"),
    [
        ("increasing (cube 2 range) a 1 2 one", lambda step, gain: step >= 0 and gain[2] < -1),
        ("decreasing (cube 2 range) a 1 2 one", lambda step, gain: step >= 0 and gain[2] > 1),
        ("fair (cube 2 range) a (fun i -> i = 1) one", lambda _, gain: abs(gain).max() > 1),
    ],
)
def test_pairs_of_inputs(seed, statement, fails):
    s = Setting(seed)
    pairs = [(x, y) for x, y in product(SQUARE, SQUARE) if x[0] == y[0]]
    expected = {(*x, *y) for x, y in pairs if fails(y[1] - x[1], s.a @ (y - x))}
    assert s.found(statement) == [expected]


@pytest.mark.parametrize(
    ("function", "expected"),
    [("normalise", "0, 1, 0.25, 0.5"), ("normalise_channels_last", "0, 0, 2, 0.5")],
)
def test_normalisation_goes_by_channel(function, expected):
    image = f'{function} (of_string "1, 2") (of_string "1, 4") (of_string "1, 2, 3, 4")'
    assert Setting(0).found(f'{image} = of_string "{expected}"') == [set()]


@seeded(3)
def test_discrete_features_against_brute_force(seed):
    weights = np.random.default_rng(seed).integers(-2, 3, (3, 6))
    row = np.array([1, 1, 1, 0, 1, 0])
    label = (weights @ row).argmax()
    columns = ("pay", "kids", "sex", "home_a", "home_b", "home_c")
    goal = compiled(
        """let s = bound (schema_of rows) "*" (0.0:t) (2.0:t) in
           let s = vary (vary s "pay" (0.5:t)) "kids" (1.5:t) in
           let s = vary (one_hot (integer s "kids") "home_*") "home_*" one in
           CSV.forall_ rows (stable s classes a)""",
        BEFORE,
        a=linear_model(weights),
        rows=dataset([row], [label], columns),
    )
    people = [
        (pay, kids, 1, *home) for pay in (0.5, 1, 1.5) for kids in range(3) for home in np.eye(3)
    ]
    [leaf] = leaves(goal.claim)
    assert counterexamples(leaf, 0.5) == where(people, lambda x: rank(weights @ x, label) > 1)
    assert leaf.query.box.integral == (1, 3, 4, 5) and goal.feature_names == columns
