"""Prove properties of neural networks and SVMs, or get a confirmed counterexample."""
