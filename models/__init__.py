"""One reader for each file format, to a `Graph` or a dataset."""
