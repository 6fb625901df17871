"""How long theories take to check and to compile, and witnesses to confirm.

python benchmarks/language.py
"""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from caisar.models.dataset import Dataset
from caisar.nir import boxes, graph
from caisar.spec_lang.compiler import compile_theory
from caisar.spec_lang.goal import Obligation

THEORY = """theory T
  use ieee_float.Float64
  use caisar.types.Float64WithBounds as Feature
  use caisar.types.IntWithBounds as Label
  use caisar.model.Model
  use caisar.dataset.CSV
  use caisar.robust.ClassRobustCSV
  use caisar.relational.UAP

  constant pixels: Feature.bounds = Feature.{ lower = (0.0:t); upper = (1.0:t) }
  constant classes: Label.bounds = Label.{ lower = 0; upper = 9 }
  goal Robust: robust pixels classes (read_model "net") (read_dataset "rows") (0.03:t)
  goal Universal: k_uap classes (read_model "net") (read_dataset "rows") (0.03:t) 40
end"""


def compiler(goal: str, rows: int, width: int) -> Callable[[], Obligation]:
    random = np.random.default_rng(0)
    hidden = graph.relu(graph.linear(random.normal(size=(32, width)), graph.free(width)))
    model = graph.Graph(width, graph.linear(random.normal(size=(10, 32)), hidden))
    labels = tuple(map(str, random.integers(10, size=rows)))
    data = Dataset("rows", random.integers(256, size=(rows, width)) / 255, labels)

    def run() -> Obligation:
        resources = {"net": model, "rows": data}
        first = compile_theory(THEORY, {}, goals=[goal], resources=resources)[0].claim.parts[0]
        assert isinstance(first, Obligation)
        return first

    return run


def seconds(action: Callable[[], object], repeats: int = 3) -> str:
    best = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        action()
        best.append((time.perf_counter() - wall, time.process_time() - cpu))
    return f"{min(best)[0]:.3f} s ({min(cpu for _, cpu in best):.3f} s of CPU here)"


def main() -> None:
    example = Path(__file__).parents[1] / "examples/library/uap.why"
    command = [str(Path(sys.executable).with_name("caisar")), "check", str(example)]
    print(
        "caisar check:", seconds(lambda: subprocess.run(command, capture_output=True, check=True))
    )
    for goal, rows, width in [
        ("Robust", 1_000, 784),
        ("Robust", 10_000, 784),
        ("Universal", 100, 3_072),
        ("Universal", 1_000, 3_072),
    ]:
        run = compiler(goal, rows, width)
        taken = seconds(run)
        tracemalloc.start()
        run()
        megabytes = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"compile {goal}, {rows:,} rows of {width:,}: {taken}, {megabytes:.0f} MB")
    for goal in ("Robust", "Universal"):
        print(f"confirm {goal} at a corner, 3,072 pixels:", seconds(confirmation(goal)))


def confirmation(goal: str) -> Callable[[], object]:
    first = compiler(goal, 50, 3_072)()
    corner = boxes.inner(first.query.box, first.query.row).upper[0]
    return lambda: first.source.confirm(first.query, corner)


if __name__ == "__main__":
    main()
