"""Whether there is a GPU, and which trees are worth sending to it."""

from __future__ import annotations

import ctypes
import logging
import sys
import threading
from typing import TYPE_CHECKING

from caisar.nir.errors import InputError

if TYPE_CHECKING:
    from caisar.backends.rabbit.clock import Clock
    from caisar.backends.rabbit.gpu.search import Searcher
    from caisar.backends.rabbit.search.ascent import Pace
    from caisar.backends.rabbit.splitting.tree import Tree

_VISITS_TO_LOAD = 30_000
"""Under `auto`, torch is loaded once some tree has grown so large: loading takes seconds."""
_VISITS_TO_MOVE = 2_000
_SECONDS_TO_MOVE = 0.1
"""Smaller trees and shorter slices do not repay the copies to and from the device."""


class Device:
    """It serves one tree at a time. The threads that find it busy go on with their own cores.

    One that is absent or has failed stays busy for good.
    """

    def __init__(self, searcher: Searcher | None = None) -> None:
        """Without a searcher, as under `auto`, the device is optional and is loaded on demand."""
        self._searcher, self._busy = searcher, threading.Lock()
        self._optional = searcher is None

    def search(self, tree: Tree, clock: Clock, pace: Pace) -> bool:
        """Work on the tree for as long as that helps. False if it was left as it is."""
        visits = tree.tally.visited.sum()
        enough = _VISITS_TO_MOVE if self._searcher else _VISITS_TO_LOAD
        if visits < enough or clock.left() < _SECONDS_TO_MOVE or not self._busy.acquire(False):
            return False
        if self._searcher is None:
            threading.Thread(target=self._load, daemon=True).start()
            return False
        try:
            served = self._searcher.search(tree, clock, pace)
        except RuntimeError as error:
            if not self._optional:
                raise
            logging.getLogger("caisar").warning("going on without the GPU: %s", error)
            return False
        self._busy.release()
        return served

    def _load(self) -> None:
        try:
            self._searcher = _searcher("cuda")
        except (InputError, RuntimeError):
            return
        self._busy.release()


def choose_device(name: str) -> Device | None:
    if name == "auto":
        return Device()
    return None if name == "cpu" else Device(_searcher(name))


def _searcher(name: str) -> Searcher:
    kind, colon, number = name.partition(":")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise InputError("--device", f"no device `{name}`", "use auto, cpu, cuda or cuda:N")
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise InputError("--device", "this machine has no NVIDIA driver", "use cpu") from None
    from caisar.backends.rabbit.gpu.search import on_cuda

    return on_cuda(int(number or 0))
