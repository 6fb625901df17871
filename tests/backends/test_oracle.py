"""Every built-in prover, on random queries whose answers come from an independent oracle."""

from functools import cache

import numpy as np
import pytest
from support.cases import FAMILIES, PIECEWISE_LINEAR
from support.queries import updates
from support.seeds import seeded

from caisar.backends.interval import IntervalProver
from caisar.backends.protocol import Settings
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.prover import Rabbit
from caisar.nir.result import Verdict

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
each_attack = pytest.mark.parametrize("attack", [True, False], ids=["attack", "no-attack"])


@cache
def case_of(family, seed):
    return family(np.random.default_rng(seed))


def check_verdict(verdict, violated):
    assert verdict is not Verdict.FAILURE
    if violated is not None:
        assert verdict is not (Verdict.VALID if violated else Verdict.INVALID)


def checked_result(prover, case, seconds):
    """The last result, if any. Each one on the way must be sound by itself."""
    result = None
    for update in updates(prover, [case.query], seconds):
        result = update.result
        check_verdict(result.verdict, case.violated)
        assert result.verdict is not Verdict.INVALID or result.witness.violates
        if count := result.count:
            assert count.lower <= case.count[1] and case.count[0] <= count.upper
            witnessed = len(result.witness.failures) if result.witness else 0
            assert count.lower <= count.upper == len(case.alone) - witnessed
            for verdict, violated in zip(count.rows, case.alone, strict=True):
                check_verdict(verdict, violated)
    return result


@each_attack
@each_family
@seeded(3)
def test_interval_never_contradicts_the_oracle(family, seed, attack):
    assert checked_result(IntervalProver(Settings(attack=attack)), case_of(family, seed), 20)


@each_attack
@pytest.mark.parametrize("altern", [None, *ALTERNS])
@each_family
@seeded(1)
def test_rabbit_never_contradicts_the_oracle(family, seed, altern, attack):
    prover = Rabbit(Settings(altern=altern, attack=attack, measure=True, seed=seed))
    checked_result(prover, case_of(family, seed), seconds=0.5)


@pytest.mark.parametrize("family", PIECEWISE_LINEAR, ids=lambda family: family.__name__)
@seeded(3)
def test_rabbit_decides_tiny_piecewise_linear_queries(family, seed):
    case = case_of(family, seed)
    result = checked_result(Rabbit(Settings(measure=True, seed=seed)), case, seconds=60)
    assert result.verdict in (Verdict.VALID, Verdict.INVALID)
    if case.count:
        assert result.count.lower == result.count.upper
