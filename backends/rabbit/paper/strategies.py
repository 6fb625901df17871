"""The columns of the paper's first table, each a few steps over shared parts."""

from collections.abc import Callable
from functools import partial

import numpy as np

from caisar.backends.rabbit.default.strategy import Work, bound_all, decide
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.paper.milp import settle
from caisar.backends.rabbit.paper.single import (
    FIRST_SECONDS,
    attack,
    branch_alone,
    optimise,
    read_off,
)
from caisar.backends.rabbit.paper.subsets import Subsets
from caisar.backends.rabbit.paper.targets import Targets
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.tree import IN_TREE

_ROWS, _ITERATIONS = 24, 20
"""The paper's k_t, and its steps of Adam for each subproblem."""


def run_altern(name: str, work: Work) -> None:
    """Every strategy starts with CROWN and an attack."""
    if bound_all(work):
        ledger = Ledger(work)
        ledger.update()
        attack(ledger)
        for step in STEPS[name]:
            if not work.is_done:
                step(ledger)
        findings = work.findings
        findings.reason = findings.reason or f"`{name}` can prove no more: try the default strategy"


def _alone(ledger: Ledger) -> None:
    branch_alone(ledger, ledger.open_rows, ledger.work.clock)


def _milp(ledger: Ledger) -> None:
    settle(ledger, ledger.work.clock)


def _racoon(ledger: Ledger) -> None:
    Subsets(ledger).refine_best(ledger.share(0.5))


def _algorithm_1(ledger: Ledger, branching: bool = True, bounding: bool = True) -> None:
    subsets, work = Subsets(ledger), ledger.work
    subsets.refine_best(ledger.share(0.15))
    settle(ledger, ledger.share(0.05))
    # A row alone is both the smallest set to bound and the target whose slope is 0.
    rows = [row for row in ledger.open_rows if not ledger.is_broken(row)][: _most_rows(work)]
    branch_alone(ledger, rows, ledger.share(0.4))
    if branching:
        _branch_strongly(ledger, 0.3 if bounding else 1.0)
    if bounding:
        _bound_strongly(ledger, subsets)
    if work.findings.threshold is None:
        decide(work)
    branch_alone(ledger, ledger.open_rows, work.clock)


def _branch_strongly(ledger: Ledger, share: float) -> None:
    targets, clock = Targets(ledger, _pace(ledger.work)), ledger.share(share)
    rising = True
    while rising and not ledger.is_over(clock):
        rows = ledger.open_rows[: _most_rows(ledger.work)]
        rising = targets.raise_biases(rows, clock.within(0.6 * clock.left()))
        settle(ledger, clock.within((0.4 if rising else 1.0) * clock.left()))


def _bound_strongly(ledger: Ledger, subsets: Subsets) -> None:
    work, seconds = ledger.work, 2 * FIRST_SECONDS
    pace, rng = _pace(work), np.random.default_rng(work.settings.seed)
    while ledger.counter.pools and not work.is_done:
        # A cut over a row that the worst case spares anyway would not move the count.
        failing = ledger.counter.worst_case(0, ledger.bounds, rng)
        rows = [row for row in ledger.open_rows[: _most_rows(work)] if row in failing]
        count, grew = ledger.findings.bracket[0], subsets.extend(rows, ledger.share(0.1))
        if not (waiting := subsets.waiting(rows)) and not grew:
            return
        bound = partial(subsets.bound_strongly, pace=pace, seconds=seconds)
        ledger.each(bound, waiting, ledger.share(0.2))
        settle(ledger, ledger.share(0.05))
        seconds *= 1.5 if ledger.findings.bracket[0] == count else 1.0


def _most_rows(work: Work) -> int:
    return work.settings.paper_rows or _ROWS


def _pace(work: Work) -> Pace:
    return IN_TREE._replace(steps=work.settings.paper_iterations or _ITERATIONS)


STEPS: dict[str, tuple[Callable[[Ledger], None], ...]] = {
    "crown": (),
    "alpha-crown": (optimise,),
    "alpha-beta-crown": (optimise, _alone),
    "io": (read_off, _milp),
    "racoon": (optimise, _racoon, _milp),
    "strong-bounding": (optimise, partial(_algorithm_1, branching=False)),
    "strong-branching": (optimise, partial(_algorithm_1, bounding=False)),
    "paper": (optimise, _algorithm_1),
}
