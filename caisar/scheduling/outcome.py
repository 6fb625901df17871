"""What is known of one query, in a form that is cheap to send between processes and to record."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import TypeAlias

from caisar.nir.result import Result, Verdict, Witness
from caisar.spec_lang.goal import Obligation

DECIDED = (Verdict.VALID, Verdict.INVALID)
CONTRADICTED = "the prover's proof is contradicted by a confirmed witness"
Core: TypeAlias = tuple[tuple[int, int | None], ...]
"""Failures that cannot happen together: a row each, with the class it loses to if there is one."""


@dataclass(slots=True)
class Outcome:
    """A `Result` without graph nodes, which would carry whole models with them."""

    verdict: Verdict
    witness: Witness | None = None
    lower: int = 0
    rows: tuple[Verdict, ...] = ()
    """Empty unless the query counts."""
    cores: tuple[Core, ...] = ()
    seconds: float = 0.0
    reason: str = ""
    trusted: str = ""
    subproblems: int = 0

    @property
    def upper(self) -> int:
        """It is read off the confirmed witness, and not taken on the prover's word."""
        return len(self.rows) - (len(self.witness.failures) if self.witness else 0)

    @property
    def fault(self) -> str:
        """How the prover broke, which it may have done after the verdict was known."""
        return self.reason if self.verdict in (Verdict.FAILURE, *DECIDED) else ""


def blank(obligation: Obligation, verdict: Verdict, reason: str = "") -> Outcome:
    return Outcome(verdict, rows=(Verdict.UNKNOWN,) * len(obligation.query.failures), reason=reason)


def outcome_of(
    obligation: Obligation, result: Result, witness: Witness | None, failed: Set[int]
) -> Outcome:
    """A prover's result, with its confirmed witness and the rows that any such made fail."""
    outcome = Outcome(
        result.verdict,
        witness,
        rows=(Verdict.UNKNOWN,) * len(obligation.query.failures),
        seconds=result.seconds,
        reason="" if result.verdict in DECIDED else result.reason,
        trusted=result.trusted,
        subproblems=result.subproblems,
    )
    if result.count is not None and len(result.count.rows) == len(outcome.rows):
        rival = obligation.source.rival
        if any(result.count.rows[row] is Verdict.VALID for row in failed):
            return _broken(outcome, CONTRADICTED)
        outcome.lower = int(result.count.lower)
        outcome.rows = tuple(
            Verdict.UNKNOWN if verdict is Verdict.INVALID and row not in failed else verdict
            for row, verdict in enumerate(result.count.rows)
        )
        outcome.cores = tuple(
            tuple((int(row), rival(atom)) for row, atom in core) for core in result.count.cores
        )
    return checked(outcome)


def checked(outcome: Outcome) -> Outcome:
    """The outcome, or `Failure` if its own witness does not bear it out."""
    witness = outcome.witness
    violated = witness is not None and witness.violates
    if outcome.verdict is Verdict.INVALID and not violated:
        return _broken(outcome, "the prover's counterexample was not confirmed")
    if (
        (outcome.verdict is Verdict.VALID and violated)
        or outcome.lower > outcome.upper
        or (witness and any(outcome.rows[row] is Verdict.VALID for row in witness.failures))
    ):
        return _broken(outcome, CONTRADICTED)
    if violated and outcome.verdict in (Verdict.UNKNOWN, Verdict.TIMEOUT):
        return replace(outcome, verdict=Verdict.INVALID, reason="")
    return outcome


def _broken(outcome: Outcome, reason: str) -> Outcome:
    return Outcome(Verdict.FAILURE, rows=(Verdict.UNKNOWN,) * len(outcome.rows), reason=reason)


def merged(old: Outcome, new: Outcome) -> Outcome:
    """The best of two outcomes for one query. Each is sound by itself, so their facts add up."""
    if old.verdict is Verdict.FAILURE:
        return old
    # A prover that was caught in a false proof loses its earlier proofs for that query too.
    if new.reason == CONTRADICTED or (not new.rows and old.verdict not in DECIDED):
        return new
    witnesses = filter(None, (new.witness, old.witness))
    rows = list(zip(old.rows, new.rows, strict=True))
    if any(before is not now and before in DECIDED and now in DECIDED for before, now in rows):
        return _broken(new, CONTRADICTED)
    verdict = old.verdict if old.verdict in DECIDED else new.verdict
    return checked(
        replace(
            new,
            verdict=verdict,
            reason=new.reason if new.verdict in (verdict, Verdict.FAILURE) else "",
            witness=max(witnesses, key=lambda w: (w.violates, len(w.failures)), default=None),
            lower=max(old.lower, new.lower),
            rows=tuple(before if before in DECIDED else now for before, now in rows),
            cores=old.cores if old.lower > new.lower else new.cores,
            trusted=new.trusted or old.trusted,
        )
    )
