"""Folds the outcomes of queries over a goal's claim, at constant cost for each outcome."""

from __future__ import annotations

from collections.abc import Iterator

from caisar.nir.result import Verdict
from caisar.scheduling.outcome import DECIDED, Outcome, blank, merged
from caisar.spec_lang.goal import Claim, Goal, Obligation


class Leaf:
    """One query of a goal."""

    __slots__ = ("obligation", "outcome", "parent", "tally")

    def __init__(self, obligation: Obligation, parent: Gate, tally: Tally) -> None:
        self.obligation, self.parent, self.tally = obligation, parent, tally
        self.outcome = blank(obligation, Verdict.UNKNOWN)

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict

    @property
    def matters(self) -> bool:
        """Whether no claim above it is decided yet."""
        gate: Gate | None = self.parent
        while gate is not None and gate.decision is None:
            gate = gate.parent
        return gate is None

    def learn(self, outcome: Outcome) -> None:
        before = self.verdict
        self.outcome = merged(self.outcome, outcome)
        self.parent.move(before, self.verdict)

    def leaves(self) -> Iterator[Leaf]:
        yield self


class Gate:
    """A claim, with how many of its parts are proved and how many refuted."""

    def __init__(self, claim: Claim, parent: Gate | None, tally: Tally) -> None:
        self.claim, self.parent = claim, parent
        self.parts = [
            Gate(part, self, tally) if isinstance(part, Claim) else Leaf(part, self, tally)
            for part in claim.parts
        ]
        decisions = [part.decision for part in self.parts if isinstance(part, Gate)]
        self.valid, self.invalid = map(decisions.count, DECIDED)

    @property
    def decision(self) -> Verdict | None:
        if self.valid >= self.claim.needed:
            return Verdict.VALID
        return Verdict.INVALID if len(self.parts) - self.invalid < self.claim.needed else None

    @property
    def verdict(self) -> Verdict:
        if decision := self.decision:
            return decision
        found = {part.verdict for part in self.parts}
        return next((v for v in (Verdict.FAILURE, Verdict.TIMEOUT) if v in found), Verdict.UNKNOWN)

    def move(self, before: Verdict | None, after: Verdict | None) -> None:
        """Take note that one part changed its verdict."""
        decision = self.decision
        self.valid += (after is Verdict.VALID) - (before is Verdict.VALID)
        self.invalid += (after is Verdict.INVALID) - (before is Verdict.INVALID)
        if self.parent is not None and self.decision is not decision:
            self.parent.move(decision, self.decision)

    def leaves(self) -> Iterator[Leaf]:
        for part in self.parts:
            yield from part.leaves()

    def counters(self) -> Iterator[Gate | Leaf]:
        """The claims over rows and the counting queries under this one."""
        if self.claim.over_rows:
            yield self
            return
        for part in self.parts:
            if isinstance(part, Gate):
                yield from part.counters()
            elif part.obligation.query.failures:
                yield part


class Tally:
    """All that is known of one goal."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self.root = Gate(goal.claim, None, self)
        counters = list(self.root.counters())
        self.counter = counters[0] if len(counters) == 1 else None
        """What the goal's count is read from. A goal that counts twice has no one count."""
        self.seconds = 0.0
        """The time that workers spent on it."""
        self.history: list[tuple[float, int, int]] = []

    def bracket(self) -> tuple[int, int, int] | None:
        """The proved count, the count that witnesses reach, and the total."""
        if isinstance(self.counter, Gate):
            total = len(self.counter.parts)
            return self.counter.valid, total - self.counter.invalid, total
        if isinstance(self.counter, Leaf):
            outcome = self.counter.outcome
            return outcome.lower, outcome.upper, len(outcome.rows)
        return None

    def mark(self, seconds: float) -> None:
        """Add the bracket to its history, if it moved."""
        bracket = self.bracket()
        if bracket and (not self.history or self.history[-1][1:] != bracket[:2]):
            self.history.append((round(seconds, 3), bracket[0], bracket[1]))
