"""Provers. They see a `nir.Query` and nothing else."""
