import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from app.files import write_inputs

from caisar.cli.flags import MEGABYTES, SECONDS, quantity

VERIFY = ["verify", "--prover=rabbit", "robust.why"]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)


def test_a_proof_is_one_line_and_status_0(caisar_run):
    status, out, err = caisar_run(*VERIFY, "-D", "eps:0.0625", "-g", ":Robust")
    assert status == 0 and "warning" not in err
    assert out.splitlines()[0] == "Goal Robust: Valid"
    assert all(line.startswith("  ") for line in out.splitlines()[1:])


@pytest.mark.parametrize("command", [[], ["verify"]])
def test_help_shows_switches_without_a_value(caisar_run, command):
    status, out, _ = caisar_run(*command, "--help")
    assert status == 0 and "--help" in out and "bool" not in out


def test_a_counterexample_names_its_row_and_gives_status_1(caisar_run):
    status, out, _ = caisar_run(*VERIFY, "--define=eps:0.3")
    assert status == 1
    assert out.startswith("Goal Robust: Invalid\n")
    assert "fails on row 2" in out


def test_json_replaces_the_text_and_its_witness_replays(caisar_run):
    status, out, _ = caisar_run(*VERIFY, "-D", "eps:0.3", "--measure", "--seed", 5, "--json", "-")
    record = json.loads(out)
    [goal] = record["goals"]
    assert (status, record["format"], record["seed"]) == (1, 1, 5)
    assert goal["count"] == {"lower": 2, "upper": 2, "total": 3}
    assert [row["verdict"] for row in goal["rows"]] == ["Valid", "Valid", "Invalid"]
    first, second = goal["rows"][2]["witness"]["x"]
    assert second > first and goal["clean"] == 3
    hashes = {Path(name).name: value for name, value in record["inputs"].items()}
    for name in ("robust.why", "net.onnx", "rows.csv"):
        assert hashes[name] == hashlib.sha256(Path(name).read_bytes()).hexdigest()


def test_files_for_gates_and_witnesses(caisar_run):
    files = "--junit", "out.xml", "--witnesses", "found", "--json", "out.json"
    assert caisar_run(*VERIFY, "-D", "eps:0.3", *files)[0] == 1
    assert (
        ElementTree.parse("out.xml").find("testsuite/testcase[@name='Robust']/failure") is not None
    )
    witness = json.loads(Path("out.json").read_text())["goals"][0]["witness"]["x"]
    assert np.load("found/Pair.Robust.row2.x.npy").tolist() == witness


def test_exported_queries_have_the_answers_of_their_rows(caisar_run):
    _, _, err = caisar_run(
        *VERIFY, "-D", "eps:0.3", "--onnx-out-dir", "q", "--ltag", "InterpretGoal"
    )
    assert "InterpretGoal: Robust: 3 of 3 parts, 3 queries" in err
    names = [f"q/Pair.Robust.{row}" for row in range(3)]
    assert [caisar_run("verify", f"{n}.vnnlib", "--model", f"{n}.onnx")[0] for n in names] == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("limit, answer, expected", [(1.5, "unsat", 0), (0.5, "sat", 1)])
