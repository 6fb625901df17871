"""How large a theory may be. docs/language.md lists the same figures."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

SOURCE_BYTES = 2_000_000
NESTING = 1_000
CALL_DEPTH = 1_000
STEPS = 1_000_000
STEPS_PER_TERM = 10
"""What an operation on symbolic numbers counts for."""
RANGE = 1_000_000
"""The values of one integer quantifier, and the elements of one vector."""
ELEMENTS = 100_000_000
"""The same, over a whole goal."""
NUMBER_BITS = 20_000
LITERAL_CHARACTERS = 1_200
TYPE_SIZE = 2_000
CASES = 64
"""The boxes into which a union is split. A larger union stays in the formula."""

_PYTHON_FRAMES = 12_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for the walks over syntax, which recurse a few frames for each level of nesting."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _PYTHON_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
