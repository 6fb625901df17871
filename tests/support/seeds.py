"""The seeds of random tests. `CAISAR_TEST_SEEDS=1000:1200` runs each on that range instead."""

import os

import pytest


def seeded(count):
    """Runs a test for each `seed`: by default the first `count`."""
    start, _, stop = os.environ.get("CAISAR_TEST_SEEDS", f"0:{count}").partition(":")
    return pytest.mark.parametrize("seed", range(int(start), int(stop)))