def test_vnnlib_answers_as_the_competition_reads_them(caisar_run, limit, answer, expected):
    names = "".join(f"(declare-const {v}_{i} Real)" for v in "XY" for i in range(2))
    box = "".join(f"(assert (>= X_{i} 0.6)) (assert (<= X_{i} 1))" for i in range(2))
    Path("q.vnnlib").write_text(f"{names}{box}(assert (>= Y_0 {limit}))")
    status, out, _ = caisar_run("verify", "q.vnnlib", "--model", "net.onnx", "-p", "interval")
    first, *assignment = out.splitlines()
    assert (first, status) == (answer, expected)
    named = [line.strip("( )").split()[0] for line in assignment]
    assert named == (["X_0", "X_1", "Y_0", "Y_1"] if answer == "sat" else [])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "eps"),
        (["-D", "eps"], "name:value"),
        (["-D", "eps:0.1", "-D", "eps:0.2"], "two values"),
        (["-D", "eps:0.1", "-t", "soon"], "cannot read `soon`"),
        (["-D", "eps:0.1", "-t", "0"], "not above 0"),
        (["-D", "eps:0.1", "-p", "oracle"], "use one of RABBit, interval"),
        (["-D", "eps:0.1", "-p", "rabbit", "--prover-altern", "best"], "racoon"),
        (["-D", "eps:0.1", "--device", "tpu"], "auto, cpu, cuda"),
        (["-D", "eps:0.1", "--json", "absent/out.json"], "no folder"),
        (["-D", "eps:0.1", "--model", "net.onnx"], "names its own models"),
        (["-D", "eps:0.1", "--ltag", "Everything"], "ProverCall"),
        (["--frobnicate"], "frobnicate"),
    ],
)
def test_bad_usage_gives_status_2_and_nothing_on_stdout(caisar_run, arguments, message):
    status, out, err = caisar_run(*VERIFY, *arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    "text, units, value",
    [("20", SECONDS, 20), ("1.5m", SECONDS, 90), ("2h", SECONDS, 7200), ("4GB", MEGABYTES, 4000)],
)
def test_limits_take_units(text, units, value):
    assert quantity("-t", text, units) == value


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_does_not_lose_the_printed_result(caisar_run):
    files = "--json", "/dev/full", "--junit", "out.xml"
    status, out, err = caisar_run(*VERIFY, "-D", "eps:0.0625", *files)
    assert (status, out.splitlines()[0]) == (4, "Goal Robust: Valid")
    assert "was not written" in err and Path("out.xml").stat().st_size


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_closed_output_and_a_full_log_do_not_lose_the_files():
    command = [sys.executable, "-m", "caisar", "verify", "robust.why", "-D", "eps:0.0625", "-v"]
    shell = ["sh", "-c", '"$@" -p interval --json out.json >&- 2>/dev/full', "sh"]
    assert subprocess.run([*shell, *command]).returncode == 0
    assert json.loads(Path("out.json").read_text())["goals"][0]["verdict"] == "Valid"


def test_the_deadline_holds_while_loading(caisar_run):
    os.mkfifo("endless.why")
    status, out, _ = caisar_run("verify", "endless.why", "--deadline", 0.1)
    assert (status, out.splitlines()[0]) == (3, "Goal endless.why: Timeout")
    Path("endless.why").write_text("")


def test_a_signal_prints_the_result_so_far_even_if_it_comes_twice(scripted):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    Path("rows.csv").write_text("0,0,0\n0,4,1\n")  # Prove the first row, and wait on the second.
    command = [sys.executable, "-m", "caisar", "accuracy", "net.onnx", "rows.csv", "--eps", "0"]
    with subprocess.Popen(
        [*command, "-p", "scripted", "--json", "-"], env=environment, stdout=subprocess.PIPE
    ) as process:
        while len(scripted()) < 2 and process.poll() is None:
            time.sleep(0.02)
        for number in (signal.SIGTERM, signal.SIGINT):
            process.send_signal(number)
        record = json.loads(process.stdout.read())
    assert (process.returncode, record["stopped"]) == (3, "interrupted")
    assert record["goals"][0]["count"] == {"lower": 1, "upper": 2, "total": 2}


def test_check_loads_nothing_heavy():
    script = (
        "from caisar.cli import run; import sys; run(['check', 'robust.why']); print(*sys.modules)"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert out.startswith("robust.why: well typed")
    assert not {"numpy", "torch", "numba", "onnx", "rich"} & set(out.split())


def test_config_lists_provers_and_solvers(caisar_run):
    status, out, _ = caisar_run("config", "-d")
    assert status == 0
    assert {"RABBit", "interval", "HiGHS", "cpu"} <= set(out.split())
