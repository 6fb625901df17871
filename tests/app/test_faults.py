"""Provers that hang, crash or hoard cost their own query, and leave nothing behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from app.files import write_inputs
from app.scripted import LOG_VARIABLE, Do, prove, rows_goal, verdicts

from caisar import Verdict
from caisar.scheduling import scheduler
from caisar.scheduling.workers import Worker


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(Worker, "grace", 0.1)
    monkeypatch.setattr(scheduler, "LAST_WORDS", 0.1)


def eventually(condition):
    return any(condition() or time.sleep(0.02) for _ in range(1500))


def traces():
    """The processes and the file that `Do.SEIZE` made."""
    path = Path(os.environ[LOG_VARIABLE] + ".traces")
    return path.read_text().split() if path.exists() else []


def nothing_is_left():
    def runs(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    *pids, file = traces()
    return not any(map(runs, pids)) and not os.path.exists(file)


def test_a_plugin_that_seizes_its_interpreter_is_killed_at_the_limit(plugin, impatient, caplog):
    result, _ = prove(rows_goal([Do.SEIZE]), timelimit=0.3)
    assert result.verdict is Verdict.TIMEOUT
    assert len(plugin()) == 1 and eventually(nothing_is_left)
    assert "seizing" in caplog.text


def test_a_hang_does_not_take_the_turn_of_the_rows_behind_it(scripted, impatient):
    result, _ = prove(rows_goal([Do.PROVE, Do.HANG, Do.PROVE]), timelimit=0.05)
    assert verdicts(result) == ["Valid", "Timeout", "Valid"]


def test_a_row_that_always_crashes_its_worker_fails_alone(plugin):
    result, _ = prove(rows_goal([Do.PROVE, Do.CRASH, Do.PROVE]))
    assert verdicts(result) == ["Valid", "Failure", "Valid"]
    assert result.reason == "the worker crashed"


def test_a_prover_that_always_raises_is_not_asked_about_each_row(scripted):
    result, _ = prove(rows_goal([Do.RAISE] * 200))
    assert set(verdicts(result)) == {"Failure"} and len(scripted()) < 40


def test_the_memory_limit_covers_the_programs_that_a_prover_starts(plugin):
    result, run = prove(rows_goal([Do.PROVE, Do.HOARD_IN_CHILD]), memlimit=100)
    assert verdicts(result) == ["Valid", "Unknown"]
    assert (result.reason, run.stopped) == ("out of memory", None)


def test_an_option_that_does_not_suit_a_query_is_explained(scripted):
    result, run = prove(rows_goal([Do.MISUSE, Do.PROVE]))
    assert verdicts(result) == ["Unknown", "Valid"]
    assert result.reason == "--milp: the licence is too small; fix: use highs"
    assert result.reason in run.faults


def test_loading_is_off_the_clock(scripted, impatient):
    assert prove(rows_goal([Do.LOAD]), timelimit=0.1)[0].verdict is Verdict.VALID


def test_nothing_outlives_a_killed_main_process(plugin, tmp_path):
    write_inputs(tmp_path)
    (tmp_path / "rows.csv").write_text(f"0,{Do.SEIZE.value},0\n")
    command = ["accuracy", "net.onnx", "rows.csv", "--eps", "0", "-p", "scripted"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-m", "caisar", *command], cwd=tmp_path, env=environment
    ) as process:
        assert eventually(traces) and not nothing_is_left()
        process.kill()
    assert eventually(nothing_is_left)
