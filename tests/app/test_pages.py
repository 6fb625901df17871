"""The worked pages of the docs, run block by block as they are written."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of torch's own exporter.
@pytest.mark.parametrize("page", ["api", "job-radius", "job-sweeps", "job-tabular"])
def test_the_page_runs_as_written(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "examples/digits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    blocks = BLOCK.findall((ROOT / f"docs/{page}.md").read_text())
    assert blocks
    names = {}
    for (language, text), (following, shown) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if language == "python":
            exec(text, names)
        elif language == "whyml":
            Path(re.match(r"\(\* (\S+\.why)", text)[1]).write_text(text)
        elif language == "sh":
            run_command(text, shown if following == "text" else "")


def run_command(command, shown):
    """Figures may move with the libraries' versions. Verdicts and the tables' titles may not."""
    run = subprocess.run(["bash", "-ec", command], capture_output=True, text=True)
    assert run.returncode == (1 if ": Invalid" in shown else 0), run.stdout + run.stderr
    assert re.findall(r"(?m)^Goal .*", run.stdout) == re.findall(r"(?m)^Goal .*", shown)
    if shown:
        assert run.stdout.splitlines()[0].split() == shown.splitlines()[0].split()
    for name in re.findall(r"--(?:csv|plot|report|junit) (\S+)", command):
        assert Path(name).stat().st_size > 0
