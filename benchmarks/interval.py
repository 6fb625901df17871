"""Rows that `--prover=interval` certifies on SAVer's models, and its CPU time beside SAVer's.

Run `python benchmarks/interval.py FOLDER` on one core, where FOLDER holds the models, the datasets
and `saver-results.csv`. Rows are repeated to 2,000 for the timing, which leaves out loading.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np

from caisar.backends.interval import IntervalProver
from caisar.backends.protocol import Budget, Settings
from caisar.models.ovo import read_ovo
from caisar.models.tables import read_dataset
from caisar.nir import graph
from caisar.nir.formula import Atom, any_of
from caisar.nir.query import Box, Query
from caisar.nir.result import Verdict

TIMED_ROWS = 2000


def robustness(folder: Path, case: dict[str, str]) -> list[Query]:
    model, data = read_ovo(folder / case["model"]), read_dataset(folder / case["dataset"])
    row, eps, y = graph.parameter(model.input_size), float(case["eps"]), model(model.input)
    box = Box(graph.maximum(row - eps, 0.0), graph.minimum(row + eps, 1.0))
    loses = {}
    for label, name in enumerate(model.class_names):
        margins = graph.take(y, np.delete(np.arange(y.size), label)) - graph.take(y, [label])
        loses[name] = any_of(Atom(margins, i, strict=False) for i in range(margins.size))
    rows = range(int(case["rows"]))
    return [Query(box, loses[data.labels[i]], row=data.features[i]) for i in rows]


def certified(queries: list[Query]) -> int:
    updates = IntervalProver(Settings(attack=False)).prove(queries, Budget(), lambda i, x: None)
    return sum(update.result.verdict is Verdict.VALID for update in updates)


def main(folder: Path) -> None:
    print(f"{'model':32}{'eps':>6}{'rows':>6}{'SAVer':>6}{'ms a row':>10}{'SAVer':>8}")
    for case in csv.DictReader((folder / "saver-results.csv").read_text().splitlines()):
        if case["domain"] == "interval":
            queries = robustness(folder, case)
            count = certified(queries)
            many = queries * -(-TIMED_ROWS // len(queries))
            began = time.process_time()
            certified(many)
            each = 1000 * (time.process_time() - began) / len(many)
            print(
                f"{case['model']:32}{case['eps']:>6}{count:6}{case['cond_robust']:>6}"
                f"{each:10.3f}{case['cpu_ms_per_row']:>8}",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
