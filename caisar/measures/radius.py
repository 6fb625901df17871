"""Each row's largest certified radius and smallest broken one, by bisection on all rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from caisar.measures.classifier import Classifier
from caisar.measures.setup import DEFAULT_STEPS, Setup, require_radii
from caisar.nir.arrays import Integers
from caisar.nir.errors import InputError
from caisar.nir.result import Verdict
from caisar.options import Options
from caisar.results import Overview, TabularReport
from caisar.scheduling.limits import Stopped
from caisar.scheduling.outcome import DECIDED
from caisar.scheduling.session import Session, Watcher, session
from caisar.scheduling.tally import Gate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_STEPS = 40
PLOT_POINTS = 400
PERCENTILES = (0, 10, 25, 50, 75, 90, 100)


@dataclass(frozen=True, slots=True)
class RowRadius:
    """The radius at which the row first goes wrong lies between the two."""

    row: int
    certified: float | None
    """None if not even 0 is proved."""
    broken: float | None
    """0 for a row that is wrong as it is; None if no radius that was tried broke it."""


@dataclass(frozen=True, eq=False, repr=False)
class RadiusReport(TabularReport):
    radii: tuple[RowRadius, ...] = ()
    up_to: float = 0.0

    def records(self) -> list[dict[str, Any]]:
        return [{"row": r.row, "certified": r.certified, "broken": r.broken} for r in self.radii]

    def overview(self) -> Overview | None:
        if not self.radii:
            return None
        certified, broken = (
            np.percentile(end, PERCENTILES, method="lower") for end in self._ends()
        )
        rows = [
            [str(percentile), "none" if low < 0 else f"{low:.6g}", self._spelt(high)]
            for percentile, low, high in zip(PERCENTILES, certified, broken, strict=True)
        ]
        wrong = sum(radius.broken == 0 for radius in self.radii)
        # Radius 0 is the last that a search tries.
        found = "the search was cut short" if self.stopped else f"{wrong} wrong unperturbed"
        note = f"{len(self.radii)} rows, {found}; tried up to {self.up_to:g}."
        return Overview(
            ("percentile", "certified", "broken"), rows, [note, *self.faults], self.plot
        )

    def plot(self) -> Figure:
        """The share of rows that are certified, and that are not broken, at each radius."""
        from caisar.reports.plots import accuracy_against_eps

        certified, broken = map(np.array, self._ends())
        radii = np.linspace(0, min(self.up_to, 1.05 * broken.max()), PLOT_POINTS)
        curve = [(x, 100 * np.mean(certified >= x), 100 * np.mean(broken > x)) for x in radii]
        return accuracy_against_eps({"": curve}, step=True)

    def _ends(self) -> tuple[list[float], list[float]]:
        """With a number below every radius, and one above, in place of None."""
        return (
            [-1.0 if r.certified is None else r.certified for r in self.radii],
            [2 * self.up_to if r.broken is None else r.broken for r in self.radii],
        )

    def _spelt(self, broken: float) -> str:
        return "none" if broken > self.up_to else f"{broken:.6g}"


class Search:
    """Two bisections for each row, over the whole numbers up to `top`.

    They probe the same radii until one is left undecided; then one goes on below it, for proofs,
    and the other above it, for witnesses.
    """

    def __init__(self, rows: int, top: int) -> None:
        self._top = top
        self.certified, self.broken = np.full(rows, -1), np.full(rows, top + 1)
        self._first_open, self._last_open = self.broken.copy(), self.certified.copy()
        """The ends of the undecided probes, or crossed where there are none."""

    def probes(self) -> tuple[Integers, Integers]:
        """The rows, in order, and the point to try for each."""
        split = (self.certified < self._first_open) & (self._last_open < self.broken)
        split &= self._first_open <= self._last_open
        self._first_open[~split], self._last_open[~split] = self._top + 1, -1
        low = np.column_stack([self.certified, np.where(split, self._last_open, self.broken)])
        high = np.column_stack([np.where(split, self._first_open, self.broken), self.broken])
        rows, gaps = np.nonzero(high - low > 1)
        return rows, (low + high)[rows, gaps] // 2

    def learn(self, rows: Integers, points: Integers, verdicts: Sequence[Verdict]) -> None:
        valid, invalid = (np.array([v is one for v in verdicts]) for one in DECIDED)
        np.maximum.at(self.certified, rows[valid], points[valid])
        np.minimum.at(self.broken, rows[invalid], points[invalid])
        undecided = ~(valid | invalid)
        np.minimum.at(self._first_open, rows[undecided], points[undecided])
        np.maximum.at(self._last_open, rows[undecided], points[undecided])


def radius(
    model: object,
    data: object,
    options: Options | None = None,
    *,
    up_to: float | None = None,
    steps: int = DEFAULT_STEPS,
    setup: Setup | None = None,
    watch: Watcher | None = None,
) -> RadiusReport:
    """How far each row can move and stay right, to within `up_to / 2**steps`.

    By default `up_to` is the width of the clipping range, or else of the data.
    """
    if not 1 <= steps <= MAX_STEPS:
        raise InputError("--steps", f"{steps} is not between 1 and {MAX_STEPS}")
    require_radii("--up-to", [] if up_to is None else [up_to])
    with session(replace(options or Options(), measure=True), watch) as run:
        try:
            classifier = run.load(lambda: Classifier.read(model, data, setup or Setup()))
            run.load(lambda: run.note_inputs([model, data]))
        except Stopped as stop:
            return run.report(RadiusReport, [run.unloaded("Radius", stop)])
        widest = classifier.span if up_to is None else up_to
        if widest == 0:
            raise InputError("--up-to", "there is no range to search", "give a radius above 0")
        unit = widest / 2**steps
        search = Search(len(classifier.rows), 2**steps)
        _bisect(run, classifier, search, unit)
        ends = zip(search.certified.tolist(), search.broken.tolist(), strict=True)
        radii = tuple(
            RowRadius(
                row, low * unit if low >= 0 else None, high * unit if high <= 2**steps else None
            )
            for row, (low, high) in enumerate(ends)
        )
        return run.report(RadiusReport, (), radii=radii, up_to=widest)


def _bisect(run: Session, classifier: Classifier, search: Search, unit: float) -> None:
    """Narrow the search until it closes or the run is stopped."""
    while not run.stopped:
        rows, points = search.probes()
        if not len(rows):
            break
        try:
            goal = run.load(partial(classifier.radii_goal, rows, points.astype(np.float64) * unit))
        except Stopped as stop:
            run.stopped = stop.why
            break
        [tally] = run.settle([goal])
        assert isinstance(tally.counter, Gate)
        verdicts = [part.verdict for part in tally.counter.parts]
        search.learn(rows, points, verdicts)
        if run.faults and not set(verdicts) & set(DECIDED):  # The prover is of no use here.
            break
