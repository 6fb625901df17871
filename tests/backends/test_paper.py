"""The paper's parts against sampling, and its strategies against what each must be able to show."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse
from support.graphs import random_network
from support.oracle import count_range
from support.queries import fixed_box, k_uap, predictions, results, samples
from support.seeds import seeded

from caisar.backends.protocol import Settings
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.default.strategy import Work, bound_all
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.paper.conflicts import conflicts
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.paper.milp import encode, settle
from caisar.backends.rabbit.paper.planes import Plane
from caisar.backends.rabbit.paper.single import optimise
from caisar.backends.rabbit.paper.solvers import Program, solve
from caisar.backends.rabbit.paper.strategies import STEPS
from caisar.backends.rabbit.paper.subsets import Subsets
from caisar.backends.rabbit.paper.targets import Targets
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.splitting.tree import IN_TREE
from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.errors import InputError
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, all_of, any_of, at_least
from caisar.nir.query import Query
from caisar.nir.result import Verdict

RELATIONAL = ("io", "racoon", "strong-bounding", "strong-branching", "paper")
needs_gurobi = pytest.mark.skipif(not find_spec("gurobipy"), reason="gurobipy is not installed")
each_solver = pytest.mark.parametrize("milp", ["highs", pytest.param("gurobi", marks=needs_gurobi)])


def random_uap(seed, sizes=(3, 8, 6, 3), rows=5, eps=0.7, curve=Curve.RELU):
    rng = np.random.default_rng(seed)
    model, points = random_network(rng, sizes, curve), rng.normal(size=(rows, sizes[0]))
    return k_uap(model, points, predictions(model, points), eps, keep=1)


def optimised(query):
    findings = Findings(Problem(query, Lowering()), lambda *_: None)
    work = Work(findings, Settings(attack=False, measure=True, milp="highs"), Clock(), 1)
    bound_all(work)
    ledger = Ledger(work)
    optimise(ledger)
    return ledger


def counting(failures, size):
    box = fixed_box(-np.ones(size), np.ones(size))
    return Query(box, at_least(len(failures), failures), failures=tuple(failures))


def outcome(query, altern, **settings):
    settings = Settings(altern=altern, attack=False, measure=True, **settings)
    return results(Rabbit(settings), [query], seconds=60)[0]


def test_every_name_has_its_steps():
    assert tuple(STEPS) == ALTERNS


@pytest.mark.parametrize("curve", [Curve.RELU, Curve.TANH], ids=lambda curve: curve.name)
@seeded(3)
def test_planes_stay_under_their_margins_as_biases_rise(seed, curve):
    ledger = optimised(query := random_uap(seed, eps=1.0, curve=curve))
    Subsets(ledger).refine_best(Clock())
    planes, problem = ledger.planes_of(ledger.planes), ledger.problem
    before, targets = sum(plane.bias for plane in planes), Targets(ledger, IN_TREE)
    while sum(plane.bias for plane in planes) == before:
        assert targets.raise_biases(ledger.open_rows[:2], Clock())
    x = samples(np.random.default_rng(seed), query.box, 4000)
    for plane in planes:
        atom = problem.atoms[plane.atom]
        margin = -atom.sign * values([atom.node], x)[0][:, atom.index]
        assert (margin >= (x / problem.half) @ plane.slope + plane.bias - 1e-12).all()


@each_solver
@seeded(3)
def test_checked_cores_reach_the_optimum_of_the_milp(seed, milp):
    ledger = optimised(random_uap(seed, (6, 8, 3), rows=8, eps=0.5))
    program = encode(ledger, ledger.rows)
    most = round(program.gain @ solve(program, milp, Clock(), 1))
    settle(ledger, Clock())
    assert ledger.findings.bracket[0] == len(ledger.rows) - most


def test_a_core_leaves_out_the_planes_that_it_does_not_need():
    slopes = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    planes = [Plane(atom, slope, 0.25, 0.0) for atom, slope in enumerate(slopes)]
    assert conflicts(planes, Clock())[0] == {0, 2}


def test_planes_that_meet_in_one_point_are_no_core():
    assert not conflicts([Plane(k, np.array([1.0 - 2 * k]), 0.0, 0.0) for k in (0, 1)], Clock())


@pytest.mark.parametrize("altern", ALTERNS)
def test_only_relational_strategies_see_that_two_rows_cannot_fail_together(altern):
    x = graph.relu(graph.free(1) + 2.0) - 2.0
    failures = [Atom(x - 0.5, 0, False), Atom(x + 0.5, 0, False, -1)]
    assert outcome(counting(failures, 1), altern).count.lower == (altern in RELATIONAL)


@pytest.mark.parametrize("altern", RELATIONAL)
def test_rows_that_share_only_a_tie_are_no_cut(altern):
    x = graph.free(1)
    failures = [Atom(x - 0.5, 0, False), Atom(x + x - 1.0, 0, False, -1)]
    assert outcome(counting(failures, 1), altern).count.lower == 0


@pytest.mark.parametrize("altern", RELATIONAL)
def test_rows_are_no_cut_while_one_combination_of_classes_is_open(altern):
    x = graph.free(2)
    first = any_of([Atom(x - 0.1, 0, False), Atom(x - 0.9, 1, False)])
    assert outcome(counting([first, Atom(x + 0.1, 0, False, -1)], 2), altern).count.lower == 0


@seeded(2)
def test_algorithm_1_finds_the_exact_count_of_a_tiny_query(seed):
    query = random_uap(seed, (2, 5, 3), rows=4)
    least, most = count_range(query)
    assert least <= outcome(query, "paper", paper_rows=4, paper_iterations=5).count.lower <= most


@pytest.mark.parametrize("altern", ALTERNS)
def test_a_query_that_counts_nothing_is_proved_by_those_that_weigh_atoms_together(altern):
    x = graph.free(1)
    violation = all_of([Atom(x - 0.5, 0, False), Atom(x + 0.5, 0, False, -1)])
    verdict = outcome(Query(fixed_box([-1.0], [1.0]), violation), altern).verdict
    assert verdict is (Verdict.UNKNOWN if altern in ("crown", "alpha-crown") else Verdict.VALID)


def test_an_unknown_strategy_is_an_input_error():
    with pytest.raises(InputError, match="racoon"):
        Rabbit(Settings(altern="raccoon"))


def test_asking_for_an_absent_gurobi_is_an_input_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    with pytest.raises(InputError, match="Gurobi is not installed"):
        Rabbit(Settings(milp="gurobi"))


@needs_gurobi
def test_auto_solves_a_program_beyond_the_size_of_a_trial_licence():
    size = 2500
    program = Program(np.ones(size), sparse.csr_array(np.ones((1, size))), np.array([7.0]), 0)
    assert solve(program, "auto", Clock(), 1).sum() == pytest.approx(7)
