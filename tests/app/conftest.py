import logging
import os

import pytest
from app.scripted import LOG_VARIABLE

from caisar.cli import run
from caisar.provers import Choice


@pytest.fixture
def scripted(plugin, monkeypatch):
    """The plug-in, in this process as our own provers are, which is quicker."""
    monkeypatch.setattr(Choice, "is_ours", True)
    return plugin


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs the scripted prover as a plug-in. Returns a reader of the rows that it was given."""
    metadata = tmp_path / "plugins/scripted-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: scripted\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[caisar.provers]\nScripted = app.scripted:Scripted")
    monkeypatch.syspath_prepend(metadata.parent)
    log = tmp_path / "calls.log"
    log.touch()
    monkeypatch.setenv(LOG_VARIABLE, str(log))
    monkeypatch.setenv("SCRIPTED_HOME", str(os.getpid()))

    def calls():
        """The process, the row and the seconds allowed, for each call so far."""
        lines = map(str.split, log.read_text().splitlines())
        return [(int(pid), int(row), float(seconds)) for pid, row, seconds in lines]

    return calls


@pytest.fixture
def caisar_run(capsys, monkeypatch):
    """Runs the command line in this process: its status, standard output and standard error."""
    log = logging.getLogger("caisar")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    return lambda *arguments: (run(list(map(str, arguments))), *capsys.readouterr())
