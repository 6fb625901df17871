"""SMT solvers, for small models. Why3 turns our theory into each solver's dialect.

We run the solver ourselves, to read its model exactly, and since a Why3 older than the solver
does not detect it.
"""

import logging
import re
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from caisar.backends.external import whyml
from caisar.backends.external.base import Attempt, OutsideProver
from caisar.backends.external.catalogue import WHY3, Solver
from caisar.backends.external.folding import nodes_of
from caisar.backends.external.programs import complaint
from caisar.nir import graph as nir
from caisar.nir.arrays import Exact
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict

MAX_TERMS = 50_000
# Solvers know arithmetic already, and with quantified axioms about it they never answer `sat`.
_WITHOUT_AXIOMS = """
theory int.Int remove allprops end
theory real.Real remove allprops end
theory real.FromInt remove allprops syntax function from_int "(to_real %1)" end
"""
log = logging.getLogger("caisar.ProverSpec")


@dataclass(frozen=True)
class SolverProver(OutsideProver):
    solver: Solver

    def refusal(self, query: Query) -> str | None:
        terms = 0
        for node in [*nodes_of(query), *nir.walk(nir.inline([query.box.lower, query.box.upper]))]:
            operator = node.operator
            if isinstance(operator, nir.Map) and operator.curve not in whyml.CURVES:
                return f"{self.name} cannot be given the function {operator.curve.name.lower()}"
            terms += operator.matrix.size if isinstance(operator, nir.Linear) else node.size
        if terms > MAX_TERMS:
            return f"{self.name} is for small models: this has {terms:,} terms, over {MAX_TERMS:,}"
        return None

    def decide(self, attempt: Attempt) -> Result:
        names = whyml.input_names(attempt.query)
        with tempfile.TemporaryDirectory(prefix="caisar-") as folder:
            status, output = self._solve(Path(folder), attempt, names)
        # After `unsat`, solvers complain that there is no model. A complaint before it is a fault.
        answer = re.search(r"^(unsat|sat|unknown|timeout|\(error.*)$", output, re.MULTILINE)
        if answer and answer[1] == "unsat":
            return self.proved()
        if answer and answer[1] in ("sat", "unknown"):
            reason = f"{self.name} answered {answer[1]}, with no point that holds on the goal"
            found = attempt.refutation(_point(output, names))
            return found or Result(Verdict.UNKNOWN, reason=reason)
        attempt.limit.seconds_left()
        return Result(Verdict.FAILURE, reason=complaint(self.name, status, output))

    def _solve(self, folder: Path, attempt: Attempt, names: list[str]) -> tuple[int, str]:
        theory = whyml.theory(attempt.query)
        log.debug("%s", theory)
        (folder / "goal.mlw").write_text(theory)
        (folder / "why3.conf").write_text("")  # Whatever the user has set up plays no part.
        (folder / "plain.drv").write_text(_WITHOUT_AXIOMS)
        drivers = ["-D", "./plain.drv", "-D", self.solver.driver]
        translate = ["prove", "-C", "why3.conf", *drivers, "-o", ".", "goal.mlw"]
        status, output = WHY3.run(translate, folder, attempt.limit)
        problem = next(folder.glob("*.smt2"), None)
        if status or problem is None:
            return status, f"why3: {' '.join(output.split())}"
        with problem.open("a") as file:
            file.write(f"\n(get-value ({' '.join(names)}))\n")
        seconds = attempt.limit.whole_seconds()
        fields = {"file": problem.name, "seconds": seconds, "milliseconds": 1000 * seconds}
        arguments = [argument.format_map(fields) for argument in self.solver.arguments]
        return self.solver.program.run(arguments, folder, attempt.limit)


def _point(output: str, names: list[str]) -> Exact | None:
    """Solvers write a rational with `-` and `/` in either order. A root is not read."""
    terms = dict(re.findall(r"\((input\d+x)\s+((?:[-/\d.\s)]|\((?!input))+)", output))
    point = []
    for name in names:
        numbers = [Fraction(text) for text in re.findall(r"\d+(?:\.\d+)?", terms.get(name, ""))]
        if len(numbers) not in (1, 2) or 0 in numbers[1:]:
            return None
        size = numbers[0] / numbers[1] if len(numbers) == 2 else numbers[0]
        point.append(-size if "-" in terms[name] else size)
    return np.array(point, dtype=object)
