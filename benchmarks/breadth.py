"""Every library property, on each kind of model and built-in prover, at two sizes.

The larger input has ten times the rows or, for a property without rows, ten times the features.
Radii are small, so that the times are those of reading, compiling and a first round of proving.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import psutil
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import caisar
from caisar.inputs import as_model
from caisar.nir.export import to_onnx

ROWS, FEATURES, CLASSES, EPS = 100, 30, 3, 0.002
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
    "fair": "fair near m (fun i -> i = 0) (0.5:t)",
}
MODELS = {"network": "net.onnx", "SVM": "svm.ovo"}
PROVERS = ("RABBit", "interval")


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


def by_api(feature: str, folder: Path, model: Path, options: caisar.Options) -> str:
    data = folder / "rows.csv"
    if feature == "vnnlib":
        report = caisar.verify_vnnlib(folder / "query.vnnlib", model, options)
    elif feature == "accuracy":
        report = caisar.accuracy(model, data, EPS, options)
    else:
        defines = {"model_file": model, "data_file": data, "eps": EPS}
        report = caisar.verify(folder / f"{feature}.why", defines, options)
    return report.goals[0].verdict.value


def by_cli(feature: str, folder: Path, model: Path, options: caisar.Options) -> str:
    data = folder / "rows.csv"
    defines = [f"-Dmodel_file:{model}", f"-Ddata_file:{data}", f"-Deps:{EPS}"]
    arguments = {
        "vnnlib": ["verify", folder / "query.vnnlib", "--model", model],
        "accuracy": ["accuracy", model, data, f"--eps={EPS}"],
    }.get(feature, ["verify", folder / f"{feature}.why", *defines])
    limits = ["-p", options.prover, "-j", "1", "--deadline", str(options.deadline + 2)]
    command = [sys.executable, "-m", "caisar", *arguments, *limits]
    return f"exit {subprocess.run(command, capture_output=True, check=False).returncode}"


def measured(job: Callable[[], str]) -> tuple[float, float, str]:
    """Wall seconds, the peak in megabytes that it adds here and in children, and its answer."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            try:
                sizes.append(sum(p.memory_info().rss for p in [process, *process.children()]))
            except psutil.NoSuchProcess:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        answer = job()
    finally:
        seconds = time.perf_counter() - start
        done.set()
        watcher.join()
    return seconds, (max(sizes) - sizes[0]) / 1e6, answer


def main(only: list[str], deadline: float, root: Path) -> None:
    small = generate(root / "small", ROWS, FEATURES)
    long = generate(root / "long", 10 * ROWS, FEATURES)
    wide = generate(root / "wide", ROWS, 10 * FEATURES)
    larger = dict.fromkeys([*OVER_ROWS, "accuracy"], long)
    larger |= dict.fromkeys([*OVER_FEATURES, "vnnlib"], wide)
    for file, feature in product(MODELS.values(), ("robust", "k_uap")):  # Loads the kernels.
        by_api(feature, small, small / file, caisar.Options(jobs=1))
    runs = list(product([by_api], larger, MODELS, PROVERS))
    # The command line adds only start-up to the API, so a few runs stand for all.
    runs += product([by_cli], ["k_uap", "accuracy", "vnnlib"], MODELS, PROVERS[:1])
    runs += product([by_cli], ["robust"], ["network"], PROVERS)
    print(f"{'':40}{'small':>27}{'ten times larger':>27}  growth")
    for way, feature, kind, prover in runs:
        if only and feature not in only:
            continue
        options = caisar.Options(prover=prover, jobs=1, deadline=deadline)
        results = [
            measured(partial(way, feature, folder, folder / MODELS[kind], options))
            for folder in (small, larger[feature])
        ]
        cells = "".join(f"{s:8.2f} s{size:5.0f} MB {answer:>8}" for s, size, answer in results)
        label = f"{way.__name__[3:].upper()} {feature:17}{kind:9}{prover:10}"
        print(f"{label}{cells}{results[1][0] / results[0][0]:8.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help="only these; all by default")
    parser.add_argument("--deadline", type=float, default=5.0, help="seconds for each run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.features, given.deadline, Path(scratch))
