"""Outside provers: the real ones where they are installed, and scripts that misbehave."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import oracle
from support.graphs import random_graph, random_network, random_vote
from support.onnx_models import evaluate
from support.queries import (
    fixed_box,
    k_uap,
    predictions,
    random_formula,
    results,
    robustness,
    samples,
)

from caisar.backends.external import catalogue, chain, folding
from caisar.backends.protocol import Settings
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.models.readers import read_model
from caisar.nir import boxes
from caisar.nir import graph as nir
from caisar.nir.confirm import confirm, holds
from caisar.nir.curves import Curve
from caisar.nir.evaluate import values
from caisar.nir.export import to_onnx
from caisar.nir.formula import Atom, all_of, any_of, at_least
from caisar.nir.query import Query
from caisar.nir.result import Verdict
from caisar.spec_lang.vnnlib import compile_vnnlib

SOLVERS = ["Z3", "CVC5"]
COMPLETE = ["MARABOU", "NNENUM", "ALPHA_BETA_CROWN", "PYRAT", *SOLVERS]
X = nir.free(2)
SQUARE = fixed_box([-1, -1], [1, 1])
PEAK = nir.linear([[1, 1]], nir.relu(X)) - 2.0
"""At most 0, and 0 only at (1, 1)."""


@cache
def installed(name):
    if getattr(catalogue, name).version() is None:
        pytest.skip(f"{name} is not installed")
    return getattr(catalogue, name)(Settings())


def answer(prover, query, seconds=60.0):
    return results(prover, [query], seconds)[0]


@pytest.mark.parametrize("seed", range(4))
def test_our_linear_bounds_are_those_of_an_independent_crown(seed):
    """Ours also take intervals. Small radii keep those from being the tighter of the two."""
    installed("AUTO_LIRPA")
    from caisar.backends.external.lirpa import upper_bounds

    model = random_network(np.random.default_rng(seed), (30, 20, 20, 4))
    margins = [Atom(model.output, k, False, -1) for k in range(4)]
    system = Lowering().system(margins, np.zeros(30), np.full(30, 0.02), None)
    tighten(system, Clock())
    assert ((system.curve == Curve.RELU) & (system.lower < 0) & (system.upper > 0)).sum() > 5
    box = boxes.outer(fixed_box([-0.02] * 30, [0.02] * 30))[0]
    assert system.upper[-4:] == pytest.approx(upper_bounds(model, box, "CROWN", 10), abs=1e-7)


def random_query(seed):
    rng, box = np.random.default_rng(seed), fixed_box([-1, 0, -0.5], [1, 1, 0])
    model = random_graph(rng, steps=2, smooth=False, signs=False)
    return Query(box, random_formula(rng, model(nir.free(3)), box))


@pytest.mark.parametrize("seed", range(20))
def test_the_folded_chain_holds_where_the_formula_does(seed):
    query = random_query(seed)
    folded, points = folding.fold(query), samples(np.random.default_rng(0), query.box, 20)
    layers = chain.as_chain(folded.graph, folded.box.lower)
    assert {node.op_type for node in to_onnx(layers).graph.node} <= {"Gemm", "Relu"}
    plain, chained = values([folded.graph.output, layers.output], points)
    np.testing.assert_allclose(chained, plain, atol=1e-9)
    found = [any((y[list(clause)] >= 0).all() for clause in folded.clauses) for y in chained]
    assert found == [holds([query.violation], point)[0] for point in points]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", COMPLETE)
def test_verdicts_equal_the_oracles(name, seed):
    prover, query = installed(name), random_query(seed)
    result = answer(prover, query)
    if oracle.is_violated(query):
        assert result.verdict is Verdict.INVALID and result.witness.violates
    else:
        assert (result.verdict, result.trusted) == (Verdict.VALID, prover.name)


@pytest.mark.parametrize("name", ["MARABOU", "Z3"])
def test_counts_over_executions_and_votes_over_rows(name):
    prover, rng = installed(name), np.random.default_rng(1)
    network, vote, rows = (
        random_network(rng, (2, 3, 2)),
        random_vote(rng, 2),
        rng.normal(size=(3, 2)),
    )
    queries = [k_uap(network, rows, predictions(network, rows), eps, 2) for eps in (0.01, 3.0)]
    clear = np.array([max(rng.normal(size=(20, 2)), key=lambda x: evaluate(vote, x).max())])
    queries += robustness(vote, clear, predictions(vote, clear), 0.01)
    expected = [Verdict.INVALID if oracle.is_violated(q) else Verdict.VALID for q in queries]
    assert [result.verdict for result in results(prover, queries, 60.0)] == expected


@pytest.mark.parametrize("name", COMPLETE)
def test_a_tie_never_gives_a_wrong_verdict(name):
    prover, undecided = installed(name), [] if name in SOLVERS else [Verdict.UNKNOWN]
    strict, weak = (answer(prover, Query(SQUARE, Atom(PEAK, 0, s))) for s in (True, False))
    assert strict.verdict in [Verdict.VALID, *undecided]
    assert weak.verdict in [Verdict.INVALID, *undecided]


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_know_fractions_and_whole_numbers(name):
    gap = X * 3.0 + 1.0
    is_zero = all_of([Atom(gap, 0, False), Atom(gap, 0, False, -1)])
    assert answer(installed(name), Query(SQUARE, is_zero)).witness.point[0] == Fraction(-1, 3)
    whole = Query(replace(SQUARE, integral=(0,)), is_zero)
    assert answer(installed(name), whole).verdict is Verdict.VALID


@pytest.mark.parametrize("name", ["MARABOU", "NNENUM", *SOLVERS])
def test_a_refusal_names_the_obstacle(name):
    query = Query(SQUARE, Atom(nir.mapped(Curve.TANH, X), 0, True))
    assert "the function tanh" in getattr(catalogue, name)(Settings()).refusal(query)


@pytest.mark.parametrize("seed", range(5))
def test_auto_lirpa_bounds_contain_samples_and_prove_only_what_is_true(seed):
    prover, query = installed("AUTO_LIRPA"), random_query(seed)
    from caisar.backends.external.lirpa import upper_bounds

    graph = folding.fold(query).graph
    seen = values([graph.output], samples(np.random.default_rng(0), query.box, 200))[0]
    assert (seen <= upper_bounds(graph, boxes.outer(query.box)[0], "CROWN", 9.0) + 1e-9).all()
    wrong = Verdict.VALID if oracle.is_violated(query) else Verdict.INVALID
    assert answer(prover, query).verdict is not wrong
    assert answer(prover, Query(SQUARE, Atom(PEAK - 0.01, 0, False))).trusted == "auto_LiRPA"


@pytest.fixture
def scripted(monkeypatch):
    """Puts a shell script in the place of a verifier."""

    def prover(script, verifier=catalogue.ALPHA_BETA_CROWN):
        monkeypatch.setenv(verifier.program.variable, shlex.join(["sh", "-c", script, "script"]))
        return verifier(Settings())

    return prover


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("echo unsat > result.txt", Verdict.VALID),
        ("echo unsat; exit 1", Verdict.FAILURE),
        ("echo 'cannot say unsat'", Verdict.FAILURE),
        ("echo timeout", Verdict.UNKNOWN),
        ("echo unsat; echo timeout", Verdict.UNKNOWN),
        ("grep -q 'Y_0 -' goal.vnnlib && echo sat || echo unsat", Verdict.UNKNOWN),
        ("echo sat", Verdict.UNKNOWN),
        ("echo sat; echo unsat", Verdict.UNKNOWN),
        ("echo sat; echo '((X_0 0.5) (X_1 0.5))'", Verdict.UNKNOWN),
        ("echo sat; echo '((X_0 1.0000001) (X_1 1e0))'", Verdict.INVALID),
    ],
)
def test_only_a_clean_unsat_or_a_confirmed_point_decides(script, verdict, scripted):
    assert answer(scripted(script), Query(SQUARE, Atom(PEAK, 0, False))).verdict is verdict


def test_unsat_is_not_believed_on_huge_numbers(scripted):
    query = Query(SQUARE, Atom(nir.relu(X * 2.0**-30) * 2.0**30 - 0.5, 0, False))
    assert answer(scripted("echo unsat"), query).verdict is Verdict.UNKNOWN


def asked(scripted, folder, query):
    """The float32 model and the commands that a verifier is given."""
    answer(scripted(f"cp goal.onnx goal.vnnlib {folder}; echo unsat"), query)
    return read_model(folder / "goal.onnx"), folder / "goal.vnnlib"


T = nir.free(1)
DISTANCE = nir.relu(T - 0.375) + nir.relu(-T + 0.375)
ALMOST = 0.1 + 2.0**-40


@pytest.mark.parametrize(
    "low, high, point, margin",
    [
        (0, 1, 0.375, nir.relu(nir.relu(T + 500000.01) - 500000.375 - DISTANCE * 1e3) - 0.005),
        (0, 1, 0.375, T * 0.25 + (nir.constant(1e17) + 1.0 - 1e17) - 1.0),
        (0, 1, 1.0, nir.relu(T + 4096.0001) - 4097.00009),
        (0.1, 0.7, 0.1, -T + ALMOST),
        (0.1, 0.7, 0.7, T + ALMOST - 0.8),
    ],
    ids=["a spike that float32 flattens", "a lost constant", "cancellation", "low", "high"],
)
def test_a_witness_is_still_one_in_the_files_that_a_verifier_gets(
    low, high, point, margin, scripted, tmp_path
):
    query, point = Query(fixed_box([low], [high]), Atom(margin, 0, True)), np.array([point])
    assert confirm(query, point).violates
    model, commands = asked(scripted, tmp_path, query)
    [written] = compile_vnnlib(commands, model).claim.parts
    assert confirm(written.query, point).violates


def test_a_witness_of_one_alternative_is_one_in_the_files(scripted, tmp_path):
    query = Query(SQUARE, any_of([Atom(X - 0.5, 0, True), Atom(X - 0.5, 1, True)]))
    model, commands = asked(scripted, tmp_path, query)
    [written] = compile_vnnlib(commands, model).claim.parts
    points = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])
    assert [confirm(written.query, x).violates for x in points] == [True, True, False]


def test_constants_are_folded_exactly_where_floats_lose_them():
    query = Query(fixed_box([0], [1]), Atom(T + (nir.constant(1e17) + 3.0 - 1e17), 0, True))
    assert values([folding.fold(query).graph.output], np.zeros(1))[0].item() == 3.0


def test_a_box_of_one_point_is_not_empty(scripted):
    query = Query(fixed_box([1, 1], [1, 1]), Atom(PEAK, 0, False))
    assert answer(scripted("echo sat; echo '(X_0 1) (X_1 1)'"), query).verdict is Verdict.INVALID


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_reach_the_corner_and_the_threshold_of_a_count(name):
    lowest = [Atom(X + 1.0, i, False, -1) for i in range(2)]
    query = Query(SQUARE, at_least(2, [*lowest, Atom(PEAK, 0, True)]))
    assert answer(installed(name), query).verdict is Verdict.INVALID


def test_a_solver_that_complains_before_unsat_is_not_believed(scripted):
    installed("Z3")
    prover = scripted("echo '(error misread)'; echo unsat", catalogue.Z3)
    assert answer(prover, Query(SQUARE, Atom(PEAK, 0, False))).verdict is Verdict.FAILURE


def test_auto_lirpa_does_not_prove_a_tie():
    prover = installed("AUTO_LIRPA")
    assert answer(prover, Query(SQUARE, Atom(PEAK, 0, False))).verdict is not Verdict.VALID


def test_an_undefined_constant_is_not_put_to_a_verifier(scripted):
    query = Query(SQUARE, Atom(PEAK + nir.mapped(Curve.LOG, nir.constant(-1.0)), 0, False))
    assert answer(scripted("echo unsat"), query).verdict is Verdict.UNKNOWN


def test_children_are_killed_at_the_limit(scripted, tmp_path):
    prover = scripted(f"sleep 600 & echo $! > {tmp_path}/pid; wait")
    assert answer(prover, Query(SQUARE, Atom(PEAK, 0, False)), 1.0).verdict is Verdict.TIMEOUT

    def is_running():
        try:
            return psutil.Process(int((tmp_path / "pid").read_text())).status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    assert any(not is_running() or time.sleep(0.05) for _ in range(200))


def test_the_example_plugin_is_found_once_installed(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "plugin", tmp_path / "plugin")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target=site"]
    install = [sys.executable, "-m", "pip", "install", *options, "./plugin"]
    subprocess.run(install, cwd=tmp_path, check=True)
    (tmp_path / "net.onnx").write_bytes(to_onnx(nir.Graph(2, PEAK)).SerializeToString())
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    box = "(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))"
    for threshold, verdict in (("0.1", "Valid"), ("-0.1", "Invalid")):
        (tmp_path / "q.vnnlib").write_text(f"{names}{box}(assert (> Y_0 {threshold}))")
        command = ["verify", "q.vnnlib", "--model=net.onnx", "--prover=BISECT", "--json=-"]
        done = subprocess.run(
            [sys.executable, "-m", "caisar", *command],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
        )
        assert json.loads(done.stdout)["goals"][0]["verdict"] == verdict
