"""Comparisons that do not depend on the free vector are decided here, and not by a prover."""

from collections.abc import Sequence

import numpy as np

from caisar.nir.arrays import Integers
from caisar.nir.confirm import holds
from caisar.nir.evaluate import enclose
from caisar.nir.formula import FALSE, TRUE, Atom, Formula, atoms, replace_atoms
from caisar.spec_lang.context import Context


def folded(formulas: Sequence[Formula], context: Context) -> list[Sequence[Formula]]:
    """The formulas for each row. Rows on which the fixed comparisons agree share them."""
    fixed = [atom for atom in atoms(*formulas) if not atom.node.varies]
    if not fixed:
        return [formulas] * context.size
    patterns, of_row = np.unique(truths(fixed, context), axis=0, return_inverse=True)
    versions = [_decided(formulas, dict(zip(fixed, p.tolist(), strict=True))) for p in patterns]
    return [versions[pattern] for pattern in of_row.ravel()]


def truths(fixed: Sequence[Atom], context: Context) -> Integers:
    """For each row and atom: 1 if it holds, -1 if it does not, and 0 if that cannot be told."""
    nodes = list(dict.fromkeys(atom.node for atom in fixed))
    states = np.zeros((context.size, len(fixed)), np.int64)
    for span, rows in context.batches():
        found = enclose(nodes, None, rows)
        signs = {n: (e.lower > 0) * 1 - (e.upper < 0) for n, e in zip(nodes, found, strict=True)}
        batch = states[span.start : span.stop]
        for place, atom in enumerate(fixed):
            batch[:, place] = atom.sign * signs[atom.node][:, atom.index]
        for offset in np.flatnonzero((batch == 0).any(axis=1)):
            close = np.flatnonzero(batch[offset] == 0)
            row = None if rows is None else rows[offset]
            exact = holds([fixed[place] for place in close.tolist()], np.zeros(1), row)
            batch[offset, close] = [{True: 1, False: -1, None: 0}[truth] for truth in exact]
    return states


def _decided(formulas: Sequence[Formula], known: dict[Atom, int]) -> list[Formula]:
    return replace_atoms(formulas, lambda atom: {1: TRUE, -1: FALSE}.get(known.get(atom, 0), atom))
