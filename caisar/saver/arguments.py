"""SAVer's command line, which is positional and so no job for an option parser."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from caisar.nir.errors import InputError

USAGE = """\
Usage: caisar saver MODEL DATA [DOMAIN] [REGION ...] [--counterexamples_file FILE]

DOMAIN  interval (default)  a range for each kernel value
        raf                 linear bounds
        hybrid              linear and quadratic bounds, and splits of the region
REGION  l_inf [EPS]         each feature moves by EPS (default 0.01), within [0, 1]
        frame EPS WIDTH HEIGHT FRAME_WIDTH FRAME_HEIGHT
                            the same, for the border of an image only
        from_file FILE      a lower and an upper bound for each feature of each row"""

_DOMAINS = ("interval", "raf", "hybrid")
_PARAMETERS = {
    "l_inf": "EPS",
    "frame": "EPS WIDTH HEIGHT FRAME_WIDTH FRAME_HEIGHT",
    "from_file": "FILE",
}
_COUNTEREXAMPLES = ("--counterexamples_file", "--counterexamples-file")
_PLACE = "caisar saver"


@dataclass(frozen=True)
class Arguments:
    model: str
    data: str
    domain: str
    epsilon: float
    frame: tuple[int, ...] = ()
    """The image's width and height, then the frame's."""
    bounds_file: str | None = None
    counterexamples: str | None = None


def parse_arguments(argv: Sequence[str]) -> Arguments:
    words, counterexamples = _without_options(argv)
    if len(words) < 2:
        raise InputError(_PLACE, "a model and a dataset are needed", excerpt=USAGE)
    model, data, domain, region, *given = words + ["", "", "interval", "l_inf"][len(words) :]
    if domain not in _DOMAINS:
        raise InputError(_PLACE, f"unknown domain `{domain}`", f"use {', '.join(_DOMAINS)}")
    if region not in _PARAMETERS:
        raise InputError(_PLACE, f"unknown region `{region}`", f"use {', '.join(_PARAMETERS)}")
    given = given or (["0.01"] if region == "l_inf" else [])
    if len(given) != len(_PARAMETERS[region].split()):
        problem = f"`{region}` is given {len(given)} parameters"
        raise InputError(_PLACE, problem, f"write {region} {_PARAMETERS[region]}")
    if region == "from_file":
        return Arguments(model, data, domain, 0.0, (), given[0], counterexamples)
    frame = tuple(map(_size, given[1:]))
    return Arguments(model, data, domain, _epsilon(given[0]), frame, None, counterexamples)


def _without_options(argv: Sequence[str]) -> tuple[list[str], str | None]:
    words, counterexamples = [], None
    rest = iter(argv)
    for word in rest:
        if word in _COUNTEREXAMPLES:
            if (counterexamples := next(rest, None)) is None:
                raise InputError(_PLACE, f"`{word}` needs the name of a file")
        elif word.startswith("--"):
            raise InputError(_PLACE, f"unknown option `{word}`", excerpt=USAGE)
        else:
            words.append(word)
    return words, counterexamples


def _epsilon(word: str) -> float:
    try:
        epsilon = float(word)
    except ValueError:
        epsilon = math.nan
    if not 0 <= epsilon < math.inf:
        raise InputError(_PLACE, f"EPS is `{word}`", "give a number from 0 up, such as 0.01")
    return epsilon


def _size(word: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) < 10):
        raise InputError(
            _PLACE, f"a size of the frame is `{word}`", "give a whole number of pixels"
        )
    return int(word)
