"""Results as JSON, in the format that docs/results.md describes."""

import platform
import sys
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import numpy as np

import caisar
from caisar.results import GoalResult, Report, RowResult, Values

FORMAT = 1
LIBRARIES = ("numpy", "scipy", "numba", "onnx", "torch", "sklearn")


def report_record(report: Report) -> dict[str, Any]:
    used = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    return {
        "format": FORMAT,
        "goals": [_goal(goal) for goal in report.goals],
        "prover": report.prover,
        "versions": {
            "caisar": caisar.__version__,
            report.prover: report.prover_version,
            "python": platform.python_version(),
            **{name: str(version) for name, version in used.items() if version},
        },
        "seed": report.seed,
        "seconds": round(report.seconds, 3),
        "inputs": dict(report.inputs),
        "stopped": report.stopped or None,
        "warnings": list(report.warnings),
        "faults": list(report.faults),
    }


def _goal(goal: GoalResult) -> dict[str, Any]:
    record: dict[str, Any] = {
        "theory": goal.theory,
        "name": goal.name,
        "verdict": goal.verdict.value,
        "seconds": round(goal.seconds, 3),
        **_witness(goal.witness),
    }
    if goal.count is not None:
        record |= {
            "count": asdict(goal.count),
            "rows": [_row(row) for row in goal.rows],
            "cores": [[{"row": r, "class": c} for r, c in core] for core in goal.cores],
            "history": [
                dict(zip(("seconds", "lower", "upper"), at, strict=True)) for at in goal.history
            ],
        }
    optional = {
        "clean": goal.clean,
        "failing_row": goal.failing_row,
        "explanation": list(goal.explanation) or None,
        "reason": goal.reason or None,
        "trusted": goal.trusted or None,
        "feature_names": list(goal.feature_names) or None,
        "subproblems": int(goal.subproblems),
        "warnings": list(goal.warnings),
    }
    return record | {key: value for key, value in optional.items() if value is not None}


def _row(row: RowResult) -> dict[str, Any]:
    return {"row": row.row, "verdict": row.verdict.value, **_witness(row.witness)}


def _witness(values: Values | None) -> dict[str, Any]:
    """Floats print so that they read back exactly. What no float can hold is given twice."""
    if values is None:
        return {}
    nearest, exact = {}, {}
    for name, value in values.items():
        array = np.asarray(value)
        nearest[name] = (array.astype(np.float64) if array.dtype == object else array).tolist()
        if array.dtype == object and array.tolist() != nearest[name]:
            exact[name] = np.vectorize(lambda x: str(Fraction(x)), otypes=[object])(array).tolist()
    return {"witness": nearest} | ({"witness_exact": exact} if exact else {})
