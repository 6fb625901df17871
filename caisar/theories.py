"""Theories as the API takes them. This module stays free of numpy, for `caisar check`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

Location: TypeAlias = str | os.PathLike[str]


def check(theory: Location, *, load_path: Sequence[Location] = ()) -> None:
    """Parse and type-check a theory, given as a path or as its text, or raise `InputError`."""
    from caisar.spec_lang.check import check_theory

    check_theory(as_source(theory), load_path=[Path(folder) for folder in load_path])


def as_source(theory: Location) -> Path | str:
    """A string is a theory's text if it has several lines, or ends in the word `end`."""
    if isinstance(theory, str) and ("\n" in theory or theory.rstrip().endswith(" end")):
        return theory
    return Path(theory)
