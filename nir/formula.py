"""Boolean structure over the signs of a graph's values. Negation is always pushed to the atoms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from caisar.nir.graph import Keyed, Node, bottom_up, digest


@dataclass(frozen=True, eq=False)
class Atom(Keyed):
    """`sign * node[index] > 0` when strict, and `>= 0` otherwise. `sign` is 1 or -1."""

    node: Node
    index: int
    strict: bool
    sign: int = 1
    key: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        detail = b"%d,%d,%d" % (self.index, self.strict, self.sign)
        object.__setattr__(self, "key", self.node.key + detail)


@dataclass(frozen=True, eq=False)
class AtLeast(Keyed):
    """The weights of the true parts add up to `threshold` or more. Weights are positive.

    `and` and `or` are the two extreme thresholds. Build it with `at_least`, which simplifies.
    """

    threshold: int
    parts: tuple[Formula, ...]
    weights: tuple[int, ...]
    key: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", digest(self.threshold, self.weights, *self.parts))

    @property
    def is_and(self) -> bool:
        return (
            sum(self.weights) - min(self.weights, default=1) < self.threshold <= sum(self.weights)
        )

    @property
    def is_or(self) -> bool:
        return 0 < self.threshold <= min(self.weights, default=1)


Formula: TypeAlias = Atom | AtLeast
TRUE = AtLeast(0, (), ())
FALSE = AtLeast(1, (), ())


def at_least(
    threshold: int, parts: Iterable[Formula], weights: Iterable[int] | None = None
) -> Formula:
    """Constants are folded, repeated parts merged, and nested `and`s and `or`s flattened."""
    parts = list(parts)
    merged: dict[Formula, int] = {}
    for part, weight in zip(parts, [1] * len(parts) if weights is None else weights, strict=True):
        if weight < 0:  # w [p] = w + |w| [not p]
            part, weight, threshold = negate(part), -weight, threshold - weight
        if part == TRUE:
            threshold -= weight
        elif weight and part != FALSE:
            merged[part] = merged.get(part, 0) + int(weight)
    if threshold <= 0 or threshold > sum(merged.values()):
        return TRUE if threshold <= 0 else FALSE
    if len(merged) == 1:
        return next(iter(merged))
    gate = AtLeast(int(threshold), tuple(merged), tuple(merged.values()))
    if not (gate.is_and or gate.is_or):
        return gate
    members = conjuncts if gate.is_and else disjuncts
    flat = tuple(dict.fromkeys(member for part in merged for member in members(part)))
    return AtLeast(len(flat) if gate.is_and else 1, flat, (1,) * len(flat))


def all_of(parts: Iterable[Formula]) -> Formula:
    parts = list(parts)
    return at_least(len(parts), parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    return at_least(1, parts)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, AtLeast) and formula.is_and else (formula,)


def disjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, AtLeast) and formula.is_or else (formula,)


def subformulas(roots: Iterable[Formula]) -> Iterator[Formula]:
    """Each formula under `roots` once, parts first."""
    return bottom_up(roots, lambda formula: formula.parts if isinstance(formula, AtLeast) else ())


def atoms(*roots: Formula) -> list[Atom]:
    return [formula for formula in subformulas(roots) if isinstance(formula, Atom)]


def replace_atoms(roots: Sequence[Formula], rule: Callable[[Atom], Formula]) -> list[Formula]:
    done: dict[Formula, Formula] = {}
    for f in subformulas(roots):
        if isinstance(f, Atom):
            done[f] = rule(f)
        else:
            done[f] = at_least(f.threshold, [done[part] for part in f.parts], f.weights)
    return [done[root] for root in roots]


def negate(formula: Formula) -> Formula:
    done: dict[Formula, Formula] = {}
    for f in subformulas([formula]):
        if isinstance(f, Atom):
            done[f] = Atom(f.node, f.index, not f.strict, -f.sign)
        else:
            missing = sum(f.weights) - f.threshold + 1
            done[f] = at_least(missing, [done[part] for part in f.parts], f.weights)
    return done[formula]


def truth(roots: Sequence[Formula], known: Callable[[Atom], bool | None]) -> list[bool | None]:
    """Three-valued evaluation: None where the known atoms leave a formula open."""
    done: dict[Formula, bool | None] = {}
    for f in subformulas(roots):
        if isinstance(f, Atom):
            done[f] = known(f)
            continue
        pairs = [(done[part], weight) for part, weight in zip(f.parts, f.weights, strict=True)]
        sure = sum(weight for state, weight in pairs if state)
        possible = sure + sum(weight for state, weight in pairs if state is None)
        done[f] = True if sure >= f.threshold else False if possible < f.threshold else None
    return [done[root] for root in roots]
