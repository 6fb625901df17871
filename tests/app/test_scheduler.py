import os
import pickle
import signal
from dataclasses import replace

import numpy as np
import psutil
import pytest
from app.scripted import (
    BOX,
    VIOLATION,
    Do,
    PlainSource,
    counting_goal,
    obligation,
    prove,
    rows_goal,
    verdicts,
)
from support.graphs import random_network

from caisar import InputError, Options, Setup, Verdict, provers
from caisar.backends.external import catalogue
from caisar.backends.external.programs import Program
from caisar.measures.classifier import Classifier
from caisar.nir.query import Query
from caisar.results import Bracket
from caisar.scheduling import crew
from caisar.scheduling.tasks import Workload
from caisar.spec_lang.goal import Claim, Goal, Obligation

pytestmark = pytest.mark.usefixtures("scripted")


@pytest.mark.parametrize(
    "needed, verdict", [(2, Verdict.VALID), (3, Verdict.UNKNOWN), (4, Verdict.INVALID)]
)
def test_rows_fold_into_a_bracket_and_a_verdict(needed, verdict):
    goal = rows_goal([Do.PROVE, Do.REFUTE, Do.GIVE_UP, Do.PROVE], needed)
    result, _ = prove(goal, measure=True)
    assert (result.verdict, result.count, result.clean) == (verdict, Bracket(2, 3, 4), 4)
    assert verdicts(result) == ["Valid", "Invalid", "Unknown", "Valid"]
    assert result.rows[1].witness["x"].tolist() == [0.1 + 0.7]
    assert "  trusted: Scripted" in repr(result).splitlines()
    assert result.history[-1][1:] == (2, 3)
    assert result.failing_row == (1 if verdict is Verdict.INVALID else None)


@pytest.mark.parametrize(
    "inner, verdict",
    [(Do.PROVE, Verdict.VALID), (Do.REFUTE, Verdict.INVALID), (Do.GIVE_UP, Verdict.UNKNOWN)],
)
def test_nested_claims_and_constants(inner, verdict):
    either = Claim(1, (obligation(Do.REFUTE), Claim(1, ()), obligation(inner)))
    result, _ = prove(Goal("T", "G", Claim(3, (Claim(0, ()), either, obligation(Do.PROVE)))))
    assert result.verdict is verdict
    assert result.count is None


def test_a_decided_goal_stops_the_work():
    result, _ = prove(rows_goal([Do.REFUTE] + [Do.WAIT] * 1000), timelimit=2)
    assert result.verdict is Verdict.INVALID
    assert set(verdicts(result)[1:]) <= {"Unknown", "Timeout"}


def test_every_row_gets_a_short_slice_before_any_gets_the_rest(scripted):
    result, _ = prove(rows_goal([Do.NEED_TIME, Do.PROVE, Do.GIVE_UP, Do.NEED_TIME]), timelimit=9)
    assert [call[1:] for call in scripted()] == [(r, 0.5) for r in range(4)] + [(0, 8.5), (3, 8.5)]
    assert verdicts(result) == ["Valid", "Valid", "Unknown", "Valid"]


def test_first_slices_fit_the_deadline_and_grow_if_they_decide_nothing(scripted):
    result, _ = prove(rows_goal([Do.NEED_TIME] * 2000), deadline=40, timelimit=9)
    slices = list(dict.fromkeys(seconds for _, _, seconds in scripted()))
    assert slices[0] <= 20 / 2000
    assert slices[1:4] == [4 * slices[0], 16 * slices[0], 0.5]
    assert result.verdict is Verdict.VALID


