"""The Neural Intermediate Representation: graphs, queries, results and their meaning."""
