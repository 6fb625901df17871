"""k-UAP on the RABBit paper's networks: the table, what each ingredient adds, and the plot.

    python benchmarks/uap.py DATA --seconds 60 --every 5 --without nothing budget sharing

DATA holds `nets/NAME.onnx`, `mnist.npz` and `cifar.npz` (`x` as bytes, `y`), and `properties.csv`
(`network`, `property`, `images`, `eps`, `test_rows`).
"""

import argparse
import csv
import re
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import caisar

RABBIT = "caisar.backends.rabbit"
WITHOUT = {
    "nothing": {},
    "budget": {f"{RABBIT}.bounding.budget.applies": lambda system: False},
    "sharing": {
        f"{RABBIT}.default.{user}.share": lambda system: system for user in ("methods", "survey")
    },
}


def measure(data, case, options, top):
    images = np.load(data / f"{case['images']}.npz")
    rows = [int(row) for row in case["test_rows"].split()]
    report = caisar.accuracy(
        data / "nets" / f"{case['network']}.onnx",
        (images["x"][rows] / 255, images["y"][rows]),
        float(case["eps"]),
        options,
        universal=True,
        setup=caisar.Setup(top=top),
    )
    return report.goals[0]


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 4, figsize=(10, 4.6), sharex=True, layout="constrained")
    for panel, (name, goals) in zip(axes.flat, curves.items(), strict=False):
        times = np.geomspace(1, max(goal.seconds for each in curves.values() for goal in each), 200)
        for end, label in ((2, "attacked"), (1, "certified")):
            mean = np.mean([[at(goal, end, time) for time in times] for goal in goals], axis=0)
            panel.plot(times, mean, label=label)
        panel.set(title=name, xscale="log", ylim=(40, 101))
    axes[0, 0].legend(loc="lower right")
    figure.supxlabel("seconds")
    figure.supylabel("accuracy under one perturbation, %")
    figure.savefig(path, dpi=90)


def at(goal, end, time):
    steps = [(0, 0, goal.count.total), *(step for step in goal.history if step[0] <= time)]
    return 100 * steps[-1][end] / goal.count.total


def percent(goals, count):
    return np.mean([100 * count(goal) / goal.count.total for goal in goals])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--every", type=int, default=1, help="every Nth property of each network")
    parser.add_argument("--first", type=int, default=0, help="the property to start from")
    parser.add_argument("--only", default="", help="a regular expression on the network's name")
    parser.add_argument("--top", type=int, default=1)
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=["nothing"])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    networks = defaultdict(list)
    for case in csv.DictReader((args.data / "properties.csv").read_text().splitlines()):
        if re.search(args.only, case["network"]):
            networks[case["network"]].append(case)
    options, curves = caisar.Options(timelimit=args.seconds), {}
    print("network,without,one_by_one,certified,attacked")
    for name, cases in networks.items():
        for part in args.without:
            with ExitStack() as patches:
                for target, stand_in in WITHOUT[part].items():
                    patches.enter_context(mock.patch(target, stand_in))
                chosen = cases[args.first :: args.every]
                goals = [measure(args.data, case, options, args.top) for case in chosen]
            curves.setdefault(name, goals)
            alone = percent(goals, lambda g: sum(r.verdict is caisar.Verdict.VALID for r in g.rows))
            lower = percent(goals, lambda goal: goal.count.lower)
            upper = percent(goals, lambda goal: goal.count.upper)
            print(f"{name},{part},{alone:.1f},{lower:.1f},{upper:.1f}", flush=True)
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