@pytest.mark.parametrize(
    "action, reason",
    [
        (Do.RAISE, "ZeroDivisionError: oops"),
        (Do.FORGE, "not confirmed"),
        (Do.CONTRADICT, "contradicted"),
        (Do.RECANT, "contradicted"),
        (Do.NOTICE, "contradicted"),
    ],
)
def test_a_broken_prover_gives_failure_and_never_a_verdict(action, reason):
    result, run = prove(rows_goal([Do.PROVE, action, Do.PROVE, Do.GIVE_UP]))
    assert verdicts(result) == ["Valid", "Failure", "Valid", "Unknown"]
    assert result.verdict is Verdict.FAILURE
    assert reason in result.reason
    assert run.faults


def test_a_refusal_names_a_prover_that_can():
    result, _ = prove(Goal("T", "G", Claim(1, (Obligation(Query(BOX, VIOLATION), PlainSource()),))))
    assert result.verdict is Verdict.UNKNOWN
    assert "Scripted cannot handle this: it has no row; try --prover" in result.reason
    assert "interval" in result.reason


def test_a_line_in_the_catalogue_is_a_new_prover(monkeypatch):
    added = replace(catalogue.PYRAT, name="Added", program=Program("CAISAR_ADDED", "true", ()))
    monkeypatch.setattr(catalogue, "ADDED", added, raising=False)
    assert provers.choose(Options(prover="added")).make().name == "Added"


def test_an_unknown_prover_is_an_error_that_names_the_others():
    with pytest.raises(InputError, match=r"use one of RABBit, interval.*Scripted"):
        prove(rows_goal([Do.PROVE]), prover="oracle")


@pytest.mark.parametrize("limit", ["timelimit", "deadline"])
def test_a_count_keeps_its_bracket_when_the_time_is_up(limit):
    result, _ = prove(counting_goal(), **{limit: 0.5})
    assert (result.verdict, result.count) == (Verdict.TIMEOUT, Bracket(2, 3, 4))
    assert result.cores == (((1, 7), (2, 7)),)
    assert verdicts(result) == ["Valid", "Invalid", "Unknown", "Unknown"]
    assert result.witness["x"].tolist() == [1.0]
    assert result.clean == 2


def test_ctrl_c_gives_the_result_so_far():
    def interrupt(progress):
        if progress.queries_done == 1:
            signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    result, run = prove(rows_goal([Do.PROVE, Do.WAIT, Do.WAIT]), interrupt)
    assert verdicts(result) == ["Valid", "Unknown", "Unknown"]
    assert result.reason == run.stopped.value == "interrupted"
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_memory_limit_ends_the_run_soundly():
    result, _ = prove(rows_goal([Do.PROVE, Do.HOARD]), memlimit=80, timelimit=2)
    assert verdicts(result) == ["Valid", "Unknown"]
    assert result.reason == "out of memory"


def test_a_deep_model_can_be_sent_to_a_worker():
    model = random_network(np.random.default_rng(0), sizes=[2] * 400)
    classifier = Classifier.read(model, ([[0.0, 0.0]], [0]), Setup())
    [sent] = classifier.counting_goal(classifier.rows, 0.1, 1, universal=False).claim.parts
    [received] = pickle.loads(pickle.dumps(Workload(None, [sent]))).obligations
    assert received.query.violation == sent.query.violation


def test_trivial_work_starts_no_process(scripted, monkeypatch):
    monkeypatch.setattr(crew, "PROCESS_DELAY", 600)
    result, _ = prove(rows_goal([Do.PROVE] * 300), jobs=2)
    assert result.verdict is Verdict.VALID
    assert {pid for pid, _, _ in scripted()} == {os.getpid()}


def test_a_crashed_process_loses_nothing_and_none_is_left_over(scripted):
    def until_a_second_process_answers(_):
        if len({pid for pid, _, _ in scripted()}) > 2:
            os.environ["SCRIPTED_HOME"] = "0"

    before = psutil.Process().children()
    result, _ = prove(rows_goal([Do.CRASH_ONCE] * 3000), until_a_second_process_answers, jobs=2)
    assert result.count == Bracket(3000, 3000, 3000)
    assert len({pid for pid, _, _ in scripted()}) == 3
    assert psutil.Process().children() == before
