"""Network verifiers that read ONNX and VNN-LIB."""

import logging
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caisar.backends.external import chain
from caisar.backends.external.base import Attempt, OutsideProver
from caisar.backends.external.catalogue import Verifier
from caisar.backends.external.folding import Folded, fold, nodes_of
from caisar.backends.external.programs import complaint
from caisar.backends.external.tolerance import tolerance
from caisar.nir import graph as nir
from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.export import to_onnx
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict

MAX_MAGNITUDE = 10**6
# nnenum refuses to start otherwise, and the others get their threads by an argument.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
log = logging.getLogger("caisar.ProverSpec")


def dense_obstacle(nodes: Sequence[nir.Node]) -> str | None:
    """What no tool that works on dense matrices of floats can be given."""
    if any(n.varies and n.operator.key == nir.Map(Curve.SIGN).key for n in nodes):
        return "a sign that is not part of a vote"
    products = [node for node in nodes if isinstance(node.operator, nir.Linear | nir.Take)]
    weights = sum(node.size * node.arguments[0].size for node in products if node.varies)
    return chain.TOO_LARGE if weights > chain.MAX_WEIGHTS else None


def vnnlib(folded: Folded, thresholds: Floats) -> str:
    """In the narrow form that every tool's parser takes: a box, and one `or` of `and`s."""
    return "\n".join(_commands(folded, thresholds)) + "\n"


def _commands(folded: Folded, thresholds: Floats) -> Iterator[str]:
    yield from (f"(declare-const X_{i} Real)" for i in range(folded.graph.input_size))
    yield from (f"(declare-const Y_{j} Real)" for j in range(len(thresholds)))
    lower, upper = _outward(folded.box.lower, -np.inf), _outward(folded.box.upper, np.inf)
    for i in range(len(lower)):
        yield f"(assert (>= X_{i} {_decimal(lower[i])}))"
        yield f"(assert (<= X_{i} {_decimal(upper[i])}))"
    tests = [[f"(>= Y_{j} {_decimal(thresholds[j])})" for j in clause] for clause in folded.clauses]
    if len(tests) == 1:
        yield from (f"(assert {test})" for test in tests[0])
    else:
        yield "(assert (or\n" + "".join(f"  (and {' '.join(both)})\n" for both in tests) + "))"


def _outward(ends: Floats, direction: float) -> Floats:
    """To float32, so that a tool which reads them as such loses no part of the box."""
    with np.errstate(over="ignore"):
        near = ends.astype(np.float32)
    inside = near > ends if direction < 0 else near < ends
    return np.where(inside, np.nextafter(near, np.float32(direction)), near).astype(np.float64)


def _decimal(value: float) -> str:
    if not math.isfinite(value):
        raise OverflowError("a value is beyond the range of float32")
    return np.format_float_positional(value, trim="0")


@dataclass(frozen=True)
class VerifierProver(OutsideProver):
    verifier: Verifier

    def refusal(self, query: Query) -> str | None:
        nodes = nodes_of(query)
        found = dense_obstacle(nodes) or (
            chain.obstacle(nodes) if self.verifier.relu_only else None
        )
        return found and f"{self.name} cannot be given {found}"

    def decide(self, attempt: Attempt) -> Result:
        with tempfile.TemporaryDirectory(prefix="caisar-") as folder:
            return self._decide_in(Path(folder), attempt)

    def _decide_in(self, folder: Path, attempt: Attempt) -> Result:
        """A proof must clear 0 by the tolerance.

        Tools return points on the edge of what they were asked, so if such a point is no witness,
        they are asked again for one that is clear of 0 on the other side.
        """
        folded = fold(attempt.query)
        graph, slack = folded.graph, tolerance(folded.graph, folded.box, self.verifier.resolution)
        if chain.obstacle(list(nir.walk([graph.output]))) is None:
            graph = chain.as_chain(graph, _outward(folded.box.lower, -np.inf))
        model = to_onnx(graph, np.float32, dense=True)
        (folder / "goal.onnx").write_bytes(model.SerializeToString())
        for name, content in self.verifier.files:
            (folder / name).write_text(content)
        for side in (-1, 1):
            status, output = self._run(folder, vnnlib(folded, side * slack), attempt)
            unsat, sat, undecided = (
                re.search(pattern, output, re.MULTILINE)
                for pattern in (self.verifier.unsat, self.verifier.sat, self.verifier.undecided)
            )
            if sat and (found := self._replay(output, attempt)):
                return found
            if unsat and not (sat or undecided or status):
                if side < 0:
                    return self._proved_if_well_scaled(graph, folded.box)
            elif not sat:
                attempt.limit.seconds_left()
                if undecided:
                    return Result(Verdict.UNKNOWN, reason=f"{self.name} gave up")
                return Result(Verdict.FAILURE, reason=complaint(self.name, status, output))
        reason = f"{self.name} answered sat, but gave no point that holds on the goal as written"
        return Result(Verdict.UNKNOWN, reason=reason)

    def _proved_if_well_scaled(self, graph: nir.Graph, box: Interval) -> Result:
        """Tools take tiny numbers for 0, and have been seen to err where huge ones magnify them."""
        numbers = [box.lower, box.upper]
        for node in nir.walk([graph.output]):
            match node.operator:
                case nir.Linear(matrix=array) | nir.Constant(values=array):
                    numbers.append(array if isinstance(array, np.ndarray) else array.data)
        if max(np.abs(array).max(initial=0) for array in numbers) <= MAX_MAGNITUDE:
            return self.proved()
        reason = f"{self.name} answered unsat, but is not trusted on numbers over {MAX_MAGNITUDE:,}"
        return Result(Verdict.UNKNOWN, reason=reason)

    def _run(self, folder: Path, query: str, attempt: Attempt) -> tuple[int, str]:
        log.debug("%s", query)
        (folder / "goal.vnnlib").write_text(query)
        (result := folder / "result.txt").write_text("")
        fields = {
            "model": "goal.onnx",
            "query": "goal.vnnlib",
            "seconds": attempt.limit.whole_seconds(),
            "threads": attempt.threads,
            "device": "cpu" if self.settings.device == "auto" else self.settings.device,
        }
        arguments = [argument.format_map(fields) for argument in self.verifier.arguments]
        status, output = self.verifier.program.run(arguments, folder, attempt.limit, _ENVIRONMENT)
        return status, f"{output}\n{result.read_text(errors='replace')}"

    def _replay(self, output: str, attempt: Attempt) -> Result | None:
        found = dict(re.findall(self.verifier.value, output, re.MULTILINE))
        try:
            point = np.array([float(found[str(i)]) for i in range(attempt.query.box.size)])
        except (KeyError, ValueError):
            return None
        return attempt.refutation(attempt.into_box(point))
