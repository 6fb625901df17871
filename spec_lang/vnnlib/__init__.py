"""VNN-LIB 1.0 queries, as a second front end to the same goals as theories."""

from caisar.spec_lang.vnnlib.compiler import compile_vnnlib

__all__ = ["compile_vnnlib"]
