"""The outside provers, as data. Each one defined here is offered, so nothing heavy is imported."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from importlib import metadata, util
from typing import TYPE_CHECKING

from caisar.backends.external.programs import Program

if TYPE_CHECKING:
    from caisar.backends.protocol import Prover, Settings

_NUMBER = r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)"


@dataclass(frozen=True)
class Outside:
    """Called with `Settings`, it makes a prover; and it has a `version()`, as a plug-in may."""

    name: str


@dataclass(frozen=True)
class Verifier(Outside):
    """A program that reads ONNX and VNN-LIB.

    The arguments may hold {model}, {query}, {seconds}, {threads} and {device}. The patterns are
    looked for line by line in what it prints, and in `result.txt` if it writes that file.
    """

    program: Program
    arguments: tuple[str, ...]
    unsat: str
    sat: str
    undecided: str
    value: str = rf"\(X_(\d+) +{_NUMBER}\)"
    """Matches the index and the value of one input of a counterexample."""
    relu_only: bool = False
    """Whether it needs a plain chain of dense layers and ReLUs."""
    resolution: float = 1e-7
    """The width below which it may take a range for one value."""
    files: tuple[tuple[str, str], ...] = ()
    """The names and contents of other files that it needs."""

    def __call__(self, settings: Settings) -> Prover:
        from caisar.backends.external.verifiers import VerifierProver

        return VerifierProver(self.name, settings, self)

    def version(self) -> str | None:
        return self.program.version()


@dataclass(frozen=True)
class Solver(Outside):
    """An SMT solver, for which Why3 writes the problem with that driver."""

    program: Program
    driver: str
    arguments: tuple[str, ...]
    """They may hold {file}, {seconds} and {milliseconds}."""

    def __call__(self, settings: Settings) -> Prover:
        from caisar.backends.external.solvers import SolverProver

        return SolverProver(self.name, settings, self)

    def version(self) -> str | None:
        return self.program.version() if WHY3.command() else None


class _AutoLirpa(Outside):
    def __call__(self, settings: Settings) -> Prover:
        from caisar.backends.external.lirpa import LirpaProver

        return LirpaProver(self.name, settings)

    def version(self) -> str | None:
        if util.find_spec("auto_LiRPA") is None:
            return None
        return next((d.version for d in metadata.distributions(name="auto_LiRPA")), "unknown")


# nnenum's command line keeps its counterexample to itself, so its search is made to print it.
_NNENUM_SCRIPT = """
import nnenum.nnenum as cli
def telling(*problem, search=cli.enumerate_network):
    result = search(*problem)
    if "unsafe" in result.result_str:
        for index, value in enumerate(result.cinput):
            print("(X_%d %r)" % (index, float(value)))
    return result
cli.enumerate_network = telling
cli.main()
"""
_NNENUM_VERSION = "from importlib.metadata import version; print(version('nnenum'))"

MARABOU = Verifier(
    "Marabou",
    Program("CAISAR_MARABOU", "Marabou"),
    ("{model}", "{query}", "--timeout={seconds}", "--verbosity=0"),
    unsat=r"^unsat$",
    sat=r"^sat$",
    undecided=r"^(Timeout|Unknown)$",
    value=rf"^\s*x(\d+) = {_NUMBER}$",
    relu_only=True,
    resolution=1e-5,
)
NNENUM = Verifier(
    "nnenum",
    Program("CAISAR_NNENUM", sys.executable, ("-c", _NNENUM_VERSION)),
    ("-c", _NNENUM_SCRIPT, "{model}", "{query}", "{seconds}", "result.txt", "{threads}"),
    unsat=r"^holds$",
    sat=r"^violated$",
    undecided=r"^timeout$",
    relu_only=True,
)
ALPHA_BETA_CROWN = Verifier(
    "alpha-beta-CROWN",
    Program("CAISAR_ABCROWN", "abcrown.py", ()),
    (
        "--config=defaults.yaml",
        "--onnx_path={model}",
        "--vnnlib_path={query}",
        "--timeout={seconds}",
        "--device={device}",
        "--results_file=result.txt",
        "--save_adv_example",
    ),
    unsat=r"^unsat$",
    sat=r"^sat$",
    undecided=r"^timeout$",
    files=(("defaults.yaml", "general: {}"),),
)
PYRAT = Verifier(
    "PyRAT",
    Program("CAISAR_PYRAT", "pyrat", ()),
    ("--model_path", "{model}", "--property_path", "{query}", "--timeout", "{seconds}"),
    unsat=r"^\s*Result = True\b",
    sat=r"^\s*Result = False\b",
    undecided=r"^\s*Result = (Unknown|Timeout)\b",
)
AUTO_LIRPA = _AutoLirpa("auto_LiRPA")

WHY3 = Program("CAISAR_WHY3", "why3")
Z3 = Solver("Z3", Program("CAISAR_Z3", "z3"), "z3_471", ("-smt2", "-T:{seconds}", "{file}"))
CVC5 = Solver(
    "CVC5",
    Program("CAISAR_CVC5", "cvc5"),
    "cvc4_17",
    ("--lang=smt2", "--force-logic=ALL", "--produce-models", "--tlimit={milliseconds}", "{file}"),
)
