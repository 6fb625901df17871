"""Prove properties of neural networks and SVMs, or get a confirmed counterexample."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caisar.api import verify as verify
    from caisar.api import verify_vnnlib as verify_vnnlib
    from caisar.measures.accuracy import accuracy as accuracy
    from caisar.measures.accuracy_report import AccuracyReport as AccuracyReport
    from caisar.measures.radius import RadiusReport as RadiusReport
    from caisar.measures.radius import radius as radius
    from caisar.measures.setup import Groups as Groups
    from caisar.measures.setup import Setup as Setup
    from caisar.models.sklearn_models import save_sklearn as save_sklearn
    from caisar.nir.errors import InputError as InputError
    from caisar.nir.result import Verdict as Verdict
    from caisar.options import Options as Options
    from caisar.results import GoalResult as GoalResult
    from caisar.results import Progress as Progress
    from caisar.results import Report as Report
    from caisar.theories import check as check

__version__ = "0.1.0"
# In a checkout, this folder hides the installed package, which also holds `nir` and the others.
__path__ = extend_path(__path__, __name__)

# Names load on first use, so that `import caisar` and `caisar check` do not pay for numpy.
_HOMES = {
    "AccuracyReport": "measures.accuracy_report",
    "GoalResult": "results",
    "Groups": "measures.setup",
    "InputError": "nir.errors",
    "Options": "options",
    "Progress": "results",
    "RadiusReport": "measures.radius",
    "Report": "results",
    "Setup": "measures.setup",
    "Verdict": "nir.result",
    "accuracy": "measures.accuracy",
    "check": "theories",
    "radius": "measures.radius",
    "save_sklearn": "models.sklearn_models",
    "verify": "api",
    "verify_vnnlib": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'caisar' has no attribute {name!r}")
    return getattr(import_module(f"caisar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
