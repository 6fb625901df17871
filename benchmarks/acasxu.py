"""Times caisar beside a peer on ACAS Xu, on one core each, with start-up shown apart.

    python benchmarks/acasxu.py FOLDER INSTANCES.csv \\
        --peer 'python -m nnenum.nnenum {model} {query} {seconds} {result} 1'

FOLDER holds the networks and queries. INSTANCES.csv has the columns model, query and result. The
peer writes its answer to {result}. Start-up is a tool's least time on a trivial query.
"""

import argparse
import csv
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from caisar.models.files import read_bytes

OURS = "-m caisar verify {query} --model {model} -t {seconds} --jobs 1 --device cpu"
ANSWERS = {"holds": "unsat", "violated": "sat"}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
TRIVIAL = "\n".join(
    [f"(declare-const {name}_{i} Real)" for name in "XY" for i in range(5)]
    + [f"(assert (>= X_{i} 0.0))\n(assert (<= X_{i} 0.001))" for i in range(5)]
    + ["(assert (>= Y_0 1000.0))\n"]
)


def run(command: str, model: Path, query: bytes, seconds: int) -> tuple[str, float]:
    """The answer, and the CPU seconds of the command and its children."""
    with tempfile.TemporaryDirectory() as folder:
        plain, result = Path(folder, "query.vnnlib"), Path(folder, "result")
        plain.write_bytes(query)
        fields = {"model": model, "query": plain, "seconds": seconds, "result": result}
        words = [word.format_map(fields) for word in shlex.split(command)]
        before = _cpu_seconds()
        done = subprocess.run(words, env=os.environ | ONE_THREAD, capture_output=True, text=True)
        answer = [*(result.read_text() if result.exists() else done.stdout).split(), "error"][0]
        return ANSWERS.get(answer, answer), _cpu_seconds() - before


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--peer", required=True, help="the peer's command")
    parser.add_argument("--seconds", type=int, default=116)
    parser.add_argument("--first", type=int, help="run only so many instances")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = list(csv.DictReader(options.instances.read_text().splitlines()))[: options.first]
    tools = {"caisar": f"{shlex.quote(sys.executable)} {OURS}", "peer": options.peer}

    def solve(tool: str, row: dict[str, str], query: bytes | None = None) -> tuple[str, float]:
        query = query or read_bytes(options.folder / row["query"])
        return run(tools[tool], options.folder / row["model"], query, options.seconds)

    solve("caisar", rows[0])  # Compiles the kernels, once for each install.
    start = {t: min(solve(t, rows[0], TRIVIAL.encode())[1] for _ in range(3)) for t in tools}
    solved, totals = dict.fromkeys(tools, 0), dict.fromkeys(tools, 0.0)
    for row in rows:
        print(f"{row['model']} {row['query']:18} {row['result']:6}", end="")
        for tool in tools:
            answer, seconds = solve(tool, row)
            solved[tool] += answer == row["result"]
            totals[tool] += seconds
            print(f" | {tool} {answer:7} {seconds:6.2f}", end="", flush=True)
        print()
    for tool in tools:
        solving = totals[tool] - len(rows) * start[tool]
        print(
            f"{tool}: {solved[tool]} of {len(rows)} right, {totals[tool]:.1f} CPU s in all;"
            f" start-up {start[tool]:.2f} s each, solving {solving:.1f} s"
        )


if __name__ == "__main__":
    main()
