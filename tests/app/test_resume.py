import pytest
from app.scripted import Do, prove, rows_goal

from caisar import InputError, Verdict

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
