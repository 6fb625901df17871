from dataclasses import replace

import numpy as np
import pytest
from support.svms import KERNELS, random_svm

from caisar.models.ovo import write_ovo
from caisar.models.tables import read_dataset
from caisar.nir import boxes
from caisar.nir.errors import InputError
from caisar.nir.evaluate import values
from caisar.saver import main
from caisar.saver.arguments import parse_arguments
from caisar.saver.regions import regions_of

LINE = "ovo 1 2 linear high 1 low 0 1 1 -0.5"
"""`high` from 0.5 up."""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.dat").write_text(LINE)
    (tmp_path / "d.csv").write_text("# 3 1\nhigh,0.5\nlow,0.25\nlow,0.75\nlow,0\n")


def table(capsys, *argv):
    assert main(argv) == 0
    return [line.split("\t") for line in capsys.readouterr().out.splitlines()]


def test_the_output_has_the_columns_and_defaults_of_saver(capsys):
    *lines, summary = table(capsys, "m.dat", "d.csv")
    assert lines == [
        ["Classifier", "Dtaset", "ID", "Epsilon", "Label", "Concrete", "Abstract"],
        ["m.dat", "d.csv", "0", "0.010000", "high", "high", "high,low"],
        ["m.dat", "d.csv", "1", "0.010000", "low", "low", "low"],
        ["m.dat", "d.csv", "2", "0.010000", "low", "high", "high"],
        ["[SUMMARY]", "Size", "Epsilon", "Avg. Time (ms)", "Correct", "Robust", "Cond. robust"],
    ]
    assert summary[:3] + summary[4:] == ["[SUMMARY]", "3", " 0.01", " 2", " 2", " 1"]


def winners(svm, points):
    firsts = values([svm.duels()], points)[0] >= 0
    votes = (np.where(firsts, *svm.pairs)[..., None] == np.arange(len(svm.classes))).sum(axis=1)
    return [
        {name for name, count in zip(svm.classes, row, strict=True) if count == max(row)}
        for row in votes.tolist()
    ]


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_class_met_in_a_region_is_listed_and_counterexamples_are_real(capsys, kernel):
    rng = np.random.default_rng(0)
    write_ovo(svm := random_svm(rng, kernel, classes=4), "m.dat")
    rows = rng.uniform(0, 1, (12, 3))
    np.savetxt("d.csv", rows, fmt="a,%.17g,%.17g,%.17g")
    met = [
        winners(svm, (x + rng.uniform(-0.3, 0.3, (200, 3)).clip(-0.1, 0.1)).clip(0, 1))
        for x in rows
    ]
    robust = []
    for domain in ("interval", "raf", "hybrid"):
        argv = "m.dat", "d.csv", domain, "l_inf", "0.1", "--counterexamples_file", "c.csv"
        _, *lines, _, summary = table(capsys, *argv)
        assert [set(line[5].split(",")) for line in lines] == winners(svm, rows)
        for line, seen in zip(lines, met, strict=True):
            assert set().union(*seen) <= set(line[6].split(","))
        robust.append(int(summary[5]))
        found = [i for i, line in enumerate(lines) if line[7] == "FOUND"]
        assert int(summary[7]) == len(found) > 0
        points = read_dataset("c.csv").features
        assert np.abs(points - rows[found]).max() <= 0.1 + 1e-15
        assert all(
            a - b for a, b in zip(winners(svm, points), winners(svm, rows[found]), strict=True)
        )
    assert robust[2] == max(robust)


def test_a_frame_moves_only_the_border(capsys, tmp_path):
    answers = []
    (tmp_path / "d.csv").write_text("low" + ",0" * 9)
    for pixel in np.eye(9, dtype=int):
        (tmp_path / "m.dat").write_text(
            f"ovo 9 2 linear high 1 low 0 1 {' '.join(map(str, pixel))} -0.5"
        )
        answers.append(
            table(capsys, "m.dat", "d.csv", "raf", "frame", "1", "3", "3", "1", "1")[1][6]
        )
    assert [answer == "low" for answer in answers] == [0, 0, 0, 0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("domain", ["interval", "raf", "hybrid"])
def test_regions_from_a_file_are_not_clipped(capsys, tmp_path, domain):
    (tmp_path / "m.dat").write_text(LINE.replace("-0.5", "-1.5"))
    (tmp_path / "r.txt").write_text("0 1.4\n0.25 1.5\n-3 3\n")
    lines = table(capsys, "m.dat", "d.csv", domain, "from_file", "r.txt")
    assert [line[6] for line in lines[1:4]] == ["low", "high,low", "high,low"]


def test_a_region_that_ends_at_a_duel_of_zero_may_give_the_first_class(capsys, tmp_path):
    (tmp_path / "m.dat").write_text(LINE.replace("-0.5", "-1"))
    assert table(capsys, "m.dat", "d.csv", "interval", "l_inf", "2")[2][6] == "high,low"


def test_the_quick_box_holds_the_true_one():
    rows = np.random.default_rng(0).uniform(size=(50, 1))
    data = replace(read_dataset("d.csv"), features=rows)
    regions = regions_of(parse_arguments(["m.dat", "d.csv"]), data)
    quick, true = regions.outer(slice(None)), boxes.outer(regions.box, rows)
    assert (quick.lower <= true.lower).all() and (true.upper <= quick.upper).all()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("m.dat", "a model and a dataset"),
        ("m.dat d.csv zonotope", "unknown domain"),
        ("m.dat d.csv raf l_inf 0,1", "EPS is `0,1`"),
        ("m.dat d.csv raf frame 0.1 2 2 1 1", "2 by 2, but a row has 1"),
        ("m.dat d.csv raf from_file m.dat", "value 1 is `ovo`"),
        ("m.dat d.csv --counterexamples_file missing/c.csv", "cannot be written"),
        ("m.dat raw.csv", r"raw.csv:2: feature 1 is 255, but .* clip every region to \[0, 1\]"),
    ],
)
def test_faulty_input_is_named_before_anything_is_printed(capsys, tmp_path, argv, message):
    (tmp_path / "raw.csv").write_text("low,0\nhigh,255\n")
    with pytest.raises(InputError, match=message):
        main(argv.split())
    assert not capsys.readouterr().out
