"""A first, short look at each open atom by itself: attack it, bound it, and note how it stands."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from caisar.backends.rabbit.bounding import budget
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.guide import planes
from caisar.backends.rabbit.default.strategy import Work
from caisar.backends.rabbit.search.attack import CLOSE
from caisar.backends.rabbit.splitting.quadratic import attempt
from caisar.backends.rabbit.splitting.regions import FEW, refuted_by_boxes
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.nir.arrays import Floats
from caisar.nir.formula import truth

_ATTACK_STEPS = 25
_SECONDS = 0.05


@dataclass(frozen=True)
class Standing:
    """An atom's least margin, in half widths, by three measures; and its slopes."""

    linear: float
    quadratic: float
    attacked: float
    plane: Floats


def probe(work: Work, row: int) -> dict[int, float]:
    """The least margin that a short attack finds for each open atom of a row; 0 without attacks."""
    attacker, problem = work.attacker(row), work.findings.problem
    numbers = problem.open_atoms(problem.query.failures[row])
    if attacker is None:
        return dict.fromkeys(numbers, 0.0)
    reaches = attacker.on_terms([Term([n]) for n in numbers], _ATTACK_STEPS, work.clock)
    for reach in sorted(reaches, key=lambda reach: reach.loss):
        true = {problem.atoms[n] for n, margin in reach.margins.items() if margin < CLOSE}
        [fails] = truth([problem.query.failures[row]], true.__contains__)
        if fails and row not in work.findings.broken:
            work.findings.offer_for_row(row, reach.t)
    return {number: reach.loss for number, reach in zip(numbers, reaches, strict=True)}


def survey(work: Work, row: int, probed: Mapping[int, float]) -> dict[int, Standing]:
    """Refute what is easy of a row's failure, and give the standing of the atoms that remain."""
    findings, problem, clock = work.findings, work.findings.problem, work.clock
    numbers = problem.open_atoms(problem.query.failures[row])
    for run in problem.runs_of(numbers):
        problem.refine(run, clock)
    if not numbers:
        return {}
    system, numbers = problem.system([numbers])
    tree = Tree(share(system), [[k] for k in range(len(numbers))], problem.device)
    tree.bound_roots(clock)
    linear, attacked = tree.bounds, np.array([probed[number] for number in numbers])
    proved, spell = tree.refuted, clock.within(_SECONDS)
    if few := problem.free_inputs <= FEW:
        doubtful = np.flatnonzero(~proved & ~(attacked < 0))
        terms = [Term([numbers[k]]) for k in doubtful]
        proved[doubtful] = refuted_by_boxes(findings, terms, spell, np.inf)
    else:
        for k in np.flatnonzero(~proved & (attacked < 0)).tolist():
            tree.abandon(k)
        tree.branch(spell)
        proved = tree.refuted
    findings.subproblems += tree.take_visits()
    standings, slopes, rng = {}, planes(system), np.random.default_rng([work.settings.seed, row])
    for k, (number, refuted) in enumerate(zip(numbers, proved, strict=True)):
        quadratic = linear[k]
        if not refuted and not few and budget.applies(system) and not clock.expired():
            outcome = attempt(share(problem.system([[number]])[0]), rng, clock)
            refuted, quadratic = outcome.refuted, outcome.margin
        if refuted:
            findings.add_core([number])
        else:
            low, middle, high = np.nan_to_num([linear[k], quadratic, attacked[k]]).clip(-2, 2)
            standings[number] = Standing(low, middle, high, np.nan_to_num(slopes[k]))
    return standings
