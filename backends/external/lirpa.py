"""auto_LiRPA's linear bounds, in float64 and in this process. It proves, and finds no witnesses."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from operator import add

import numpy as np
import torch
from scipy import sparse

from caisar.backends.external.base import Attempt, OutsideProver
from caisar.backends.external.folding import margins, nodes_of, wanted
from caisar.backends.external.tolerance import tolerance
from caisar.backends.external.verifiers import dense_obstacle
from caisar.nir import boxes, traversal
from caisar.nir import graph as nir
from caisar.nir.arrays import Exact, Floats, Integers
from caisar.nir.curves import Curve
from caisar.nir.errors import InputError
from caisar.nir.evaluate import values
from caisar.nir.formula import atoms, truth
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict

_METHODS = {"ibp": ["IBP"], "crown": ["CROWN"], "alpha-crown": ["CROWN", "alpha-CROWN"]}
_DEFAULT = "alpha-crown"
_BINARY: dict[type[nir.Operator], Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    nir.Add: torch.add,
    nir.Subtract: torch.sub,
    nir.Multiply: torch.mul,
    nir.Divide: torch.div,
    nir.Maximum: lambda a, b: b + torch.relu(a - b),
    nir.Minimum: lambda a, b: b - torch.relu(b - a),
}


@dataclass(frozen=True)
class LirpaProver(OutsideProver):
    def __post_init__(self) -> None:
        if self._altern not in _METHODS:
            problem = f"{self.name} has no strategy `{self.settings.altern}`"
            raise InputError("--prover-altern", problem, f"use one of {', '.join(_METHODS)}")

    @property
    def _altern(self) -> str:
        given = (self.settings.altern or _DEFAULT).lower()
        return _DEFAULT if given == "acas" else given

    def refusal(self, query: Query) -> str | None:
        found = dense_obstacle(nodes_of(query))
        return found and f"{self.name} cannot be given {found}"

    def decide(self, attempt: Attempt) -> Result:
        query = attempt.query
        if found := attempt.refutation(boxes.exact_centre(query.box, query.row)):
            return found
        formula, box = wanted(query), boxes.outer(query.box, query.row)[0]
        tests = atoms(formula)
        graph = margins(tests, query)
        slack = tolerance(graph, box)
        for method in _METHODS[self._altern]:
            upper = upper_bounds(graph, box, method, attempt.limit.seconds_left())
            false = {atom: False for atom, no in zip(tests, upper < -slack, strict=True) if no}
            if truth([formula], false.get) == [False]:
                return self.proved()
        return Result(Verdict.UNKNOWN, reason=f"the bounds of {self.name} are too loose to tell")


def upper_bounds(graph: nir.Graph, box: Interval, method: str, seconds: float) -> Floats:
    """`seconds` ends the optimisation of alpha-CROWN; one pass of bounds cannot be cut short."""
    lower, upper = (torch.tensor(end[None]) for end in (box.lower, box.upper))
    default = torch.get_default_dtype()
    with warnings.catch_warnings(record=True), contextlib.redirect_stdout(io.StringIO()):
        lirpa = import_module("auto_LiRPA")
        torch.set_default_dtype(torch.float64)  # It makes its own tensors of the default type.
        try:
            options = {"optimize_bound_args": {"max_time": seconds}}
            bounded = lirpa.BoundedModule(_Module(graph), lower, bound_opts=options)
            region = lirpa.PerturbationLpNorm(x_L=lower, x_U=upper)
            x = lirpa.BoundedTensor((lower + upper) / 2, region)
            bounds = bounded.compute_bounds(x=(x,), method=method, bound_lower=False)[1]
        finally:
            torch.set_default_dtype(default)
    return np.asarray(bounds.detach().numpy()[0], dtype=np.float64)


def _as_products(node: nir.Node) -> nir.Node:
    """auto_LiRPA fails on some gathers, and on a concatenation with the input or a constant."""
    if isinstance(node.operator, nir.Take):
        choice = sparse.eye_array(node.arguments[0].size, format="csr")[node.operator.indices]
        return nir.linear(choice, node.arguments[0])
    parts = node.arguments
    if not isinstance(node.operator, nir.Concat) or all(part.arguments for part in parts):
        return node
    places = np.split(np.arange(node.size), np.cumsum([part.size for part in parts])[:-1])
    identity = sparse.eye_array(node.size, format="csc")
    pairs = zip(parts, places, strict=True)
    terms = [nir.linear(identity[:, place], part) for part, place in pairs]
    return reduce(add, (t if t.varies else nir.constant(values([t], None)[0]) for t in terms))


class _Module(torch.nn.Module):
    def __init__(self, graph: nir.Graph) -> None:
        super().__init__()
        (self._output,) = nir.rewrite([graph.output], _as_products)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return traversal.run(_Torch(), [self._output], x, None)[0]


class _Torch(traversal.Arithmetic[torch.Tensor]):
    """Only in operations for which auto_LiRPA has bounds."""

    def constant(self, values: Exact) -> torch.Tensor:
        return torch.tensor(values.astype(np.float64))

    def linear(self, operator: nir.Linear, argument: torch.Tensor) -> torch.Tensor:
        matrix = operator.matrix
        dense = torch.tensor(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())
        return torch.nn.functional.linear(argument, dense, torch.zeros(matrix.shape[0]))

    def take(self, indices: Integers, argument: torch.Tensor) -> torch.Tensor:
        return argument[:, indices]

    def concat(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(parts), dim=1)

    def binary(
        self, operator: nir.Operator, left: torch.Tensor, right: torch.Tensor
    ) -> torch.Tensor:
        return _BINARY[type(operator)](left, right)

    def curve(self, curve: Curve, argument: torch.Tensor) -> torch.Tensor:
        function: Callable[[torch.Tensor], torch.Tensor] = getattr(torch, curve.name.lower())
        return argument**2 if curve == Curve.SQUARE else function(argument)
