"""What a run gives back: plain records, with witnesses as arrays."""

from __future__ import annotations

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from caisar.nir.arrays import Exact, Floats
from caisar.nir.result import Verdict
from caisar.scheduling.limits import Stop
from caisar.scheduling.outcome import Core
from caisar.theories import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Values: TypeAlias = Mapping[str, Exact]
"""A goal's own quantified variables: float64, or `Fraction`s where no float will do."""


@dataclass(frozen=True)
class Bracket:
    """The worst case of a count lies in `[lower, upper]`."""

    lower: int
    """Proved."""
    upper: int
    """Reached by confirmed witnesses."""
    total: int


@dataclass(frozen=True, slots=True, eq=False)
class RowResult:
    """A dataset row's own verdict, as if it stood alone."""

    row: int
    verdict: Verdict
    witness: Values | None = None


@dataclass(frozen=True, eq=False)
class Example:
    """What a model is given without and with the witness, in its input shape."""

    row: int | None
    before: Floats | None
    after: Floats


@dataclass(frozen=True, eq=False, repr=False)
class GoalResult:
    theory: str
    name: str
    verdict: Verdict
    seconds: float = 0.0
    count: Bracket | None = None
    witness: Values | None = None
    rows: tuple[RowResult, ...] = ()
    cores: tuple[Core, ...] = ()
    clean: int | None = None
    """The rows that count when nothing is perturbed."""
    history: tuple[tuple[float, int, int], ...] = ()
    """Seconds since the start of the run, lower and upper, each time the bracket moved."""
    failing_row: int | None = None
    """The row that `witness` is for, in a goal whose rows are independent."""
    explanation: tuple[str, ...] = ()
    reason: str = ""
    trusted: str = ""
    """The outside provers on which the proofs rest."""
    subproblems: int = 0
    warnings: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()

    def __repr__(self) -> str:
        from caisar.reports.text import goal_text

        return goal_text(self)

    def _repr_html_(self) -> str:
        from caisar.reports.page import goal_section

        return goal_section(self)


@dataclass(frozen=True)
class Overview:
    """A table that sums up many goals, with the words and the chart that go with it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    chart: Callable[[], Figure] | None
    gated: bool = False
    """Whether the goals' own verdicts matter to the reader."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The goals of one run, in file order. `report["Name"]` finds one."""

    goals: tuple[GoalResult, ...]
    prover: str
    prover_version: str
    seed: int
    seconds: float
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    stopped: str = ""
    """Why the run ended early, if it did."""
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """Why the prover refused some queries, broke on them, or had to stop."""

    def __getitem__(self, name: str) -> GoalResult:
        """The goal `Name`, or `Theory.Name`."""
        found = [goal for goal in self.goals if name in (goal.name, f"{goal.theory}.{goal.name}")]
        if len(found) != 1:
            raise KeyError(f"{len(found)} goals are named {name!r}")
        return found[0]

    def __bool__(self) -> bool:
        """Whether all was proved, so that `assert verify(...)` cannot pass by accident."""
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        return self.verdict_status

    @property
    def verdict_status(self) -> int:
        verdicts = {goal.verdict for goal in self.goals}
        return 0 if verdicts == {Verdict.VALID} else 1 if Verdict.INVALID in verdicts else 3

    def to_json(self) -> dict[str, Any]:
        from caisar.reports.records import report_record

        return report_record(self)

    def write_html(self, path: Location) -> None:
        from caisar.reports.page import page

        Path(path).write_text(page(self), encoding="utf-8", errors="replace")

    def write_junit(self, path: Location) -> None:
        from caisar.reports.junit import junit_xml

        Path(path).write_bytes(junit_xml(self.goals))

    def save_witnesses(self, folder: Location) -> list[Path]:
        from caisar.reports.witnesses import save_witnesses

        return save_witnesses(self.goals, Path(folder))

    def overview(self) -> Overview | None:
        """The table and the chart that head the page, for reports that have more than goals."""
        return None

    def __repr__(self) -> str:
        from caisar.reports.text import report_text

        return report_text(self)

    def _repr_html_(self) -> str:
        from caisar.reports.page import report_section

        return report_section(self)


class TabularReport(Report):
    """The report of a measurement."""

    def records(self) -> list[dict[str, Any]]:
        """The table's lines, ready for `pandas.DataFrame`."""
        raise NotImplementedError

    def plot(self) -> Figure:
        raise NotImplementedError

    @property
    def exit_status(self) -> int:
        """0 once it has measured, which it has at a deadline too."""
        cut_short = self.stopped not in ("", Stop.DEADLINE.value)
        return 3 if self.faults or cut_short or not self.records() else 0

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"table": self.records()}

    def write_csv(self, path: Location) -> None:
        records = self.records()
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]) if records else [])
            writer.writeheader()
            writer.writerows(records)


@dataclass(frozen=True)
class Progress:
    """A glimpse of a run under way."""

    seconds: float
    seconds_left: float
    """At the most."""
    queries: int
    """0 while the run is still loading."""
    queries_done: int
    goal: str
    """The goal whose bracket moved last."""
    count: Bracket | None
