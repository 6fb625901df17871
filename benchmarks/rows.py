"""The rows of one k-UAP property, each as a query of its own, on one core.

    python benchmarks/rows.py DATA [--network mnist-standard] [--property 0] [--seconds 15]

DATA holds properties.csv, the images as .npz files, and the networks under nets/.
"""

import argparse
import csv
import time
from collections import Counter
from pathlib import Path

import numpy as np

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.warm import warm_up
from caisar.models.readers import read_model
from caisar.nir import graph
from caisar.nir.confirm import confirm
from caisar.nir.formula import Atom, any_of
from caisar.nir.query import Box, Query


def queries_of(data, network, number):
    with (data / "properties.csv").open(newline="") as file:
        case = [row for row in csv.DictReader(file) if row["network"] == network][number]
    images, chosen = np.load(data / f"{case['images']}.npz"), case["test_rows"].split()
    model, eps = read_model(data / "nets" / f"{network}.onnx"), float(case["eps"])
    row, scores = graph.parameter(model.input_size), model(model.input)
    box, chosen = Box(row - eps, row + eps), list(map(int, chosen))
    for image, label in zip(images["x"][chosen] / 255, images["y"][chosen], strict=True):
        rivals = graph.take(scores, np.delete(np.arange(scores.size), label))
        margins = rivals - graph.take(scores, [label])
        loses = any_of(Atom(margins, k, strict=False) for k in range(margins.size))
        yield Query(box, loses, row=image.ravel())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--network", default="mnist-standard")
    parser.add_argument("--property", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=15.0, help="for each row")
    options = parser.parse_args()
    queries = list(queries_of(options.data, options.network, options.property))
    warm_up()
    prover, budget = Rabbit(Settings(device="cpu")), Budget(options.seconds)
    start, cpu = time.monotonic(), time.process_time()
    updates = prover.prove(queries, budget, lambda index, x, _=None: confirm(queries[index], x))
    results = [update.result for update in updates]
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu
    print(dict(Counter(result.verdict.value for result in results)))
    print(
        f"{seconds:.2f} s ({cpu:.2f} s of CPU), {sum(r.subproblems for r in results)} subproblems"
    )
    largest = max(results, key=lambda result: result.subproblems)
    print(f"largest tree: {largest.subproblems / largest.seconds:.0f} subproblems a second")


if __name__ == "__main__":
    main()
