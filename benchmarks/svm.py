"""Times `caisar saver` beside SAVer, on one core, and the loading of a large model.

    python benchmarks/svm.py MODEL... --data ROWS.csv [--saver PATH] [--eps 0.05] [--large]

Times are CPU seconds of the whole process. Start-up is a run on the first row alone, with the same
files; the time for a row is the rest, divided by the number of rows, which are repeated to --rows.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from caisar.models.files import read_bytes, read_text
from caisar.models.ovo import write_ovo
from caisar.models.ovo_model import Svm
from caisar.nir.kernel import RbfKernel

CAISAR = [sys.executable, "-m", "caisar"]
ONE_CORE = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    output: str


def run(*command: object) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=ONE_CORE)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def compare(model: Path, options: argparse.Namespace, folder: Path) -> None:
    (folder / "model.dat").write_bytes(read_bytes(model))
    lines = [line for line in read_text(options.data).splitlines() if not line.startswith("#")]
    body = "\n".join(islice(cycle(lines), options.rows)) + "\n"
    for size in (1, options.rows):
        (folder / f"{size}.csv").write_text(f"# {size} {lines[0].count(',')}\n{body}")
    for domain in options.domains:
        programs = {"caisar": [*CAISAR, "saver"]}
        if options.saver and domain != "hybrid":  # SAVer's is unsound: its counts mean nothing.
            programs["SAVer"] = [options.saver]
        for name, program in programs.items():
            start, whole = (
                min(
                    (
                        run(*program, folder / "model.dat", data, domain, "l_inf", options.eps)
                        for _ in range(options.repeats if name == "caisar" else 1)
                    ),
                    key=lambda result: result.seconds,
                )
                for data in (folder / "1.csv", folder / f"{options.rows}.csv")
            )
            each = 1000 * (whole.seconds - start.seconds) / (options.rows - 1)
            certified = whole.output.split()[-1]
            cells = model.name, domain, name, certified, f"{start.seconds:.2f}", f"{each:.3f}"
            print("| " + " | ".join(cells) + " |", flush=True)


def large(folder: Path, vectors: int = 20_000, width: int = 784, classes: int = 10) -> None:
    """Every number has 17 digits, the worst case for the reader."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0.2, 0.8, (classes, width))
    labels = np.repeat(np.arange(classes), vectors // classes)
    points = (centres[labels] + rng.normal(0, 0.1, (vectors, width))).clip(0, 1)
    signs = np.where(np.arange(classes - 1)[:, None] >= labels, 1.0, -1.0)
    dual = signs * rng.uniform(size=signs.shape)
    names, counts = tuple(map(str, range(classes))), (vectors // classes,) * classes
    intercepts = np.zeros(classes * (classes - 1) // 2)
    model, data = folder / "large.ovo", folder / "large.csv"
    write_ovo(Svm(RbfKernel(points, 0.02), names, counts, dual, intercepts, width), model)
    np.savetxt(data, np.column_stack([labels, points])[::200], fmt="%.17g", delimiter=",")
    script = f"from caisar.models.ovo import read_ovo; read_ovo({str(model)!r})"
    loaded = run(sys.executable, "-c", script)
    print(f"\n{vectors} x {width}: loads in {loaded.seconds:.1f} s and {loaded.megabytes:.0f} MB")
    for prover in ("RABBit", "interval"):
        done = run(*CAISAR, "accuracy", model, data, "--eps", 0.02, "-p", prover, "--jobs", 1)
        print(
            f"100 rows by {prover}, loading included: {done.seconds:.1f} s, {done.megabytes:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--data", type=Path, help="rows in [0, 1], the label first")
    parser.add_argument("--saver", type=Path, help="SAVer's program")
    parser.add_argument("--domains", nargs="+", default=["interval", "raf", "hybrid"])
    parser.add_argument("--eps", type=float, default=0.05)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3, help="of our runs; the fastest counts")
    parser.add_argument("--large", action="store_true", help="also try 20,000 support vectors")
    options = parser.parse_args()
    if options.models and not options.data:
        parser.error("models need --data")
    print(
        "| Model | Domain | Program | Certified | Start-up (s) | A row (ms) |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            compare(model, options, Path(folder))
        if options.large:
            large(Path(folder))


if __name__ == "__main__":
    main()
