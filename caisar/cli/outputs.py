"""Standard output, and the files that a run writes."""

from __future__ import annotations

import functools
import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from caisar.cli.console import say
from caisar.cli.flags import flag
from caisar.nir.errors import InputError

if TYPE_CHECKING:
    from caisar.results import Report

NOT_WRITTEN = 4
"""The exit status in place of 0, when a result could not be stored."""
log = logging.getLogger("caisar")

_file = functools.partial(flag, panel="Output", metavar="FILE")


@dataclass(frozen=True)
class Output:
    path: Path | None
    write: Callable[[Any, Path], object]
    """Takes the report and the path."""
    is_folder: bool = False

    def __post_init__(self) -> None:
        if self.path is not None:
            _require_writable(self.path, self.is_folder)

    def store(self, report: Report) -> bool:
        """False if it failed, which must not cost the other files."""
        try:
            if self.path is not None:
                self.write(report, self.path)
        except Exception as error:
            log.getChild("StackTrace").debug("a file was not written", exc_info=True)
            log.error(
                "%s was not written: %s", self.path, getattr(error, "strerror", None) or repr(error)
            )
            return False
        return True


@dataclass(frozen=True)
class Outputs:
    json_to_stdout: bool
    files: list[Output]

    def finish(self, report: Report, text: str, *more: Output) -> NoReturn:
        """Print first and write files after, so that a full disk cannot lose the result."""
        from caisar.scheduling.limits import deferred_interrupt

        with deferred_interrupt():
            if report.stopped:
                log.warning("%s: this is the result reached so far", report.stopped)
            stored = [_print(_json(report) if self.json_to_stdout else text)]
            stored += [output.store(report) for output in (*self.files, *more)]
        raise typer.Exit(report.exit_status or (0 if all(stored) else NOT_WRITTEN))


def output_options(
    json: Annotated[
        Path | None, _file("--json", help="The result as JSON; - for standard output.")
    ] = None,
    report: Annotated[Path | None, _file(help="One self-contained HTML page.")] = None,
) -> Outputs:
    piped = json == Path("-")
    files = [
        Output(None if piped else json, lambda result, path: path.write_text(_json(result) + "\n")),
        Output(report, lambda result, path: result.write_html(path)),
    ]
    return Outputs(piped, files)


def goal_files(
    junit: Annotated[Path | None, _file(help="JUnit XML, a test for each goal.")] = None,
    witnesses: Annotated[
        Path | None, _file(help="Save the witnesses here, as .npy.", metavar="DIR")
    ] = None,
) -> list[Output]:
    return [
        Output(junit, lambda result, path: result.write_junit(path)),
        Output(witnesses, lambda result, path: result.save_witnesses(path), is_folder=True),
    ]


def table_files(
    csv: Annotated[Path | None, _file("--csv", help="The table as CSV.")] = None,
    plot: Annotated[Path | None, _file(help="Accuracy against eps: .png, .svg or .pdf.")] = None,
) -> list[Output]:
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(str(plot), "the name does not say the format", "use .png, .svg or .pdf")
    return [
        Output(csv, lambda result, path: result.write_csv(path)),
        Output(
            plot, lambda result, path: result.records() and result.plot().savefig(path, dpi=150)
        ),
    ]


def _require_writable(path: Path, folder: bool) -> None:
    """Refuse now what would otherwise fail only after a long run."""
    if not os.path.isdir(path.parent):
        raise InputError(str(path), f"there is no folder `{path.parent}`")
    if os.path.exists(path) and path.is_dir() != folder:
        raise InputError(str(path), f"this is not a {'folder' if folder else 'file'}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(str(path), "no permission to write here")


def _json(report: Report) -> str:
    return json.dumps(report.to_json(), allow_nan=False)


def _print(text: str) -> bool:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        log.error("standard output failed (%s), so the result is here", error.strerror)
        say(text)
        return False
    return True
