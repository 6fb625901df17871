"""Witnesses as `.npy` files, one for each variable."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from caisar.results import GoalResult


def save_witnesses(goals: Sequence[GoalResult], folder: Path) -> list[Path]:
    """`THEORY.GOAL.VARIABLE.npy`, with `.rowN` before the variable for a row's own witness."""
    folder.mkdir(exist_ok=True)
    paths = []
    for goal in goals:
        found = {f"row{row.row}": row.witness for row in goal.rows if row.witness}
        for row, values in (found or {"": goal.witness or {}}).items():
            for variable, value in values.items():
                paths.append(folder / file_name(goal.theory, goal.name, row, variable, "npy"))
                np.save(paths[-1], np.asarray(value, dtype=np.float64))
    return paths


def file_name(*parts: str) -> str:
    return re.sub(r"[^\w.'=-]", "_", ".".join(filter(None, parts)))
