"""Branch and bound on a GPU. Only `device` may be imported without loading torch."""
