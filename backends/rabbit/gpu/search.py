"""Lending a tree's subproblems to the device for a while, within the memory of both sides."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.gpu.batch import Batches
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.tree import MOST_BYTES, Tree
from caisar.nir.errors import InputError

_MOST_ENTRIES = 2**26
"""Of a system's matrix, made dense."""
_BYTES_A_TREE, _BYTES_IN_ALL = 0.75 * MOST_BYTES, 1.5e9
"""Wide batches make a stack deep, and it must fit in the host's memory when it comes back."""
_BATCHES_IN_ROOM = 16
_BATCHES_A_LOOK = 4


class Searcher:
    """It is for one thread at a time. On a CPU device it does the same work, for tests."""

    def __init__(self, device: torch.device, lanes: range = range(256, 8193, 256)) -> None:
        self._device, self._lanes = device, lanes
        self._served = weakref.WeakSet[Tree]()
        self._batches: Batches | None = None
        self._replay: Callable[[], None] | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        on_gpu = device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if on_gpu else None  # type: ignore[no-untyped-call]
        self._most_entries = _MOST_ENTRIES

    def search(self, tree: Tree, clock: Clock, pace: Pace) -> bool:
        """False if the tree does not suit the device. It is then left as it was."""
        system, each = tree.system, tree.stack.states[0].nbytes
        entries = system.rows * (system.inputs + system.rows)
        most = int(_BYTES_A_TREE // each)
        lanes = max((n for n in self._lanes if n * _BATCHES_IN_ROOM <= most), default=0)
        others = sum(t.stack.states[: t.size].nbytes for t in self._served if t is not tree)
        room = min(most, int((_BYTES_IN_ALL - others) // each)) - tree.size
        suits = system.neurons and not len(tree.net.smooth) and entries <= self._most_entries
        if not suits or not lanes or room < _BATCHES_A_LOOK * lanes:
            return False
        try:
            with torch.cuda.stream(self._stream):
                batches = self._batches
                if batches is None or batches.net is not tree.net or batches.pace != pace:
                    self._batches = self._replay = None
                    self._batches = batches = Batches(tree, pace, self._device, lanes, most)
                self._lend(batches, tree, room, clock)
        except torch.OutOfMemoryError:
            self._batches, self._most_entries = None, entries // 2
            return False
        self._served.add(tree)
        return True

    def _lend(self, batches: Batches, tree: Tree, room: int, clock: Clock) -> None:
        size = taken = min(tree.size, 2 * batches.lanes)
        # With more waiting on the host, it is better to refill than to run half empty.
        low = batches.lanes // 2 if taken < tree.size else 0
        batches.take(tree, taken)
        stuck = 0
        while size > low and not stuck and not clock.expired():
            count = min(_BATCHES_A_LOOK, (room + taken - size) // batches.lanes)
            if not count:
                break
            for _ in range(count):
                self._step(batches)
            size, stuck = batches.counts
        batches.give_back(tree, taken)

    def _step(self, batches: Batches) -> None:
        if self._replay is not None:
            self._replay()
        elif self._stream is None:
            batches.step()
        else:
            with _loose_products():
                batches.step()  # Libraries set themselves up in a first run, and cannot in a graph.
                self._replay = self._recorded(batches.step).replay

    def _recorded(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """A batch is a thousand small kernels, which Python cannot launch as fast as they run."""
        graph = torch.cuda.CUDAGraph()
        # The last graph is never run again, and is kept only to pass its memory on.
        pool = self._graph.pool() if self._graph else None
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        self._graph = graph
        return graph


@contextmanager
def _loose_products() -> Iterator[None]:
    """Tensor cores for the float32 search, which only proposes. float64 is not affected."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def on_cuda(index: int) -> Searcher:
    if not torch.cuda.is_available():
        problem = f"torch {torch.__version__} finds no GPU"
        raise InputError("--device", problem, "install a CUDA build of torch, or use cpu")
    if index >= (count := torch.cuda.device_count()):
        raise InputError("--device", f"no GPU {index}", f"use cuda:0 to cuda:{count - 1}")
    return Searcher(torch.device("cuda", index))
