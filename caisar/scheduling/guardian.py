"""A small process above each worker process, which no prover can keep busy.

It holds the worker, and all that the worker starts, to the memory limit. It ends them and removes
their temporary files when told to, or when the main process dies, even by SIGKILL.
"""

import os
import select
import shutil
import signal
import sys
import tempfile
from contextlib import suppress

import psutil

OVER_MEMORY = 75
"""The guardian's exit status, when the limit was passed."""
POLL_SECONDS = 0.05
INTERPRETER = 100 * 10**6
"""Bytes for Python with numpy and scipy, for which the main process is not charged either."""


def guard(descriptor: int, limit: float) -> None:
    """Run a worker that talks on the descriptor, until standard input has a byte or ends."""
    folder = None
    with suppress(OSError):  # On a full disk, a prover that needs no files still works.
        folder = os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix="caisar-")
    if (worker := os.fork()) == 0:  # There is no thread yet, so forking is safe.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        try:
            from caisar.scheduling.processes import serve

            serve(descriptor)
        finally:
            os._exit(0)
    os.close(descriptor)
    over = False
    while not over and not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
        over = resident(_session(os.getpid())) > limit + INTERPRETER
    end_session(os.getpid(), psutil.Process().children(recursive=True))
    os.waitpid(worker, 0)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(OVER_MEMORY if over else 0)


def end_session(leader: int, others: list[psutil.Process]) -> None:
    """Kill the leader's session, which also holds the orphans of a crash, and those others."""
    killed: set[psutil.Process] = set()
    while found := {*others, *_session(leader)} - killed:  # One may have forked meanwhile.
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        killed |= found


def resident(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _session(leader: int) -> list[psutil.Process]:
    """Without the process that asks."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == leader and pid != os.getpid():
                members.append(psutil.Process(pid))
    return members
