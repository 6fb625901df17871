"""The paper's MILP over planes and cores, and the checked cores that stand in for its optimum.

The solver gives a worst case: a point, and rows that may all fail there. It is then proved that no
more rows can fail, by finding a core within each larger set that the counter still allows.
"""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.paper.conflicts import conflicts
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.paper.solvers import Program, solve
from caisar.nir.formula import AtLeast, Formula, subformulas

_ROWS_A_POOL = 48
_SOLVER_SHARE, _SOLVER_SECONDS = 0.1, 3.0


def settle(ledger: Ledger, clock: Clock) -> None:
    """Draw from the planes all that they show, as far as time allows."""
    counter, violation = ledger.counter, ledger.problem.query.violation
    if ledger.problem.query.failures and not counter.pools:
        rows = ledger.open_rows
        counter.form_pools([rows[k : k + _ROWS_A_POOL] for k in range(0, len(rows), _ROWS_A_POOL)])
    for pool in range(len(counter.pools)):
        _settle_pool(ledger, pool, clock.within(clock.left() / (len(counter.pools) - pool)))
    if ledger.findings.threshold is None and not _most_together(ledger, [violation], clock):
        _refute_all(ledger, lambda _: next(iter(ledger.ways(violation, 1)), Term()), clock)


def _settle_pool(ledger: Ledger, pool: int, clock: Clock) -> None:
    counter, safe = ledger.counter, ledger.findings.safe
    failures = [ledger.rows[row] for row in counter.pools[pool] if row not in safe]
    most = _most_together(ledger, failures, clock)

    def too_many(rng: np.random.Generator) -> Term:
        case = counter.worst_case(pool, ledger.bounds, rng)
        return Term().union(*case.values()) if len(case) > most else Term()

    _refute_all(ledger, too_many, clock)


def _refute_all(
    ledger: Ledger, propose: Callable[[np.random.Generator], Term], clock: Clock
) -> None:
    """Find cores within the proposals, until the planes allow one."""
    allowed, assumed = threading.Event(), set(ledger.problem.constraints())

    def refute(stream: int) -> None:
        rng = np.random.default_rng([ledger.work.settings.seed, stream])
        while not allowed.is_set() and not ledger.is_over(clock):
            term = propose(rng)
            planes = ledger.planes_of(term | assumed) if term else []
            cores = conflicts(planes, clock) if planes else []
            for core in cores:
                ledger.add_core(core)
            if not cores:
                allowed.set()

    ledger.each(refute, range(ledger.work.threads), clock)


def _most_together(ledger: Ledger, formulas: Sequence[Formula], clock: Clock) -> int:
    """How many of the formulas the solver can make true at one point of the relaxation."""
    if not formulas or ledger.is_over(clock):
        return 0
    work, program = ledger.work, encode(ledger, formulas)
    clock = clock.within(min(_SOLVER_SHARE * clock.left(), _SOLVER_SECONDS))
    if (x := solve(program, work.settings.milp, clock, work.threads)) is None:
        return 0
    if work.settings.attack:
        ledger.findings.offer(x[: program.reals])
    return round(float(program.gain @ x))


def encode(ledger: Ledger, formulas: Sequence[Formula]) -> Program:
    """The inputs, then a binary for each subformula that can be 1 only where it may be true."""
    problem, assumption = ledger.problem, ledger.problem.query.assumption
    inputs, parts = len(problem.middle), list(subformulas([assumption, *formulas]))
    place = {part: k for k, part in enumerate(parts)}
    atoms = {problem.number[f]: k for f, k in place.items() if not isinstance(f, AtLeast)}
    planes = ledger.planes_of(atoms.keys() - problem.known.keys())
    rows: list[tuple[dict[int, float], float]] = []
    slopes = np.zeros((len(planes), inputs))
    for plane, slope in zip(planes, slopes, strict=True):
        # Where its atom is false, the plane may be as high as it ever gets.
        scale = plane.reach + abs(plane.bias) or 1.0
        slope[:] = plane.slope / scale
        highest = max(plane.reach + plane.bias, 0.0)
        rows.append(({atoms[plane.atom]: highest / scale}, (highest - plane.bias) / scale))
    for gate in (part for part in parts if isinstance(part, AtLeast)):
        weights = {place[p]: -float(w) for p, w in zip(gate.parts, gate.weights, strict=True)}
        rows.append(({place[gate]: gate.threshold, **weights}, 0))
    false = [Term([atom]) for atom in atoms if problem.known.get(atom) is False]
    for core in {*false, *ledger.findings.cores}:
        if core <= atoms.keys():
            rows.append(({atoms[atom]: 1 for atom in core}, len(core) - 1))
    rows.append(({place[assumption]: -1}, -1))
    on_parts = sparse.lil_array((len(rows), len(parts)))
    for row, (entries, _) in enumerate(rows):
        on_parts[row, list(entries)] = list(entries.values())
    on_inputs = sparse.csr_array(slopes)
    on_inputs.resize(len(rows), inputs)
    gain = np.bincount([inputs + place[f] for f in formulas], minlength=inputs + len(parts))
    matrix = sparse.hstack([on_inputs, on_parts], format="csr")
    return Program(gain.astype(float), matrix, np.array([r[1] for r in rows], float), inputs)
