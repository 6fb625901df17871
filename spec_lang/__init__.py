"""The specification languages, compiled to `nir.Query`."""
