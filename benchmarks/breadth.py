"""Every library property, on each kind of model and built-in prover, at two sizes.

The larger input has ten times the rows or, for a property without rows, ten times the features.
Radii are small, so that the times are those of reading, compiling and a first round of proving.
A cell of the table has the CPU seconds at both sizes and the peak memory at the larger; through the
API, both leave out start-up. `?` marks a goal left undecided. It runs on Linux.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import onnx
import psutil
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import caisar
from caisar.inputs import as_model
from caisar.nir.export import to_onnx

ROWS, FEATURES, CLASSES, EPS, STEPS = 100, 30, 3, 0.002, 3
PREAMBLE = """
use ieee_float.Float64  use int.Int  use caisar.types.Vector  use caisar.model.Model
use caisar.types.Float64WithBounds as Feature  use caisar.types.IntWithBounds as Label
use caisar.dataset.CSV  use caisar.robust.ClassRobustCSV  use caisar.tabular.Tabular
use caisar.relational.UAP  use caisar.relational.Equivalence  use caisar.relational.Fairness
use caisar.relational.Monotonicity  use caisar.relational.Ensemble
val constant model_file: string  val constant data_file: string  val constant eps: t
constant m: model = read_model model_file
constant d: dataset = read_dataset data_file
constant unit: Feature.bounds = Feature.{ lower = (0.0:t); upper = (1.0:t) }
constant classes: Label.bounds = Label.{ lower = 0; upper = 2 }
constant near: domain = let row = features_at d 0 in box row (map row (fun v -> v .+ eps))
function dimmed (x: vector t) : vector t = m @@ map x (fun v -> v .* (0.999:t))
"""
OVER_ROWS = {
    "robust": "robust unit classes m d eps",
    "robust_strict": "robust_strict unit classes m d eps",
    "robust_top_k": "robust_top_k unit classes m 2 d eps",
    "stable": 'CSV.forall_ d (stable (vary (schema_of d) "*" eps) classes m)',
    "robust_majority": "CSV.forall_ d (robust_majority unit classes (make 3 m) eps)",
    "k_uap": "k_uap classes m d eps (CSV.length d)",
    "k_uap_top_k": "k_uap_top_k classes m 2 d eps (CSV.length d)",
    "k_uap_clipped": "k_uap_clipped unit classes m d eps (CSV.length d)",
    "hamming": "hamming classes m d eps 1",
}
OVER_FEATURES = {
    "equivalent": "equivalent_fn near (run_model m) dimmed (0.5:t)",
    "same_class": "same_class_fn near classes (run_model m) dimmed (0.5:t)",
    "increasing": "increasing near m 0 0 (0.5:t)",
    "decreasing": "decreasing near m 0 0 (0.5:t)",
    "fair": "fair near m (fun i -> i = 0) (0.5:t)",
}
MODELS = {"network": "net.onnx", "SVM": "svm.ovo"}
PROVERS = ("RABBit", "interval")
MARKS = {0: "", 1: "", 3: " ?"}
"""For each exit status but those of a failure."""


def generate(folder: Path, rows: int, features: int) -> Path:
    """Three clouds of points, with a network and an SVM that tell them apart."""
    folder.mkdir()
    random = np.random.default_rng(0)
    labels = np.arange(rows + 300) % CLASSES
    centres = random.uniform(0.2, 0.8, (CLASSES, features))
    points = (centres[labels] + random.normal(0, 0.07, (len(labels), features))).clip(0, 1)
    training = points[rows:], labels[rows:]
    network = MLPClassifier((32, 32), "relu", solver="lbfgs", random_state=0).fit(*training)
    onnx.save(to_onnx(as_model(network), kind=np.float32), folder / MODELS["network"])
    caisar.save_sklearn(SVC().fit(*training), folder / MODELS["SVM"])
    np.savetxt(folder / "rows.csv", np.c_[labels, points][:rows], "%g", ",")
    bounds = "".join(
        f"(declare-const X_{i} Real) (assert (<= {x:f} X_{i} {x + EPS:f}))\n"
        for i, x in enumerate(points[0])
    )
    outputs = "".join(f"(declare-const Y_{i} Real)" for i in range(CLASSES))
    (folder / "query.vnnlib").write_text(f"{bounds}{outputs} (assert (>= Y_1 Y_0))")
    for name, goal in (OVER_ROWS | OVER_FEATURES).items():
        (folder / f"{name}.why").write_text(f"{PREAMBLE}goal G: {goal}")
    return folder


def by_api(feature: str, folder: Path, model: Path, options: caisar.Options) -> int:
    """The exit status that the command line would give."""
    data = folder / "rows.csv"
    if feature == "radius":
        caisar.radius(model, data, options, up_to=EPS, steps=STEPS)
        return 0
    if feature == "vnnlib":
        report = caisar.verify_vnnlib(folder / "query.vnnlib", model, options)
    elif feature == "accuracy":
        report = caisar.accuracy(model, data, EPS, options)
    else:
        defines = {"model_file": model, "data_file": data, "eps": EPS}
        report = caisar.verify(folder / f"{feature}.why", defines, options)
    return {"Valid": 0, "Invalid": 1}.get(report.goals[0].verdict.value, 3)


def by_cli(feature: str, folder: Path, model: Path, options: caisar.Options) -> NoReturn:
    data = folder / "rows.csv"
    defines = [f"-Dmodel_file:{model}", f"-Ddata_file:{data}", f"-Deps:{EPS}"]
    arguments = {
        "vnnlib": ["verify", folder / "query.vnnlib", "--model", model],
        "accuracy": ["accuracy", model, data, f"--eps={EPS}"],
        "radius": ["radius", model, data, f"--up-to={EPS}", f"--steps={STEPS}"],
    }.get(feature, ["verify", folder / f"{feature}.why", *defines])
    limits = ["-p", options.prover, "-j", "1", "--deadline", str(options.deadline)]
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.execv(sys.executable, [sys.executable, "-m", "caisar", *map(str, arguments), *limits])


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    status: int


def measured(job: Callable[[], int], is_command: bool = False) -> Cost:
    """In a fork of this process, so that no job finds another's caches or freed memory."""

    def held(process: psutil.Process) -> int:
        memory = process.memory_info()
        if is_command:
            return int(memory.rss) if "-m" in process.cmdline() else 0
        return int(memory.rss - memory.shared)

    before = peak = 0 if is_command else held(psutil.Process())
    if not (pid := os.fork()):
        try:
            os._exit(job())
        finally:
            os._exit(2)
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            peak = max(peak, held(psutil.Process(pid)))
        time.sleep(0.005)
    _, status, usage = ended
    seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, (peak - before) / 1e6, os.waitstatus_to_exitcode(status))


