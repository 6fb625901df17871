"""Every example of the tutorial, the two references and examples/library, run as written."""

import logging
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.theories import linear_model, only_query

import caisar
from caisar.cli import run
from caisar.nir.result import Verdict
from caisar.spec_lang import files, limits, syntax
from caisar.spec_lang.compiler import compile_theory

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/library"
OPTIONS = caisar.Options(jobs=1)


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(name):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page(name))


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "examples/library")
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("caisar")
    for name in ("handlers", "propagate", "level"):  # The command line sets these.
        monkeypatch.setattr(log, name, getattr(log, name))
    for language, text in blocks("tutorial"):
        if language == "whyml":
            Path(text.split()[1]).write_text(text)
        elif language == "sh":
            run(shlex.split(text)[1:])
        elif text.startswith("Goal"):
            # Witnesses and brackets may move from run to run; verdicts may not.
            fixed = re.compile(r"(?m)^(?:Goal|  `).*")
            assert fixed.findall(capsys.readouterr().out) == fixed.findall(text)
        else:
            assert text in capsys.readouterr().err


@pytest.mark.parametrize("name", ["language", "library"])
def test_the_goals_of_a_reference_page_are_valid(name, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    opening, *snippets = (text for language, text in blocks(name) if language == "whyml")
    source = "".join(f"theory T{i} {opening} {text} end\n" for i, text in enumerate(snippets))
    report = caisar.verify(source, options=OPTIONS)
    assert len(report.goals) >= len(snippets)
    assert [goal.name for goal in report.goals if goal.verdict != Verdict.VALID] == []
    assert all("trivially" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "name", sorted(file.stem for file in EXAMPLES.glob("*.why") if file.stem != "acas_xu")
)
def test_an_example_gets_its_verdicts(name):
    report = caisar.verify(EXAMPLES / f"{name}.why", options=OPTIONS)
    failing = {goal.name: goal.verdict for goal in report.goals if goal.verdict != Verdict.VALID}
    assert failing == ({"AllAreStable": Verdict.INVALID} if name == "tabular" else {})
    assert not report.warnings


def test_the_acas_xu_example_is_posed_in_physical_units():
    network = {"net": linear_model([[1] * 5] * 5)}
    [goal] = compile_theory(EXAMPLES / "acas_xu.why", {"network": "net"}, resources=network)
    assert only_query(goal).box.upper.operator.values.tolist() == [1800, 0.06, 3.141592, 1200, 1200]


def test_the_library_page_names_every_symbol():
    words = set(re.findall(r"\w+", page("library")))
    for full_name, theory in files.library_theories():
        heads = [part.head for part in theory.declarations if not isinstance(part, syntax.Use)]
        names = [theory.head.name, *(head.name for head in heads if head.name.isidentifier())]
        missing = [name for name in names if not {name, name.removesuffix("_fn")} & words]
        assert not missing, full_name


def test_the_manual_states_every_limit_of_theories():
    text = page("limits").partition("| VNN-LIB")[0] + page("language").partition("## Limits")[2]
    stated = set(re.findall(r"\d[\d,]*\d", text))
    names = [name for name in vars(limits) if name[0].isupper() and name.isupper()]
    assert {f"{getattr(limits, name):,}" for name in names if name != "STEPS_PER_TERM"} <= stated
