from pathlib import Path

import caisar

THEORY = Path(__file__).parents[2] / "examples/svm/robust_strict.why"


def test_every_wine_of_the_example_is_strictly_robust():
    (goal,) = caisar.verify(THEORY, options=caisar.Options(jobs=1)).goals
    assert (goal.verdict, goal.count.lower) == (caisar.Verdict.VALID, 30)
