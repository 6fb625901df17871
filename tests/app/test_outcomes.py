"""What a prover says of a count is held against the witnesses that were confirmed."""

import threading
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
from app.scripted import counting_goal

from caisar.backends.protocol import Update
from caisar.nir.result import Count, Result, Verdict
from caisar.scheduling.outcome import merged
from caisar.scheduling.tasks import Answer, Task, Workload, attempt

LETTERS = {"V": Verdict.VALID, "I": Verdict.INVALID, "?": Verdict.UNKNOWN}


def outcome(*claims):
    """Each claim: the rows, the lower end, the witness, and other points that were confirmed.

    At 1, row 1 fails; at 0.15, row 3; at 0, rows 2 and 3, which violates the goal.
    """

    def prove(queries, budget, confirm):
        for rows, lower, *points in claims:
            witnesses = [confirm(0, np.array([point])) for point in points]
            count = Count(lower, 0, tuple(map(LETTERS.get, rows)))
            yield Update(0, Result(Verdict.UNKNOWN, next(iter(witnesses), None), count), False)

    sent, task = [], Task([0], 1.0, 1.0, 1.0, 1, 100)
    workload = Workload(None, counting_goal().claim.parts)
    attempt(SimpleNamespace(prove=prove), workload, task, threading.Event(), sent.append)
    return reduce(merged, [answer.outcome for answer in sent if isinstance(answer, Answer)])


def test_a_row_is_invalid_only_on_a_witness_and_upper_is_read_off_one():
    found = outcome(("VIII", 1, 1.0, 0.15))
    assert found.rows == tuple(map(LETTERS.get, "VI?I"))
    assert (found.verdict, found.lower, found.upper) == (Verdict.UNKNOWN, 1, 3)


def test_the_facts_of_two_tries_add_up():
    found = outcome(("V???", 2), ("?I??", 0, 1.0), ("????", 0, 0.0), ("????", 0))
    assert found.rows == tuple(map(LETTERS.get, "VI??"))
    assert (found.verdict, found.lower, found.upper) == (Verdict.INVALID, 2, 2)


@pytest.mark.parametrize(
    "claims",
    [
        [("????", 4, 1.0)],
        [("????", 4), ("????", 0, 1.0)],
        [("????", 3), ("????", 3, 0.0)],
        [("V??V", 2, 1.0, 0.15)],
        [("VV??", 2), ("????", 0, 1.0)],
        [("V??V", 2), ("???I", 0, 1.0, 0.15)],
        [("????", 4, 1.0), ("V???", 1)],
    ],
)
def test_a_contradicted_proof_is_a_failure_and_none_of_it_is_kept(claims):
    found = outcome(*claims)
    assert (found.verdict, found.lower) == (Verdict.FAILURE, 0)
    assert Verdict.VALID not in found.rows
