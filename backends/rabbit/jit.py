"""How kernels are compiled and cached."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from caisar.nir import curves

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled into kernels without being kernels themselves.
_ALWAYS = (curves.__file__, *(str(Path(__file__).with_name(n)) for n in ("lanes.py", "system.py")))


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk.

    numba renews its cache only when a kernel's own file changes, and would go on running the old
    code of a callee from another file. So the cache is named after every file that is reached.
    There is no `fastmath`: the rounding analysis of the checker assumes IEEE arithmetic.
    """
    files = {inspect.getfile(function), *_ALWAYS}
    for neighbour in function.__globals__.values():
        if isinstance(neighbour, numba.core.dispatcher.Dispatcher):
            files |= neighbour.py_func.reaches
    function.reaches = files  # type: ignore[attr-defined]
    content = hashlib.sha256(b"".join(map(_content, sorted(files)))).hexdigest()[:10]
    function.__qualname__ = f"{function.__name__}_{content}"
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return cast(Function, compiled(function))


@functools.cache
def _content(file: str) -> bytes:
    return Path(file).read_bytes()
