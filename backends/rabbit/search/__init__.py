"""In float32, and never trusted: points and multipliers are only proposed here."""
