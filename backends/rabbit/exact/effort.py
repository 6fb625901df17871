"""When to give up."""

from caisar.backends.rabbit.clock import Clock

MAX_TERMS = 10_000_000
"""Products of integers spent on turning a graph into affine forms."""
MAX_VARIABLES = 1200
MAX_CHOICES = 200
"""Neurons whose piece is not known, after those with the same form were merged."""


class GiveUp(Exception):
    """The time is up, or the graph is beyond this procedure."""


class Alarm(Clock):
    def check(self) -> None:
        if self.expired():
            raise GiveUp
