"""What the layer around the provers costs: start-up, each row, a second query, and `--jobs`."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import caisar
from caisar import provers
from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.measures.classifier import Classifier
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict
from caisar.scheduling.session import session

EXAMPLE = Path(__file__).parents[1] / "examples/digits"
MODEL = EXAMPLE / "digits.onnx"


class Instant:
    """Answers at once, so that all the time is the scheduler's."""

    def __init__(self, settings: Settings) -> None:
        pass

    def refusal(self, query: Query) -> None:
        return None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        return (Update(index, Result(Verdict.VALID)) for index in range(len(queries)))


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The best wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    rows = np.arange(count) % len(labels)
    return pixels[rows] / 16, labels[rows]


def start_up() -> None:
    for arguments in (["--version"], ["check", EXAMPLE / "uap.why"]):
        command = [sys.executable, "-m", "caisar", *arguments]
        took = seconds(lambda c=command: subprocess.run(c, check=True, capture_output=True), 5)
        print(f"caisar {arguments[0]}: {took:.2f} s")


def second_query() -> None:
    row = digits(1)
    caisar.accuracy(MODEL, row, 0.01)
    took = seconds(lambda: caisar.accuracy(MODEL, row, 0.02), 5)
    print(f"a second small query through the API: {1000 * took:.0f} ms")


def each_row() -> None:
    provers.BUILT_IN["instant"] = "__main__:Instant"
    for count in (10_000, 100_000):
        classifier = Classifier.read(MODEL, digits(count), caisar.Setup())
        goal = classifier.counting_goal(classifier.rows, 0.01, count, universal=False)
        with session(caisar.Options(prover="instant", jobs=1), None) as run:
            took = seconds(lambda run=run, goal=goal: run.prove([goal]), 3)
        print(f"scheduling {count:,} rows: {1e6 * took / count:.1f} microseconds a row")


def jobs(count: int, eps: float) -> None:
    """On a deeper network than the example's, so that the rows need branching."""
    network = MLPClassifier((64, 64, 64), max_iter=500, random_state=0).fit(*digits(1797))
    rows, took = digits(count), {}
    for cores in (1, 2):
        report = caisar.accuracy(network, rows, eps, caisar.Options(jobs=cores))
        took[cores], [goal] = report.seconds, report.goals
        print(
            f"--jobs {cores}: {took[cores]:.1f} s, {goal.count}, {goal.subproblems:,} subproblems"
        )
    print(f"speed-up: {took[1] / took[2]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="for --jobs; 0 leaves that out")
    parser.add_argument("--eps", type=float, default=0.07)
    given = parser.parse_args()
    start_up()
    second_query()
    each_row()
    if given.rows:
        jobs(given.rows, given.eps)
