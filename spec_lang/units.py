"""A `.nnet` file has raw units and normalised ones. A goal must not mistake one for the other."""

from collections.abc import Iterable, Iterator

from caisar.models.nnet import NormalisedNetwork
from caisar.nir import boxes
from caisar.nir.errors import InputError
from caisar.nir.evaluate import enclose
from caisar.nir.graph import Graph
from caisar.nir.query import Query
from caisar.spec_lang.explanations import executions
from caisar.spec_lang.goal import Claim

_RULE = "inputs are `(x - mean) / range`, and outputs `(y - mean) / range`"


def unit_warnings(claim: Claim, models: Iterable[Graph]) -> list[str]:
    """Inputs that make sense in raw units alone are an error. Of outputs, one cannot tell."""
    networks = [model for model in dict.fromkeys(models) if isinstance(model, NormalisedNetwork)]
    for query in _queries(claim) if networks else ():
        _require_normalised(query)
    return [
        f"{network.name} is verified in normalised units: {_RULE}; a theory can choose, with"
        " `in_raw_units m` or `in_normalised_units m`"
        for network in networks
    ]


def _queries(claim: Claim) -> Iterator[Query]:
    for part in claim.parts:
        yield from _queries(part) if isinstance(part, Claim) else [part.query]


def _require_normalised(query: Query) -> None:
    rows = None if query.row is None else query.row[None]
    around = boxes.outer(query.box, rows)
    for run, model in executions(query.violation, *query.failures):
        if isinstance(model, NormalisedNetwork):
            [given] = enclose(run.arguments, around, rows)
            if (index := model.raw_input(given.lower[0], given.upper[0])) is not None:
                raise InputError(
                    model.name,
                    f"input {index} is given in the header's raw units, not in normalised ones",
                    f"in a theory, write `in_raw_units m`; elsewhere, normalise: {_RULE}",
                )
