"""Prove properties of neural networks and SVMs, or get a confirmed counterexample."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caisar.api import verify, verify_vnnlib
    from caisar.nir.errors import CaisarError, InputError
    from caisar.nir.result import Verdict
    from caisar.options import Options
    from caisar.results import GoalResult, Report
    from caisar.theories import check

__version__ = "0.1.0"
__all__ = [
    "CaisarError",
    "GoalResult",
    "InputError",
    "Options",
    "Report",
    "Verdict",
    "check",
    "verify",
    "verify_vnnlib",
]

# Names load on first use, so that `import caisar` and `caisar check` do not pay for numpy.
_HOMES = {
    "CaisarError": "nir.errors",
    "GoalResult": "results",
    "InputError": "nir.errors",
    "Options": "options",
    "Report": "results",
    "Verdict": "nir.result",
    "check": "theories",
    "verify": "api",
    "verify_vnnlib": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'caisar' has no attribute {name!r}")
    return getattr(import_module(f"caisar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
