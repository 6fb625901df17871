"""RABBit's first stage on SVMs: bounds and attacks that work on all rows at once."""

from caisar.backends.rabbit.svm.stages import screen

__all__ = ["screen"]
