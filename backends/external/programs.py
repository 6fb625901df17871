"""Finds and runs outside programs. This module imports nothing heavy."""

import contextlib
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_POLL_SECONDS = 0.02
_VERSION_SECONDS = 20.0
_LONGEST_SECONDS = 10**6
_KEPT_BYTES = 2**24
log = logging.getLogger("caisar.ProverCall")


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Limit:
    deadline: float
    """A `time.monotonic()`."""
    stop: threading.Event = field(default_factory=threading.Event)

    def seconds_left(self) -> float:
        """Raises `OutOfTime` where there are none."""
        left = self.deadline - time.monotonic()
        if left <= 0 or self.stop.is_set():
            raise OutOfTime
        return left

    def whole_seconds(self) -> int:
        """For a program's own limit, which ends it should we be killed. Ours comes first."""
        return int(min(self.seconds_left(), _LONGEST_SECONDS)) + 2


@dataclass(frozen=True)
class Program:
    variable: str
    """The environment variable that may hold another command for it."""
    default: str
    version_arguments: tuple[str, ...] = ("--version",)
    """Empty for a program that cannot tell its version."""

    def command(self) -> list[str] | None:
        """None if it is not installed. Our own environment's scripts need not be on the PATH."""
        first, *rest = shlex.split(os.environ.get(self.variable, "")) or [self.default]
        found = shutil.which(first) or shutil.which(first, path=sysconfig.get_path("scripts"))
        return [os.path.abspath(found), *rest] if found else None

    def version(self) -> str | None:
        if self.command() is None:
            return None
        if not self.version_arguments:
            return "unknown"
        with tempfile.TemporaryDirectory(prefix="caisar-") as folder:
            limit = Limit(time.monotonic() + _VERSION_SECONDS)
            status, output = self.run(self.version_arguments, Path(folder), limit)
        number = re.search(r"\d+(\.\d+)+", output)
        return None if status else number[0] if number else "unknown"

    def run(
        self,
        arguments: Sequence[str],
        folder: Path,
        limit: Limit,
        environment: Mapping[str, str] | None = None,
    ) -> tuple[int, str]:
        """The exit status, and the end of what it printed. No process of it outlives this."""
        command = [*(self.command() or [self.default]), *arguments]
        log.debug("%s", shlex.join(command))
        # A file, unlike a pipe, never fills up and is not held open by a stray child.
        with tempfile.TemporaryFile(dir=folder) as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,  # It stays in the session, by which a dead worker's are found.
            )
            try:
                while process.poll() is None:
                    limit.stop.wait(min(limit.seconds_left(), _POLL_SECONDS))
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
            return process.returncode, output.read().decode(errors="replace")


def complaint(name: str, status: int, output: str) -> str:
    last = output.strip().rpartition("\n")[2][:200]
    return f"{name} ended with status {status} and no answer" + (f": {last}" if last else "")
