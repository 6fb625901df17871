"""Why3 as the oracle: it type-checks the library and the examples."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from caisar.spec_lang.check import check_theory

ROOT = Path(__file__).parents[2]
FILES = sorted(
    [*ROOT.glob("stdlib/*.mlw"), *ROOT.glob("stdlib/caisar/*.mlw"), *ROOT.glob("examples/**/*.why")]
)

pytestmark = pytest.mark.skipif(not shutil.which("why3"), reason="why3 is not installed")


def why3(*arguments):
    return subprocess.run(["why3", *map(str, arguments)], capture_output=True, text=True)


def exact_floats(text):
    """Why3 takes only literals that a float holds exactly."""
    return re.sub(r"\((-?\d+\.\d*(?:e[-+]?\d+)?):t\)", lambda m: f"({float(m[1]).hex()}:t)", text)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_why3_accepts_it(file, tmp_path):
    check_theory(file)
    (copy := tmp_path / file.name).write_text(exact_floats(file.read_text()))
    run = why3("prove", "--type-only", "-L", ROOT / "stdlib", "-L", file.parent, copy)
    assert run.returncode == 0, run.stderr
