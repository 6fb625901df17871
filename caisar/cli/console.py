"""Standard error: warnings, logs and progress."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from caisar.cli.flags import flag
from caisar.nir.errors import InputError
from caisar.options import LOG_TAGS

if TYPE_CHECKING:
    from caisar.results import Progress

LEVELS = {
    "quiet": logging.CRITICAL,
    "error": logging.ERROR,
    "warning": logging.WARNING,
    "info": logging.INFO,
    "debug": logging.DEBUG,
}
BAR_DELAY = 0.5
SLOW_START = 3.0
LINE_INTERVAL = 10.0

_log = functools.partial(flag, panel="Logging")


def say(line: str) -> None:
    """A log that is full or closed is no reason to end a run."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Console:
    quiet: bool

    @contextmanager
    def progress(self) -> Iterator[Callable[[Progress], None] | None]:
        """A live bar on a terminal, and a plain line now and then in a log."""
        if self.quiet:
            yield None
        elif not sys.stderr.isatty():
            yield Lines()
        else:
            bar = Bar()
            try:
                yield bar
            finally:
                bar.close()


class Lines:
    def __init__(self) -> None:
        self._next, self._explained = LINE_INTERVAL, False

    def __call__(self, progress: Progress) -> None:
        slow_start = not progress.queries and progress.seconds >= SLOW_START and not self._explained
        if slow_start or progress.seconds >= self._next:
            self._explained |= slow_start
            self._next = progress.seconds + LINE_INTERVAL
            say(f"[{progress.seconds:.0f} s] {_status(progress)}")


class Bar:
    def __init__(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=12),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("")

    def __call__(self, progress: Progress) -> None:
        total = progress.queries if progress.queries > 1 else None
        self._bar.tasks[0].total = total
        self._bar.update(self._task, description=_status(progress), completed=progress.queries_done)
        if progress.seconds >= BAR_DELAY:
            with suppress(OSError):  # The terminal may have hung up.
                self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            with suppress(OSError):
                self._bar.stop()


class Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tag = record.name.removeprefix("caisar.")
        label = (
            tag if tag in LOG_TAGS and record.levelno < logging.INFO else record.levelname.lower()
        )
        say(f"{label}: {self.format(record)}")


def console_options(
    verbosity: Annotated[
        str, _log(help="quiet, error, warning, info or debug.", metavar="LEVEL")
    ] = "warning",
    verbose: Annotated[bool, _log("-v", "--verbose", help="The same as info.")] = False,
    ltag: Annotated[list[str] | None, _log(help=f"{', '.join(LOG_TAGS)}.", metavar="TAG")] = None,
) -> Console:
    if (level := LEVELS.get(verbosity.lower())) is None:
        raise InputError("--verbosity", f"no level `{verbosity}`", f"use {', '.join(LEVELS)}")
    wanted = {tag.lower() for tags in ltag or () for tag in tags.split(",")}
    if unknown := wanted - {tag.lower() for tag in LOG_TAGS}:
        raise InputError("--ltag", f"no tag `{min(unknown)}`", f"use {', '.join(LOG_TAGS)}")
    log = logging.getLogger("caisar")
    log.handlers, log.propagate = [Handler()], False
    log.setLevel(min(level, logging.INFO) if verbose else level)
    for tag in LOG_TAGS:
        log.getChild(tag).setLevel(logging.DEBUG if tag.lower() in wanted else logging.NOTSET)
    return Console(quiet=log.level > logging.WARNING)


def _status(progress: Progress) -> str:
    if not progress.queries:
        return "loading, and compiling the kernels if this is the first run"
    parts = [f"{progress.queries_done}/{progress.queries} done"] if progress.queries > 1 else []
    if count := progress.count:
        parts.append(f"{progress.goal}: [{count.lower}, {count.upper}] of {count.total}")
    return ", ".join([*parts, f"at most {progress.seconds_left:.0f} s left"])
