"""The table of certified accuracies, and what it lets one say about unseen inputs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from caisar.results import Bracket, GoalResult, Overview, TabularReport

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONFIDENCE = 0.95
TITLES = (
    "eps",
    "k",
    "groups",
    "rows",
    "clean %",
    "certified %",
    "attacked %",
    "bound %",
    "seconds",
)


@dataclass(frozen=True)
class Measurement:
    """One line of the table: the means over the groups of one size, at one radius."""

    eps: float
    groups: tuple[GoalResult, ...]

    @property
    def group_size(self) -> int:
        return max(len(goal.rows) for goal in self.groups)

    @property
    def count(self) -> Bracket:
        """The sum over the groups, each under its own worst perturbation."""
        counts = [goal.count for goal in self.groups if goal.count is not None]
        lower, upper = sum(count.lower for count in counts), sum(count.upper for count in counts)
        return Bracket(lower, upper, sum(count.total for count in counts))

    @property
    def certified(self) -> float:
        return self.count.lower / self.count.total

    @property
    def attacked(self) -> float:
        return self.count.upper / self.count.total

    @property
    def clean(self) -> float | None:
        known = [goal.clean for goal in self.groups if goal.clean is not None]
        return sum(known) / self.count.total if len(known) == len(self.groups) else None

    @property
    def bound(self) -> float:
        """Below the worst-case accuracy on the rows' distribution, with 95% confidence."""
        return clopper_pearson(self.count.lower, self.count.total)

    def record(self) -> dict[str, Any]:
        return {
            "eps": self.eps,
            "group_size": self.group_size,
            "groups": len(self.groups),
            **asdict(self.count),
            "clean": self.clean,
            "certified": self.certified,
            "attacked": self.attacked,
            "bound": self.bound,
            "seconds": round(sum(goal.seconds for goal in self.groups), 3),
        }


def clopper_pearson(successes: int, trials: int, confidence: float = CONFIDENCE) -> float:
    """The one-sided lower confidence bound on a binomial proportion.

    It is sound on a certified count. The distribution's worst perturbation does not depend on the
    sample, so among independent rows the number that it leaves right is binomial. That number is
    at least the certified count of each group, and the bound grows with `successes`.
    """
    from scipy.special import betaincinv

    return (
        float(betaincinv(successes, trials - successes + 1, 1 - confidence)) if successes else 0.0
    )


@dataclass(frozen=True, eq=False, repr=False)
class AccuracyReport(TabularReport):
    table: tuple[Measurement, ...] = ()
    universal: bool = False
    gated: bool = False
    correct_only: tuple[int, int] | None = None
    """With that filter: the rows that it kept, and all the rows."""

    @property
    def exit_status(self) -> int:
        return self.verdict_status if self.gated else super().exit_status

    def records(self) -> list[dict[str, Any]]:
        return [measurement.record() for measurement in self.table]

    def overview(self) -> Overview | None:
        if not self.table:
            return None
        chart = self.plot if len({measurement.eps for measurement in self.table}) > 1 else None
        return Overview(TITLES, list(map(_cells, self.records())), self._notes(), chart, self.gated)

    def plot(self) -> Figure:
        """Certified and attacked accuracy against eps."""
        from caisar.reports.plots import accuracy_against_eps

        curves = defaultdict(list)
        for line in self.table:
            name = f"k = {line.group_size}" if self.universal else ""
            curves[name].append((line.eps, 100 * line.certified, 100 * line.attacked))
        return accuracy_against_eps(curves)

    def _notes(self) -> list[str]:
        notes = [
            f"bound: on unseen inputs, with {CONFIDENCE:.0%} confidence, if the rows are i.i.d."
        ]
        if self.correct_only:
            kept, total = self.correct_only
            notes.append(
                f"All figures are conditional on being right unperturbed, as {kept} of {total} "
                f"rows are ({kept / total:.1%})."
            )
        return notes + ([] if self.gated else list(self.faults))


def _cells(record: dict[str, Any]) -> list[str]:
    shares = (record[name] for name in ("clean", "certified", "attacked", "bound"))
    return [
        f"{record['eps']:.6g}",
        *(str(record[name]) for name in ("group_size", "groups", "total")),
        *("?" if share is None else f"{100 * share:.1f}" for share in shares),
        f"{record['seconds']:.1f}",
    ]
