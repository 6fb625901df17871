"""Hands queries to provers within the limits, and folds their answers into verdicts."""
