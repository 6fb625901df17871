"""Rigorous, in float64: from a graph to a system, its bounds, and the checks of multipliers."""
