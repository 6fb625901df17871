"""Compiled goals, for people to look at and for other tools to read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from caisar.nir.errors import InputError
from caisar.nir.formula import atoms
from caisar.reports.witnesses import file_name
from caisar.scheduling.tally import Tally

MAX_EXPORTED = 1000


def outline(tally: Tally) -> str:
    queries = [leaf.obligation.query for leaf in tally.root.leaves()]
    claim = tally.goal.claim
    text = f"{tally.goal.name}: {claim.needed} of {len(claim.parts)} parts, {len(queries)} queries"
    for query in queries[:1]:
        text += (
            f"; the first has {query.box.size} variables ({len(query.box.integral)} whole),"
            f" {len(atoms(query.assumption))} atoms in its assumption,"
            f" {len(atoms(query.violation))} in its violation, and {len(query.failures)} failures"
        )
    return text


def export(tallies: Sequence[Tally], folder: Path) -> None:
    """Each query as `THEORY.GOAL.N.onnx` and `.vnnlib`. Strict comparisons become weak ones."""
    from caisar.backends.external.folding import Untranslatable, fold
    from caisar.backends.external.verifiers import vnnlib
    from caisar.nir.export import to_onnx

    queries = [
        (file_name(tally.goal.theory, tally.goal.name, str(index)), leaf.obligation.query)
        for tally in tallies
        for index, leaf in enumerate(tally.root.leaves())
    ]
    if len(queries) > MAX_EXPORTED:
        problem = f"{len(queries)} queries are above the limit of {MAX_EXPORTED}"
        raise InputError("--onnx-out-dir", problem, "select fewer goals or rows")
    try:
        folder.mkdir(exist_ok=True)
        for name, query in queries:
            folded = fold(query)
            (folder / f"{name}.onnx").write_bytes(to_onnx(folded.graph).SerializeToString())
            (folder / f"{name}.vnnlib").write_text(
                vnnlib(folded, np.zeros(folded.graph.output.size))
            )
    except (OSError, OverflowError, Untranslatable) as error:
        raise InputError("--onnx-out-dir", f"the queries cannot be written: {error}") from None
