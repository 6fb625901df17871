import os
import signal

import pytest
from app.files import write_inputs
from app.scripted import Do, counting_goal, prove, rows_goal, verdicts

from caisar import Options, Verdict, verify
from caisar.results import Bracket

distributed = pytest.importorskip("distributed", reason="the `cluster` extra is not installed")


def test_a_killed_worker_loses_nothing(scripted, monkeypatch, tmp_path):
    write_inputs(tmp_path)
    theory = tmp_path / "robust.why", {"eps": 0.3}
    monkeypatch.setenv("SCRIPTED_PAUSE", "0.01")
    goal = rows_goal([Do.PROVE, Do.REFUTE, Do.GIVE_UP, Do.NEED_TIME] * 30, needed=60)
    killed = []

    def kill_one(_):
        if not killed and (calls := scripted()):
            killed.append(calls[0][0])
            os.kill(killed[0], signal.SIGKILL)

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        result, _ = prove(goal, kill_one, cluster=address, measure=True)
        counted, _ = prove(counting_goal(), cluster=address, timelimit=0.2)
        hung, _ = prove(rows_goal([Do.PROVE, Do.HANG]), cluster=address, timelimit=0.05)
        hoarded, _ = prove(rows_goal([Do.HOARD, Do.PROVE]), cluster=address, memlimit=80)
        remote = verify(*theory, Options(prover="interval", cluster=address))
    assert repr(remote) == repr(verify(*theory, Options(prover="interval")))
    assert killed and os.getpid() not in {pid for pid, _, _ in scripted()}
    assert (result.verdict, result.count) == (Verdict.VALID, Bracket(60, 90, 120))
    assert verdicts(result) == ["Valid", "Invalid", "Unknown", "Valid"] * 30
    assert verdicts(hung) == ["Valid", "Timeout"]
    assert (verdicts(hoarded), hoarded.reason) == (["Unknown", "Valid"], "out of memory")
    assert (counted.count, counted.cores) == (Bracket(2, 3, 4), (((1, 7), (2, 7)),))
