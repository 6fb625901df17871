"""Counting goals: the reasoning from cores to a count, and the cores that are reported."""

from itertools import product

import numpy as np
import pytest
from support.graphs import random_network
from support.oracle import count_range, is_violated
from support.queries import fixed_box, k_uap, predictions, results
from support.seeds import seeded

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.counter import Counter
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.cores.logic import Logic
from caisar.backends.rabbit.default import counting, hitting, survey
from caisar.backends.rabbit.default.methods import Branching, Halving, Method, SharedBudget
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.prover import Rabbit
from caisar.nir import graph
from caisar.nir.confirm import confirm
from caisar.nir.formula import Atom, all_of, atoms, truth
from caisar.nir.query import Query
from caisar.nir.result import Verdict, Witness


def query_of(rng, rows, sizes=(4, 6, 3), eps=0.6, top=1):
    model, x = random_network(rng, sizes), rng.normal(size=(rows, sizes[0]))
    return k_uap(model, x, predictions(model, x), eps, rows // 2, top)


def most_failures(failures, cores):
    """By brute force over all sets of atoms that hold no core."""
    every, most = atoms(*failures), 0
    for chosen in product([False, True], repeat=len(every)):
        true = {atom for atom, is_true in zip(every, chosen, strict=True) if is_true}
        if not any(core <= true for core in cores):
            most = max(most, sum(truth(failures, true.__contains__)))
    return most


@pytest.mark.parametrize("top", [1, 2])
@seeded(4)
def test_the_counter_agrees_with_brute_force(seed, top):
    rng = np.random.default_rng(seed)
    problem = Problem(query_of(rng, 3, (4, 4), top=top), Lowering())
    findings = Findings(problem, lambda *_: None)
    counter, cores = Counter(findings, Clock()), []
    counter.form_pools([[0, 1, 2]])
    for _ in range(14):
        core = rng.choice(9, rng.choice([1, 2, 2, 2, 3]), replace=False).tolist()
        cores.append({problem.atoms[number] for number in core})
        findings.add_core(core)
        counter.update()
    most = most_failures(problem.query.failures, cores)
    assert findings.bracket[0] == 3 - most
    assert len(counter.worst_case(0, {}, rng)) == most


@pytest.mark.parametrize("method", [Halving, Branching, SharedBudget])
@seeded(2)
def test_reported_cores_are_true_and_give_the_count(seed, method, monkeypatch):
    monkeypatch.setattr(hitting, "methods_for", lambda pool: [method(pool)])
    monkeypatch.setattr(survey, "FEW", 6 if method is Halving else 0)
    query = query_of(np.random.default_rng(seed), 6)
    [result] = results(Rabbit(Settings(measure=True)), [query])
    count = result.count
    cores = [{atom for _, atom in core} for core in count.cores]
    assert all(is_violated(query, all_of(core)) is not True for core in cores)
    assert all(atom in atoms(query.failures[row]) for core in count.cores for row, atom in core)
    rows = zip(query.failures, count.rows, strict=True)
    open_rows = [failure for failure, verdict in rows if verdict is not Verdict.VALID]
    if count.lower > 6 - len(open_rows):
        assert most_failures(open_rows, cores) == 6 - count.lower
    assert count.lower == count.upper


@pytest.mark.parametrize("seed", [0, 1])
def test_pools_merge_until_the_bracket_closes(seed, monkeypatch):
    monkeypatch.setattr(counting, "_POOL", 3)
    query = query_of(np.random.default_rng(seed), 12, eps=0.8)
    [result] = results(Rabbit(Settings(measure=True)), [query])
    least, most = count_range(query)
    assert least <= result.count.lower == result.count.upper <= most
    assert result.count.lower > result.count.rows.count(Verdict.VALID)


def test_effort_stays_finite_however_often_it_is_raised():
    method = Method(None, None, effort=3)
    for _ in range(2000):
        method.try_harder()
    assert method.effort < 2**53


def test_among_many_rows_each_broken_one_is_confirmed_alone():
    query, asked = query_of(np.random.default_rng(0), 70, eps=0.2), set()

    def confirm_one(_, point, only=None):
        witness = confirm(query, point)
        asked.update(witness.failures if only is None else witness.failures & {only})
        return witness if only is None else Witness(point, False, witness.failures & {only})

    *_, last = Rabbit(Settings(measure=True)).prove([query], Budget(seconds=1), confirm_one)
    rows = enumerate(last.result.count.rows)
    assert {row for row, verdict in rows if verdict is Verdict.INVALID} == asked


@pytest.mark.parametrize("strict", list(product([False, True], repeat=2)))
def test_opposite_atoms_hold_together_only_if_both_are_weak(strict):
    x = graph.free(1)
    both = all_of([Atom(x, 0, strict[0]), Atom(x, 0, strict[1], -1)])
    logic = Logic(Problem(Query(fixed_box([-1.0], [1.0]), both), Lowering()))
    assert bool(logic.terms(both, 1, Clock())) == (not any(strict))


@pytest.mark.parametrize(("spared", "verdict"), [(1, None), (2, Verdict.VALID)])
def test_a_count_is_valid_from_its_threshold_on(spared, verdict):
    findings = Findings(Problem(query_of(np.random.default_rng(0), 4), Lowering()), lambda *_: None)
    findings.set_spared(set(), spared)
    assert findings.verdict is verdict
