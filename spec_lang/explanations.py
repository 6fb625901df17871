"""What goes wrong at a witness, in the user's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caisar.nir import graph
from caisar.nir.arrays import Floats
from caisar.nir.confirm import holds
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, Formula, atoms
from caisar.nir.graph import Graph, Node
from caisar.nir.result import Witness

_MOST_LINES = 3
_MOST_ITEMS = 10


@dataclass(frozen=True)
class Wording:
    comparisons: tuple[tuple[str, Formula], ...]
    """Sentences on the user's own comparisons, each with the formula under which it is true."""
    classifies: bool
    """Whether the goal is about a dataset's labels."""


@dataclass(frozen=True)
class Duel:
    """An atom that says that one output of an execution is ahead of another."""

    run: Node
    model: Graph
    ahead: int
    behind: int


def duel(atom: Atom) -> Duel | None:
    if not isinstance(atom.node.operator, graph.Subtract):
        return None
    sides = [
        (side.arguments[0], int(side.operator.indices[atom.index]))
        if isinstance(side.operator, graph.Take)
        else (side, atom.index)
        for side in atom.node.arguments
    ]
    (run, ahead), (other, behind) = sides[:: atom.sign]
    if run == other and isinstance(run.operator, graph.Apply):
        return Duel(run, run.operator.model, ahead, behind)
    return None


def executions(*formulas: Formula) -> list[tuple[Node, Graph]]:
    nodes = graph.walk(dict.fromkeys(atom.node for atom in atoms(*formulas)))
    return [(node, node.operator.model) for node in nodes if isinstance(node.operator, graph.Apply)]


def of_violation(
    wording: Wording, violation: Formula, witness: Witness, row: Floats | None
) -> list[str]:
    point = witness.point.astype(np.float64)
    runs = executions(violation)
    if wording.classifies and len(runs) == 1 and (won := _winners([violation], point, row)[0]):
        best, scores = won
        ahead, behind = (_class(best.model, side) for side in (best.ahead, best.behind))
        high, low = scores[best.ahead], scores[best.behind]
        return [f"{ahead} scores {high:.6g}, against {low:.6g} for {behind}"]
    truths = holds([formula for _, formula in wording.comparisons], witness.point, row)
    lines = [text for (text, _), true in zip(wording.comparisons, truths, strict=True) if true]
    shown = runs[:_MOST_LINES]
    outputs = values([run for run, _ in shown], point, row)
    return list(dict.fromkeys(lines))[:_MOST_LINES] + [
        f"{model.name} gives [{_few([f'{y:.6g}' for y in output[0]])}]"
        for (_, model), output in zip(shown, outputs, strict=True)
    ]


def of_count(failures: Sequence[Formula], witness: Witness, row: Floats | None) -> list[str]:
    failing = sorted(witness.failures)
    if not failing:
        return []
    shown = [failures[place] for place in failing[:_MOST_ITEMS]]
    items = [str(place) for place in failing]
    for position, won in enumerate(_winners(shown, witness.point.astype(np.float64), row)):
        if won:
            items[position] += f" (as {_class(won[0].model, won[0].ahead)})"
    return [f"rows that fail at the witness: {_few(items)}"]


def _winners(
    formulas: Sequence[Formula], point: Floats, row: Floats | None
) -> list[tuple[Duel, Floats] | None]:
    """For each formula, the duel that its rival wins by most, with that execution's outputs."""
    duels = [list(filter(None, map(duel, atoms(formula)))) for formula in formulas]
    runs = list(dict.fromkeys(one.run for own in duels for one in own))
    scores = {run: output[0] for run, output in zip(runs, values(runs, point, row), strict=True)}

    def lead(one: Duel) -> float:
        return float(scores[one.run][one.ahead] - scores[one.run][one.behind])

    best = [max(own, key=lead, default=None) for own in duels]
    return [(one, scores[one.run]) if one else None for one in best]


def _class(model: Graph, index: int) -> str:
    return f"class {model.class_names[index] if model.class_names else index}"


def _few(items: Sequence[str]) -> str:
    return ", ".join([*items[:_MOST_ITEMS], *["..."] * (len(items) > _MOST_ITEMS)])
