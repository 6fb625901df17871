import csv
import json

import numpy as np
import pandas as pd
import pytest
from app.files import write_inputs, write_linear
from scipy import stats

import caisar
from caisar import Groups, InputError, Options, Setup, Verdict
from caisar.measures.accuracy_report import clopper_pearson
from caisar.measures.radius import Search

ACCURACY = ["accuracy", "net.onnx", "rows.csv"]
ONE_CORE = Options(jobs=1)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)


def counts(data, eps, model="net.onnx", **arguments):
    report = caisar.accuracy(model, data, eps, ONE_CORE, **arguments)
    assert all(line.count.lower == line.count.upper for line in report.table)
    return [line.count.lower for line in report.table]


def test_a_sweep_is_one_table_in_which_ties_count_as_wrong(caisar_run):
    status, out, _ = caisar_run(*ACCURACY, "--eps", "1/16,1/8,0.4", "--csv", "t.csv")
    assert status == 0
    assert [line.split()[:7] for line in out.splitlines()[1:3]] == [
        ["0.0625", "3", "1", "3", "100.0", "100.0", "100.0"],
        ["0.125", "3", "1", "3", "100.0", "66.7", "66.7"],
    ]
    with open("t.csv") as file:
        assert [line["lower"] for line in csv.DictReader(file)] == ["3", "2", "1"]


@pytest.mark.parametrize("needed, expected", [(2, 0), (3, 1), (4, 2), (0, 2)])
def test_at_least_is_a_gate(caisar_run, needed, expected):
    assert caisar_run(*ACCURACY, "--eps", 0.25, "--at-least", needed)[0] == expected


def test_one_shared_perturbation_cannot_pull_two_ways():
    assert counts("rows.csv", 0.6) == [0]
    assert counts("rows.csv", 0.6, universal=True) == [1]


@pytest.mark.parametrize("universal", [False, True])
def test_clipping_keeps_features_in_range(universal):
    write_linear("net.onnx", [[1, 0], [0, -1]])
    data = [[0.5, 0.0]], [0]
    assert counts(data, 0.375, universal=universal) == [0]
    assert counts(data, 0.375, universal=universal, setup=Setup(clip=(0, 1))) == [1]


def test_rows_outside_the_range_are_an_error_and_not_a_proof():
    with pytest.raises(InputError):
        counts(([[255.0, 30.0]], [0]), 0.01, setup=Setup(clip=(0, 1)))


@pytest.mark.parametrize("shape", [(3, 2, 2), (2, 2, 3)])
def test_normalisation_by_channel_equals_the_same_folded_into_the_model(shape):
    rng = np.random.default_rng(0)
    weights, raw = rng.normal(size=(12, 3)), rng.integers(0, 256, (40, 12))
    mean, std = np.array([0.2, 0.5, 0.7]), np.array([0.25, 0.5, 2.0])
    spread = (lambda v: np.repeat(v, 4)) if shape[0] == 3 else (lambda v: np.tile(v, 4))
    slopes = weights / spread(std)[:, None]
    scores = (raw / 255 - spread(mean)) @ slopes
    labels = scores.argmax(axis=1)
    robust = sum(
        np.sum(y[label] - y > 0.05 * np.abs(slopes - slopes[:, [label]]).sum(axis=0)) == 2
        for y, label in zip(scores, labels, strict=True)
    )
    model = write_linear("image.onnx", weights, shape)
    assert 0 < robust < 40
    assert counts((raw, labels), 0.05, model, setup=Setup(scale=255, mean=mean, std=std)) == [
        robust
    ]


def test_top_k():
    model = write_linear("three.onnx", np.eye(3))
    data = [[0.5, 0.6, 0.0], [0.0, 0.6, 0.5]], [0, 0]
    assert counts(data, 0.1, model) == [0]
    assert counts(data, 0.1, model, setup=Setup(top=2)) == [1]


def test_units_scale_named_columns_and_freeze_the_rest():
    table = pd.DataFrame({"a": [1.0, 0.625], "b": [0.0, 0.375], "kind": [0, 0]})
    setup = Setup(label="kind", units={"b": 4.0})
    assert counts(table, [0.06, 0.07, 0.26], setup=setup) == [2, 1, 0]


def test_groups_keep_the_datasets_row_numbers(caisar_run):
    with open("rows.csv", "w") as file:
        file.write("1,1,0\n" + "0,1,0\n0,0.625,0.375\n" * 3)
    arguments = "--universal", "--correct-only", "--group-size", "2,4", "--json", "-"
    record = json.loads(caisar_run(*ACCURACY, "--eps", 0.25, *arguments)[1])
    table = [(t["group_size"], t["groups"], t["lower"], t["clean"]) for t in record["table"]]
    assert table == [(2, 3, 3, 1.0), (4, 1, 2, 1.0)]
    assert [row["row"] for row in record["goals"][1]["rows"]] == [3, 4]


def test_a_large_dataset_is_cut_into_groups_that_cover_it():
    data = np.tile([1.0, 0.0], (120, 1)), np.zeros(120, dtype=int)
    [line] = caisar.accuracy("net.onnx", data, 0.1, ONE_CORE, universal=True).table
    assert (len(line.groups), line.group_size, line.count.lower) == (3, 40, 120)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"eps": -1}, "--eps"),
        ({"eps": float("nan")}, "--eps"),
        ({"groups": Groups(sizes=[2], count=2)}, "need 4 rows"),
        ({"setup": Setup(top=2)}, "every label"),
        ({"setup": Setup(mean=[1, 2, 3])}, "do not fit"),
        ({"data": ([[1.0, 2.0, 3.0]], [0])}, "the model takes 2"),
        ({"data": ([[1.0, 0.0]], [5])}, "5"),
        ({"model": 3}, "not a model"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        caisar.accuracy(**{"model": "net.onnx", "data": "rows.csv", "eps": 0.1} | arguments)


@pytest.mark.parametrize("successes, trials", [(1, 10), (41, 50), (500, 500)])
def test_the_confidence_bound_leaves_five_percent_in_the_tail(successes, trials):
    share = clopper_pearson(successes, trials)
    assert stats.binom.sf(successes - 1, trials, share) == pytest.approx(0.05)
    assert clopper_pearson(0, trials) == 0


def test_each_rows_radius_is_bracketed():
    data = [[1, 0], [0.125, 0.875], [0.625, 0.375], [0.25, 0.75], [4, 0]], [0, 1, 0, 0, 0]
    report = caisar.radius("net.onnx", data, ONE_CORE, up_to=1, steps=4)
    assert [(r.certified, r.broken) for r in report.radii] == [
        (7 / 16, 8 / 16),
        (5 / 16, 6 / 16),
        (1 / 16, 2 / 16),
        (None, 0),
        (1, None),
    ]
    assert report.exit_status == 0


@pytest.mark.parametrize("proved, broken", [(-1, 0), (3, 4), (3, 40), (-1, 65), (20, 33), (64, 65)])
def test_the_search_finds_both_edges_of_an_undecided_range(proved, broken):
    search = Search(2, 64)
    while len((probes := search.probes())[0]):
        edges = np.array([[proved, broken], [9, 10]])[probes[0]]
        verdicts = np.where(probes[1] >= edges[:, 1], Verdict.INVALID, Verdict.TIMEOUT)
        search.learn(*probes, np.where(probes[1] <= edges[:, 0], Verdict.VALID, verdicts))
    assert (search.certified.tolist(), search.broken.tolist()) == ([proved, 9], [broken, 10])
