"""The default strategy, and the steps that all strategies share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from caisar.backends.protocol import Settings
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.default.case import Case
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.problem import Execution
from caisar.backends.rabbit.search.attack import Attacker
from caisar.backends.rabbit.system import UnboundedError
from caisar.nir.formula import Formula

_LARGE = 5_000_000
"""With more weights than this, bounds take long enough that the attack goes first."""


@dataclass(frozen=True)
class Work:
    findings: Findings
    settings: Settings
    clock: Clock
    threads: int

    def attacker(self, stream: int = 0) -> Attacker | None:
        rng = np.random.default_rng([self.settings.seed, stream])
        return Attacker(self.findings.problem, rng) if self.settings.attack else None

    def case(
        self,
        formula: Formula,
        met: Callable[[], bool],
        stream: int,
        threads: int = 1,
        quadratic: bool = False,
    ) -> Case:
        attacker = self.attacker(stream)
        return Case(self.findings, formula, met, attacker, self.clock, threads, quadratic)

    @property
    def is_done(self) -> bool:
        lower, upper = self.findings.bracket
        settled = lower == upper or not self.settings.measure
        return self.clock.expired() or (self.findings.verdict is not None and settled)


def strongest(work: Work) -> None:
    from caisar.backends.rabbit.default.counting import count

    if bound_all(work):
        if work.findings.problem.query.failures:
            count(work)
        decide(work)


def bound_all(work: Work) -> bool:
    """Linear bounds on every execution. False if that settles the query, or time runs out."""
    findings, problem = work.findings, work.findings.problem
    failures = problem.query.failures
    if problem.is_empty:
        findings.refuted = True
        findings.set_spared(set(range(len(failures))), 0)
        return False
    clock, runs = work.clock, problem.executions

    def bound(run: Execution) -> None:
        if not clock.expired():
            problem.bound(run, clock, 1 if len(runs) > 2 else work.threads)

    if not failures and work.settings.attack and len(runs) <= 2:
        if sum(len(problem.lower(run).weights) for run in runs) > _LARGE:
            _case(work).probe()
        if work.is_done:
            return False
    try:
        in_parallel(bound, runs, work.threads)
    except UnboundedError as error:
        if failures:
            raise
        for run in runs:
            if not run.bounded:
                problem.lower(run)
        decide(work)  # Smaller boxes may have bounds.
        findings.reason = str(error)
        return False
    assumption, violation, *rows = problem.truth(
        [problem.query.assumption, problem.query.violation, *failures]
    )
    findings.refuted = assumption is False or violation is False
    safe = {row for row, state in enumerate(rows) if state is False or assumption is False}
    findings.set_spared(safe, 0)
    return not work.is_done


def decide(work: Work) -> None:
    findings = work.findings
    if findings.verdict is None and not work.clock.expired():
        case = _case(work)
        case.advance()
        findings.refuted = case.refuted
        findings.reason = "a tie or a near tie that neither floats nor rationals could decide"


def _case(work: Work) -> Case:
    findings, violation = work.findings, work.findings.problem.query.violation
    quadratic = work.settings.altern not in ALTERNS
    return work.case(violation, lambda: findings.violated, 0, work.threads, quadratic)
