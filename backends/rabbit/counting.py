"""Counting goals: single rows first, then cores."""

import numpy as np

from caisar.backends.rabbit.case import Case
from caisar.backends.rabbit.clock import in_parallel
from caisar.backends.rabbit.counter import Counter
from caisar.backends.rabbit.logic import Term
from caisar.backends.rabbit.strategy import Work
from caisar.nir.formula import all_of


def count(work: Work) -> None:
    findings, problem = work.findings, work.findings.problem
    failures, counter = problem.query.failures, Counter(findings, work.clock)
    cases = [
        Case(findings, failures[r], lambda r=r: r in findings.broken, work.attacker(r), work.clock)
        for r in counter.open_rows
    ]

    def advance(case: Case) -> None:
        if not case.ended and not work.is_done:
            case.advance(seconds)
            counter.update()

    for seconds in (0.05, 0.2, 0.8):
        in_parallel(advance, cases, work.threads)
    counter.form_pools()
    rng = np.random.default_rng(0)
    while not work.is_done and counter.pools:
        term = Term().union(*counter.worst_case(0, {}, rng).values())
        formula = all_of(problem.atoms[n] for n in term)
        upper = findings.bracket[1]
        case = Case(
            findings, formula, lambda: findings.bracket[1] < upper, work.attacker(), work.clock
        )
        case.advance()
        if not case.refuted and not case.met():
            return
