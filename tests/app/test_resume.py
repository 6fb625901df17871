from dataclasses import replace
from functools import partial

import pytest
from app.scripted import BOX, VIOLATION, Do, obligation, prove, rows_goal
from support.queries import fixed_box

from caisar import InputError, Verdict
from caisar.backends.protocol import Settings
from caisar.nir.formula import Atom
from caisar.provers import Choice
from caisar.scheduling.journal import Journal
from caisar.scheduling.outcome import Outcome

ACTIONS = [Do.PROVE, Do.REFUTE, Do.GIVE_UP, Do.PROVE]


@pytest.fixture
def resumed(scripted, tmp_path):
    """Runs a goal on one record, and says which rows the prover was asked about."""

    def run(actions=ACTIONS):
        before = len(scripted())
        result, _ = prove(rows_goal(actions), measure=True, resume=tmp_path / "record")
        return result, [row for _, row, _ in scripted()[before:]]

    return run


def test_a_second_run_does_only_what_is_left(resumed):
    first, _ = resumed()
    second, asked = resumed()
    assert asked == [2]
    assert repr(second) == repr(first)


def test_a_changed_row_is_not_answered_from_the_record(resumed):
    resumed()
    result, asked = resumed([Do.REFUTE, *ACTIONS[1:]])
    assert asked == [0, 2]
    assert result.rows[0].verdict is Verdict.INVALID


def test_each_part_of_a_query_and_the_prover_is_in_the_key(tmp_path):
    given, other = obligation(Do.PROVE), Atom(VIOLATION.node, 0, strict=False)
    choice = Choice("Scripted", "", "1", Settings())
    journal = partial(Journal, tmp_path / "record", warn=pytest.fail)
    journal(choice).record(given, Outcome(Verdict.VALID, trusted="Scripted"))
    assert journal(choice).recall(given).trusted == "Scripted"
    assert journal(replace(choice, version="2")).recall(given) is None
    boxes = fixed_box([0], [2]), fixed_box([-1], [1]), replace(BOX, integral=(0,))
    for change in [{"violation": other}, {"assumption": other}, *({"box": b} for b in boxes)]:
        assert journal(choice).recall(replace(given, query=replace(given.query, **change))) is None


def test_a_full_disk_stops_the_record_and_not_the_run(tmp_path):
    warnings, record = [], tmp_path / "record"
    journal = Journal(record, Choice("Scripted", "", "1", Settings()), warnings.append)
    record.unlink()
    record.mkdir()
    for row in range(2):
        journal.record(obligation(Do.PROVE, row), Outcome(Verdict.VALID))
    assert len(warnings) == 1 and "no more results are recorded" in warnings[0]


def test_half_a_line_from_a_killed_run_is_redone(resumed, tmp_path):
    resumed()
    record = tmp_path / "record"
    record.write_bytes(record.read_bytes()[:-9])
    assert resumed()[1] == [2, 3]
    assert resumed()[1] == [2]


def test_a_recorded_witness_is_confirmed_again(resumed, tmp_path):
    resumed()
    record = tmp_path / "record"
    record.write_text(record.read_text().replace(repr(0.1 + 0.7), "0.25"))
    assert resumed()[1] == [1, 2]


def test_another_file_is_refused_and_left_alone(resumed, tmp_path):
    (tmp_path / "record").write_text("1,2,3\n")
    with pytest.raises(InputError, match="not a record"):
        resumed()
    assert (tmp_path / "record").read_text() == "1,2,3\n"
