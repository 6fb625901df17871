import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from app.files import THEORY, write_inputs

import caisar
from caisar import Verdict

OPEN_THEORY = (
    THEORY.replace('"net.onnx"', "net")
    .replace('"rows.csv"', "rows")
    .replace(
        "val constant eps: t",
        "val constant eps: t val constant net: string val constant rows: string",
    )
)
DATA = np.array([[1, 0], [0.125, 0.875], [0.625, 0.375]]), np.array([0, 1, 0])


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)


def torch_identity():
    import torch

    module = torch.nn.Linear(2, 2, bias=False)
    module.weight.data = torch.eye(2)
    return module


def sklearn_identity():
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression().fit(*DATA)
    estimator.coef_[:], estimator.intercept_[:] = [-1, 1], 0
    return estimator


@pytest.mark.parametrize("make", [lambda: Path("net.onnx"), torch_identity, sklearn_identity])
def test_objects_give_the_verdicts_of_the_files(make):
    options = caisar.Options(measure=True)
    from_files = caisar.verify("robust.why", {"eps": 0.3}, options)
    report = caisar.verify(
        OPEN_THEORY, {"net": make(), "rows": DATA, "eps": np.float32(0.3)}, options
    )
    for goal in (report["Robust"], from_files["Robust"]):
        assert [row.verdict for row in goal.rows] == [Verdict.VALID, Verdict.VALID, Verdict.INVALID]
        assert goal.witness["x"][1] > goal.witness["x"][0]


def test_bad_input_raises_with_its_place():
    with pytest.raises(caisar.InputError) as error:
        caisar.check("theory T goal G: nonsense end")
    assert "nonsense" in error.value.problem


def test_import_is_light_and_every_public_name_resolves():
    script = "import caisar, sys; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(caisar, name) for name in dir(caisar))


def test_the_readmes_example_needs_the_shared_perturbation():
    example = Path(__file__).parents[2] / "examples/digits/uap.why"
    goal = caisar.verify(example, options=caisar.Options(timelimit=120))["Universal"]
    assert goal.verdict is Verdict.VALID
    assert goal.count.lower > sum(row.verdict is not Verdict.INVALID for row in goal.rows)
