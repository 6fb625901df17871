"""Exact reasoning from proved cores to verdicts and counts."""
