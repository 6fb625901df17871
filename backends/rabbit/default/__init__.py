"""The default strategy: what to try next, on one formula or on a count."""