def cell(small: Cost, large: Cost) -> str:
    marks = "".join(sorted({MARKS.get(cost.status, " FAILED") for cost in (small, large)}))
    return f"{small.seconds:.2f} → {large.seconds:.2f} s, {large.megabytes:.0f} MB{marks}"


def row(feature: str, folders: tuple[Path, Path], deadline: float, with_cli: bool) -> list[str]:
    def costs(way: Callable[..., int], file: str, prover: str) -> list[Cost]:
        options = caisar.Options(prover=prover, jobs=1, deadline=deadline)
        jobs = [partial(way, feature, folder, folder / file, options) for folder in folders]
        return [measured(job, way is by_cli) for job in jobs]

    kinds = list(product(MODELS.values(), PROVERS))
    cells = [f"`{feature}`", *(cell(*costs(by_api, *kind)) for kind in kinds)]
    if with_cli:
        pairs = [costs(by_cli, *kind) for kind in kinds]
        failed = [pair for pair in pairs if any(cost.status not in MARKS for cost in pair)]
        cells.append(cell(*max(failed or pairs, key=lambda pair: pair[1].seconds)))
    return cells


def main(only: list[str], deadline: float, with_cli: bool, root: Path) -> None:
    small = generate(root / "small", ROWS, FEATURES)
    long = generate(root / "long", 10 * ROWS, FEATURES)
    wide = generate(root / "wide", ROWS, 10 * FEATURES)
    larger = dict.fromkeys([*OVER_ROWS, "accuracy", "radius"], long)
    larger |= dict.fromkeys([*OVER_FEATURES, "vnnlib"], wide)
    spare = generate(root / "spare", 3, 4)
    for feature, file, prover in product(larger, MODELS.values(), PROVERS):  # Loads the code.
        by_api(feature, spare, spare / file, caisar.Options(prover=prover, jobs=1, timelimit=1))
    gc.freeze()  # Or a collection would walk, and so copy, all that the fork inherits.
    titles = ["Feature", *(f"{kind}, {prover}" for kind, prover in product(MODELS, PROVERS))]
    titles += ["Command line, slowest of the four"] * with_cli
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)
    for feature in only or larger:
        cells = row(feature, (small, larger[feature]), deadline, with_cli)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help="only these; all by default")
    parser.add_argument("--deadline", type=float, default=20.0, help="seconds for each run")
    parser.add_argument("--no-cli", action="store_true", help="leave out the command line")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.features, given.deadline, not given.no_cli, Path(scratch))
