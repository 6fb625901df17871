"""Rows one by one, as a verifier that knows nothing of their shared input treats them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.case import Case
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.paper.joint import Joint
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.problem import Execution
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.search.attack import CLOSE
from caisar.backends.rabbit.splitting.tree import AT_ROOT

ATTACK_STEPS = 30
FIRST_SECONDS = 0.05
"""A search gets so long at first, and twice as long in each round."""
_ROWS_AN_ATTACK = 64


def attack(ledger: Ledger) -> None:
    """Look for a witness of each row, and for one that most rows share."""
    work, problem, clock = ledger.work, ledger.problem, ledger.share(0.25)

    def on_row(row: int) -> None:
        if (attacker := work.attacker(row)) is None or ledger.is_broken(row):
            return
        terms = [term | set(problem.constraints()) for term in ledger.ways(ledger.rows[row])]
        if not all(terms):
            ledger.findings.offer(np.zeros(len(problem.middle)))
        elif terms:
            best = min(attacker.on_terms(terms, ATTACK_STEPS, clock), key=lambda reach: reach.loss)
            if best.loss < CLOSE:
                ledger.findings.offer_for_row(row, best.t)

    ledger.each(on_row, ledger.open_rows, clock)
    broken = [ledger.rows[row] for row in sorted(ledger.findings.broken)[:_ROWS_AN_ATTACK]]
    groups = [atoms for row in broken if (atoms := problem.open_atoms(row))]
    if len(groups) > 1 and (attacker := work.attacker()) and not work.is_done:
        ledger.findings.offer(attacker.on_most(groups, 2 * ATTACK_STEPS, ledger.share(0.1)).t)


def read_off(ledger: Ledger) -> None:
    """CROWN's own plane for each atom: an ascent that stops where it starts."""
    _each_atom(ledger, AT_ROOT._replace(steps=1))


def optimise(ledger: Ledger) -> None:
    """alpha-CROWN: optimised slopes for the neurons' bounds, then for each atom by itself."""
    _each_atom(ledger, AT_ROOT, refine=True)


def _each_atom(ledger: Ledger, pace: Pace, refine: bool = False) -> None:
    problem, clock, query = ledger.problem, ledger.work.clock, ledger.problem.query
    wanted = set(problem.open_atoms(query.assumption, query.violation, *query.failures))

    def bound(run: Execution) -> None:
        if refine:
            problem.refine(run, clock)
        atoms = [atom for atom in run.atoms if atom in wanted]
        for first in range(0, len(atoms), LANES):
            if not clock.expired():
                _bound_alone(ledger, atoms[first : first + LANES], pace)

    ledger.each(bound, problem.runs_of(sorted(wanted)), clock)


def _bound_alone(ledger: Ledger, atoms: list[int], pace: Pace) -> None:
    system, numbers = ledger.problem.system([Term(atoms)])
    joint = Joint(system, [[k] for k in range(len(numbers))], pace)
    ledger.bounds.update(zip(numbers, joint.bounds.tolist(), strict=True))
    ledger.add_planes(joint.planes(np.flatnonzero(joint.bounds <= 0).tolist(), numbers))
    for lane in np.flatnonzero(joint.bounds > 0):
        ledger.add_core(numbers[k] for k in joint.used(int(lane)))


def branch_alone(ledger: Ledger, rows: Sequence[int], clock: Clock) -> None:
    """alpha-beta-CROWN: branch and bound on each row, in turns that grow longer."""
    work, seconds = ledger.work, FIRST_SECONDS
    threads = max(1, work.threads // max(len(rows), 1))
    cases = [work.case(ledger.rows[r], partial(ledger.is_broken, r), r, threads) for r in rows]

    def advance(case: Case) -> None:
        case.advance(min(seconds, clock.left()))

    while not ledger.is_over(clock) and (cases := [c for c in cases if not (c.ended or c.met())]):
        ledger.each(advance, cases, clock)
        seconds *= 2
