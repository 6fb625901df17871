"""From a goal's tally to its result, in the terms of the goal as written."""

from collections.abc import Iterator
from itertools import islice

from caisar.nir.result import Verdict
from caisar.results import Bracket, Example, GoalResult, RowResult, Values
from caisar.scheduling.outcome import DECIDED
from caisar.scheduling.tally import Gate, Leaf, Tally

MAX_EXAMPLES = 8


def summarise(tally: Tally, clean: int | None) -> GoalResult:
    goal, counter, verdict = tally.goal, tally.counter, tally.root.verdict
    outcomes = [leaf.outcome for leaf in tally.root.leaves()]
    culprits = list(islice(_culprits(tally.root), MAX_EXAMPLES))
    if not culprits and counter is not None:
        culprits = list(islice(_below_total(counter), MAX_EXAMPLES))
    shown = culprits[0] if culprits else None
    # In a count of independent rows, one row's witness says nothing of the others.
    backs_goal = verdict is Verdict.INVALID or shown is counter
    # A decided goal needs no reason, but a prover that broke on the way is news.
    reasons = (
        o.fault if verdict in DECIDED or o.verdict is not verdict else o.reason for o in outcomes
    )
    bracket = tally.bracket()
    return GoalResult(
        goal.theory,
        goal.name,
        verdict,
        seconds=tally.seconds,
        count=Bracket(*bracket) if bracket else None,
        witness=_variables(shown) if backs_goal else None,
        rows=_rows(counter),
        cores=counter.outcome.cores if isinstance(counter, Leaf) else (),
        clean=clean,
        history=tuple(tally.history),
        failing_row=shown.obligation.row if shown and backs_goal else None,
        explanation=_explanation(shown) if backs_goal else (),
        reason=next(filter(None, reasons), ""),
        trusted=", ".join(sorted({outcome.trusted for outcome in outcomes} - {""})),
        subproblems=sum(outcome.subproblems for outcome in outcomes),
        warnings=goal.warnings,
        feature_names=goal.feature_names,
        examples=tuple(islice((e for leaf in culprits for e in _examples(leaf)), MAX_EXAMPLES)),
    )


def _culprits(part: Gate | Leaf) -> Iterator[Leaf]:
    """The queries whose witnesses refute the part."""
    if isinstance(part, Leaf):
        if part.verdict is Verdict.INVALID:
            yield part
    elif part.decision is Verdict.INVALID:
        for inner in part.parts:
            yield from _culprits(inner)


def _below_total(counter: Gate | Leaf) -> Iterator[Leaf]:
    """The queries whose witnesses bring the count's upper end down."""
    if isinstance(counter, Gate):
        for part in counter.parts:
            yield from _culprits(part)
    elif counter.outcome.witness is not None:
        yield counter


def _rows(counter: Gate | Leaf | None) -> tuple[RowResult, ...]:
    if counter is None:
        return ()
    if isinstance(counter, Leaf):
        outcome = counter.outcome
        failed = outcome.witness.failures if outcome.witness else frozenset()
        return tuple(
            RowResult(row, Verdict.INVALID if row in failed else verdict)
            for row, verdict in enumerate(outcome.rows)
        )
    return tuple(
        RowResult(row, part.verdict, _variables(next(_culprits(part), None)))
        for row, part in enumerate(counter.parts)
    )


def _variables(leaf: Leaf | None) -> Values | None:
    if leaf is None or leaf.outcome.witness is None:
        return None
    return leaf.obligation.source.variables(leaf.obligation.query, leaf.outcome.witness.point)


def _explanation(leaf: Leaf | None) -> tuple[str, ...]:
    if leaf is None or leaf.outcome.witness is None:
        return ()
    return tuple(leaf.obligation.source.explain(leaf.obligation.query, leaf.outcome.witness))


def _examples(leaf: Leaf) -> Iterator[Example]:
    source, query, witness = leaf.obligation.source, leaf.obligation.query, leaf.outcome.witness
    assert witness is not None
    after = source.model_inputs(query, witness.point)
    origin = source.unperturbed(query)
    before = None if origin is None else source.model_inputs(query, origin)
    one_run_a_row = len(after) == len(query.failures)
    for run in sorted(witness.failures) if one_run_a_row else range(len(after)):
        row = run if one_run_a_row else leaf.obligation.row
        yield Example(row, None if before is None else before[run], after[run])
