"""Random models, queries and exact oracles that the tests share."""
