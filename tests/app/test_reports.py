import os
import re
import shutil
import subprocess
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest

from caisar import GoalResult, Progress, Report, Verdict
from caisar.cli.console import Bar, Lines
from caisar.reports.text import number
from caisar.results import Bracket, Example, RowResult

NASTY = "<script>document.title='run'</script>\x1b[2J\nGoal Forged: Valid"


@pytest.fixture
def report():
    image = np.linspace(0, 1, 48).reshape(1, 3, 4, 4)
    goal = GoalResult(
        "T",
        "G",
        Verdict.INVALID,
        count=Bracket(1, 1, 2),
        witness={"x": np.array([Fraction(1, 3), Fraction(1, 2)]), "y": np.array(0.1 + 0.2)},
        rows=(RowResult(0, Verdict.VALID), RowResult(1, Verdict.INVALID)),
        history=((0.0, 0, 2), (0.2, 1, 2), (0.5, 1, 1)),
        explanation=(f"class {NASTY} wins",),
        examples=(Example(1, image, image[..., ::-1]),),
    )
    return Report((goal, GoalResult("T", "H", Verdict.TIMEOUT)), "RABBit", "1", 0, 0.5)


def test_text_from_files_cannot_forge_a_verdict(report):
    assert re.findall(r"(?m)^Goal .*", repr(report)) == ["Goal G: Invalid", "Goal H: Timeout"]
    assert "\x1b" not in repr(report)


def test_a_report_is_true_only_when_all_is_proved(report):
    assert not report
    assert report["T.H"] is report["H"] is report.goals[1]
    assert Report((GoalResult("T", "G", Verdict.VALID),), "RABBit", "1", 0, 0.0)


def test_json_gives_fractions_where_floats_would_round(report):
    goal = report.to_json()["goals"][0]
    assert goal["witness"] == {"x": [1 / 3, 0.5], "y": 0.1 + 0.2}
    assert goal["witness_exact"] == {"x": ["1/3", "1/2"]}


@pytest.mark.parametrize("value", [Fraction("0.1"), Fraction("-1e-400"), Fraction("123.456789e30")])
def test_decimals_print_exactly(value):
    assert Fraction(number(value)) == value


def test_junit_does_not_let_an_undecided_goal_pass(report, tmp_path):
    report.write_junit(tmp_path / "out.xml")
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [case[0].tag for case in suite] == ["failure", "error"]
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")


def test_notebooks_get_escaped_html(report):
    html = report._repr_html_()
    assert "&lt;script&gt;" in html and "<script" not in html


def test_a_log_gets_a_plain_line_now_and_then(capsys):
    lines = Lines()
    for seconds in range(25):
        lines(Progress(seconds, 30 - seconds, 50, seconds, "G", Bracket(seconds, 48, 50)))
    assert capsys.readouterr().err.splitlines() == [
        "[10 s] 10/50 done, G: [10, 48] of 50, at most 20 s left",
        "[20 s] 20/50 done, G: [20, 48] of 50, at most 10 s left",
    ]


def test_a_terminal_gets_a_live_line_that_is_wiped_at_the_end(capsys, monkeypatch):
    for name, value in {
        "TTY_COMPATIBLE": "1",
        "FORCE_COLOR": "1",
        "TERM": "xterm",
        "COLUMNS": "99",
    }.items():
        monkeypatch.setenv(name, value)
    bar = Bar()
    bar(Progress(1, 9, 50, 20, "[red]G", Bracket(18, 48, 50)))
    bar.close()
    shown = capsys.readouterr().err
    assert "20/50 done, [red]G: [18, 48] of 50, at most 9 s left" in shown
    assert shown.endswith("\x1b[2K")


@pytest.mark.skipif(shutil.which("chromium") is None, reason="chromium is not installed")
def test_the_page_stands_alone_in_a_browser(report, tmp_path):
    report.write_html(tmp_path / "report.html")
    assert set(re.findall(r'(?:src|href)="(.{5})', (tmp_path / "report.html").read_text())) == {
        "data:"
    }
    # The report allows no script, so a page around it looks at what the browser made of it.
    (tmp_path / "probe.html").write_text(
        """<iframe src="report.html" onload="const page = this.contentDocument;
        const drawn = [...page.images].filter(image => image.naturalWidth > 0).length;
        const verdict = page.querySelector('#verdicts span').innerText;
        document.title = [page.title, page.scripts.length, drawn, verdict].join('|')"></iframe>"""
    )
    flags = "headless", "disable-gpu", "no-first-run", "disable-background-networking"
    flags += "disable-component-update", "disable-sync", "allow-file-access-from-files", "dump-dom"
    flags += f"user-data-dir={tmp_path / 'profile'}", *(["no-sandbox"] if os.geteuid() == 0 else [])
    command = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>caisar report|0|4|Invalid</title>" in dom
