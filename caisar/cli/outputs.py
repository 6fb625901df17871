"""Standard output, and the files that a run writes."""

from __future__ import annotations

import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from caisar.cli.flags import flag
from caisar.nir.errors import InputError

if TYPE_CHECKING:
    from caisar.results import Report

NOT_WRITTEN = 4
"""The exit status in place of 0, when a result could not be stored."""
Writer = tuple[Path | None, Callable[[Path], object]]
log = logging.getLogger("caisar")

output_flag = functools.partial(flag, panel="Output", metavar="FILE")


@dataclass(frozen=True)
class Outputs:
    json: Path | None
    report: Path | None
    junit: Path | None
    witnesses: Path | None

    def finish(
        self, result: Report, text: str, status: int, more: Iterable[Writer] = ()
    ) -> NoReturn:
        """Print first and write files after, so that a full disk cannot lose the result."""
        if result.stopped:
            log.warning("%s: this is the result reached so far", result.stopped)
        piped = self.json == Path("-")
        stored = _print(_json(result.to_json()) if piped else text)
        writers: list[Writer] = [
            (None if piped else self.json, lambda path: path.write_text(_json(result.to_json()))),
            (self.report, result.write_html),
            (self.junit, result.write_junit),
            (self.witnesses, result.save_witnesses),
            *more,
        ]
        for path, write in writers:
            try:
                if path is not None:
                    write(path)
            except OSError as error:
                stored = False
                log.error("%s was not written: %s", path, error.strerror or error)
        raise typer.Exit(status or (0 if stored else NOT_WRITTEN))


def output_options(
    json: Annotated[
        Path | None, output_flag("--json", help="The result as JSON; - for standard output.")
    ] = None,
    report: Annotated[Path | None, output_flag(help="One self-contained HTML page.")] = None,
    junit: Annotated[Path | None, output_flag(help="JUnit XML, a test for each goal.")] = None,
    witnesses: Annotated[
        Path | None, output_flag(help="Save the witnesses here, as .npy.", metavar="DIR")
    ] = None,
) -> Outputs:
    for path in (None if json == Path("-") else json, report, junit):
        require_writable(path)
    require_writable(witnesses, folder=True)
    return Outputs(json, report, junit, witnesses)


def require_writable(path: Path | None, folder: bool = False) -> None:
    """Refuse now what would otherwise fail only after a long run."""
    if path is None:
        return
    if not os.path.isdir(path.parent):
        raise InputError(str(path), f"there is no folder `{path.parent}`")
    if os.path.exists(path) and path.is_dir() != folder:
        raise InputError(str(path), f"this is not a {'folder' if folder else 'file'}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(str(path), "no permission to write here")


def _json(record: dict[str, Any]) -> str:
    return json.dumps(record, allow_nan=False)


def _print(text: str) -> bool:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        log.error("standard output failed (%s), so the result is here", error.strerror)
        print(text, file=sys.stderr)
        return False
    return True
