"""One run: a prover, the limits, and the goals that are put to it."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from caisar import provers
from caisar.backends.protocol import Prover, Settings
from caisar.nir.errors import InputError
from caisar.nir.query import Query
from caisar.nir.result import Verdict
from caisar.options import Options
from caisar.reports.queries import export, outline
from caisar.results import Bracket, GoalResult, Progress, Report
from caisar.scheduling.clean import clean_rows
from caisar.scheduling.crew import Crew, LocalCrew
from caisar.scheduling.journal import Journal
from caisar.scheduling.limits import Limits, Stop, Stopped, deferred_interrupt
from caisar.scheduling.outcome import Outcome, blank
from caisar.scheduling.scheduler import Scheduler, verdict_after
from caisar.scheduling.summary import summarise
from caisar.scheduling.tally import Leaf, Tally
from caisar.scheduling.tasks import Workload, describe
from caisar.spec_lang.goal import Goal, Obligation

T = TypeVar("T")
R = TypeVar("R", bound=Report)
Watcher: TypeAlias = Callable[[Progress], None]
MAX_FAULTS = 10
CLEAN_SECONDS = 1.0
"""What clean accuracy may take after the run was stopped, before it is left out."""
log = logging.getLogger("caisar")
goal_log = log.getChild("InterpretGoal")


class Session:
    def __init__(self, options: Options, limits: Limits, watch: Watcher | None) -> None:
        self.options, self.limits, self._watch = options, limits, watch
        self.choice = provers.Choice(options.prover, "", "unknown", Settings())
        """Only a name until the first `load`."""
        self.stopped: Stop | None = None
        self._warnings: dict[str, None] = {}
        self._inputs: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        """What users are told, for each reason that the prover gave for refusing or failing."""
        self._journal: Journal | None = None

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings[message] = None
            log.warning("%s", message)

    def load(self, job: Callable[[], T]) -> T:
        """Read, compile or start something, within the limits. Raises `Stopped` at one."""

        def tick() -> None:
            if self._watch:
                self._watch(Progress(self.limits.elapsed, self.limits.left, 0, 0, "", None))

        if not self.choice.target:  # Asking a program for its version can take any time too.
            self.choice, self._journal = self.limits.within(self._open, tick)
        return self.limits.within(job, tick)

    def note_inputs(self, inputs: Iterable[object]) -> None:
        """Hash those that are files."""
        for path in (Path(given) for given in inputs if isinstance(given, str | os.PathLike)):
            if str(path) not in self._inputs and path.is_file():
                with path.open("rb") as file:
                    self._inputs[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()

    def prove(self, goals: Sequence[Goal]) -> list[GoalResult]:
        tallies = self.settle(goals)
        return list(map(summarise, tallies, self._clean(tallies)))

    def settle(self, goals: Sequence[Goal]) -> list[Tally]:
        """Decide what can be decided within the limits."""
        tallies = [Tally(goal) for goal in goals]
        leaves = [leaf for tally in tallies for leaf in tally.root.leaves()]
        for goal in goals:
            for warning in goal.warnings:
                self.warn(warning)
        if goal_log.isEnabledFor(logging.DEBUG):
            for tally in tallies:
                goal_log.debug("%s", outline(tally))
        try:
            if folder := self.options.export:
                self.load(lambda: export(tallies, Path(folder)))
            if positions := self._triage(leaves):
                self._schedule(tallies, leaves, positions)
        except Stopped as stop:
            self.stopped = stop.why
            for leaf in leaves:
                leaf.learn(blank(leaf.obligation, *verdict_after(stop.why)))
        except ProverBroke as error:
            for leaf in leaves:
                leaf.learn(blank(leaf.obligation, Verdict.FAILURE, str(error)))
        for tally in tallies:
            tally.mark(self.limits.elapsed)
        broken = filter(None, (leaf.outcome.fault for leaf in leaves))
        self.faults |= {reason: f"{self.choice.name} failed: {reason}" for reason in broken}
        return tallies

    def unloaded(self, name: str, stop: Stopped) -> GoalResult:
        """What stands for the goals, when the run ended before they were known."""
        self.stopped = stop.why
        return GoalResult("", name, verdict_after(stop.why)[0], reason=str(stop))

    def report(self, kind: type[R], goals: Iterable[GoalResult], **more: Any) -> R:
        return kind(
            tuple(goals),
            self.choice.name,
            self.choice.version,
            self.options.seed,
            self.limits.elapsed,
            dict(self._inputs),
            self.stopped.value if self.stopped else "",
            tuple(self._warnings),
            tuple(self.faults.values())[:MAX_FAULTS],
            **more,
        )

    def _open(self) -> tuple[provers.Choice, Journal | None]:
        choice, path = provers.choose(self.options), self.options.resume
        return choice, Journal(path, choice, self.warn) if path else None

    @cached_property
    def _prover(self) -> Prover:
        return self.choice.make()

    def _triage(self, leaves: Sequence[Leaf]) -> list[int]:
        """Settle what is on record or refused, and give the positions of the rest."""
        # Only this thread may touch the tallies: a job that `load` leaves behind runs on.
        refusals: dict[object, str | None] = {}
        recalled = self.load(lambda: [self._recall(leaf.obligation) for leaf in leaves])
        unsettled = []
        for position, (leaf, outcome) in enumerate(zip(leaves, recalled, strict=True)):
            if outcome is not None:
                leaf.learn(outcome)
            if outcome is None or (self.options.measure and outcome.lower < outcome.upper):
                unsettled.append(position)

        def refusal(query: Query) -> str | None:
            shape = id(query.box), id(query.violation), id(query.assumption), id(query.failures)
            if shape not in refusals:
                refusals[shape] = self._refusal(query)
            return refusals[shape]

        answers = self.load(lambda: [refusal(leaves[i].obligation.query) for i in unsettled])
        for position, answer in zip(unsettled, answers, strict=True):
            if answer:
                leaves[position].learn(blank(leaves[position].obligation, Verdict.UNKNOWN, answer))
        return [position for position, answer in zip(unsettled, answers, strict=True) if not answer]

    def _recall(self, obligation: Obligation) -> Outcome | None:
        return self._journal.recall(obligation) if self._journal else None

    def _refusal(self, query: Query) -> str | None:
        try:
            refusal = self._prover.refusal(query)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            logging.getLogger("caisar.StackTrace").debug("the prover broke", exc_info=True)
            raise ProverBroke(describe(error)) from error
        if refusal is None:
            return None
        if refusal not in self.faults:
            able = " or ".join(provers.able_to_try(query))
            advice = f"try --prover {able}" if able else "no installed prover can"
            self.faults[refusal] = f"{self.choice.name} cannot handle this: {refusal}; {advice}"
        return self.faults[refusal]

    def _schedule(self, tallies: list[Tally], leaves: list[Leaf], positions: list[int]) -> None:
        def finish(leaf: Leaf) -> None:
            if self._journal:
                self._journal.record(leaf.obligation, leaf.outcome)

        def tick() -> None:
            for tally in tallies:
                tally.mark(self.limits.elapsed)
            if self._watch:
                self._watch(self._progress(tallies, len(leaves), scheduler))

        log.info("%s works on %d of %d queries", self.choice.name, len(positions), len(leaves))
        workload = Workload(self.choice, [leaf.obligation for leaf in leaves])
        with closing(self._crew(workload, len(positions))) as crew:
            scheduler = Scheduler(leaves, positions, crew, self.options, self.limits, finish)
            self.stopped = scheduler.run(tick)
        self.faults |= {
            why: f"{self.choice.name} had to stop: {why}" for why in scheduler.obstacles
        }

    def _crew(self, workload: Workload, queries: int) -> Crew:
        if (address := self.options.cluster) is None:
            return LocalCrew(self._prover, workload, self.options, queries)
        try:
            from caisar.scheduling.cluster import ClusterCrew
        except ModuleNotFoundError:
            raise InputError(
                "--cluster", "dask is not installed", "install the `cluster` extra of caisar"
            ) from None
        return self.load(lambda: ClusterCrew(address, workload))

    def _progress(self, tallies: list[Tally], queries: int, scheduler: Scheduler) -> Progress:
        latest = max(tallies, key=lambda tally: tally.history[-1][0] if tally.history else 0)
        bracket = latest.bracket()
        return Progress(
            self.limits.elapsed,
            scheduler.seconds_left(),
            queries,
            queries - len(scheduler.open),
            latest.goal.name,
            Bracket(*bracket) if bracket else None,
        )

    def _clean(self, tallies: list[Tally]) -> list[int | None]:
        counts: list[int | None] = [None] * len(tallies)

        def count() -> None:
            for index, tally in enumerate(tallies):
                rows = clean_rows(tally)
                counts[index] = None if rows is None else sum(rows)

        if self.stopped is not Stop.MEMORY and any(tally.counter for tally in tallies):
            with suppress(Stopped):
                self.limits.within(count, at_least=CLEAN_SECONDS)
        return counts


class ProverBroke(Exception):
    """The prover could not even be asked."""


@contextmanager
def session(options: Options, watch: Watcher | None) -> Iterator[Session]:
    with deferred_interrupt() as interrupted:
        yield Session(options, Limits(options, interrupted), watch)
