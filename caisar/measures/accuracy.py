"""Certified accuracy, over sweeps of radii and group sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from caisar.measures.accuracy_report import AccuracyReport, Measurement
from caisar.measures.classifier import Classifier
from caisar.measures.setup import Groups, Setup, require_radii
from caisar.nir.arrays import Integers
from caisar.nir.errors import InputError
from caisar.options import Options
from caisar.results import GoalResult
from caisar.scheduling.limits import Stopped
from caisar.scheduling.session import Watcher, session
from caisar.spec_lang.goal import Goal

LARGEST_SINGLE_GROUP = 100
DEFAULT_GROUP = 50
MAX_GOALS = 10_000


def accuracy(
    model: object,
    data: object,
    eps: float | Sequence[float],
    options: Options | None = None,
    *,
    universal: bool = False,
    at_least: int | None = None,
    setup: Setup | None = None,
    groups: Groups | None = None,
    watch: Watcher | None = None,
) -> AccuracyReport:
    """How many rows stay right when each feature may move by `eps`. Ties count as wrong.

    With `universal`, the rows of a group share one perturbation. With `at_least`, each group is a
    goal that so many of its rows must meet.
    """
    radii = list(dict.fromkeys(np.ravel(np.asarray(eps, dtype=np.float64)).tolist()))
    require_radii("--eps", radii)
    if not radii:
        raise InputError("--eps", "no radius is given")
    options, groups = options or Options(), groups or Groups()
    measuring = replace(options, measure=options.measure or at_least is None)
    with session(measuring, watch) as run:

        def load() -> tuple[Classifier, Integers, list[tuple[float, list[Integers]]], list[Goal]]:
            classifier = Classifier.read(model, data, setup or Setup())
            run.note_inputs([model, data])
            rows = classifier.correct_rows() if groups.correct_only else classifier.rows
            splits = _splits(rows, groups, grouped=universal and at_least is None)
            cells = [(radius, split) for split in splits for radius in radii]
            return classifier, rows, cells, _goals(classifier, cells, universal, at_least)

        try:
            classifier, rows, cells, goals = run.load(load)
        except Stopped as stop:
            return run.report(AccuracyReport, [run.unloaded("Accuracy", stop)], gated=True)
        results = iter(run.prove(goals))
        table = tuple(
            Measurement(radius, tuple(map(_in_dataset, islice(results, len(split)), split)))
            for radius, split in cells
        )
        return run.report(
            AccuracyReport,
            (goal for measurement in table for goal in measurement.groups),
            table=table,
            universal=universal,
            gated=at_least is not None,
            correct_only=(len(rows), len(classifier.rows)) if groups.correct_only else None,
        )


def _splits(rows: Integers, groups: Groups, grouped: bool) -> list[list[Integers]]:
    """For each group size, the rows of each group."""
    if not len(rows):
        raise InputError("--correct-only", "the model gets no row right")
    sizes = list(dict.fromkeys(groups.sizes)) or ([DEFAULT_GROUP] if groups.count else [])
    if not sizes:
        large = grouped and len(rows) > LARGEST_SINGLE_GROUP
        return [np.array_split(rows, math.ceil(len(rows) / DEFAULT_GROUP) if large else 1)]
    for size in sizes:
        if (needed := size * (groups.count or 1)) > len(rows):
            raise InputError(
                "--group-size",
                f"the groups need {needed} rows, but there are only {len(rows)}",
                "ask for fewer or smaller groups",
            )
    counts = [groups.count or len(rows) // size for size in sizes]
    return [np.split(rows[: size * n], n) for size, n in zip(sizes, counts, strict=True)]


def _goals(
    classifier: Classifier,
    cells: list[tuple[float, list[Integers]]],
    universal: bool,
    at_least: int | None,
) -> list[Goal]:
    if (wanted := sum(len(split) for _, split in cells)) > MAX_GOALS:
        raise InputError(
            "--eps", f"{wanted} groups are above the limit of {MAX_GOALS}", "use --groups"
        )
    goals = []
    for radius, split in cells:
        for index, rows in enumerate(split):
            if at_least is not None and not 0 < at_least <= len(rows):
                raise InputError("--at-least", f"{at_least} is not between 1 and {len(rows)} rows")
            goal = classifier.counting_goal(rows, radius, at_least or len(rows), universal)
            name = f"eps={radius:.10g},k={len(rows)},group={index}"
            goals.append(replace(goal, name=name) if wanted > 1 else goal)
    return goals


def _in_dataset(goal: GoalResult, rows: Integers) -> GoalResult:
    """The goal's result with its rows numbered as in the whole dataset, and not in its group."""
    if rows[-1] == len(rows) - 1:
        return goal
    number = rows.tolist()
    return replace(
        goal,
        rows=tuple(replace(row, row=number[row.row]) for row in goal.rows),
        cores=tuple(tuple((number[row], rival) for row, rival in core) for core in goal.cores),
        failing_row=None if goal.failing_row is None else number[goal.failing_row],
        examples=tuple(replace(e, row=number[e.row]) for e in goal.examples if e.row is not None),
        explanation=(),
    )
