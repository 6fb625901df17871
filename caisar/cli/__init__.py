"""The command line. Each command reads its arguments, calls the Python API and prints."""

import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

import caisar
from caisar.cli import config, measure, verify
from caisar.nir.errors import CaisarError, InputError

BAD_INPUT, UNDECIDED = 2, 3


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _untype_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)


class _Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _untype_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _untype_switches(parameters: list[Any]) -> None:
    """Typer lists a switch with `<bool>`, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (verify.verify, verify.check, measure.accuracy, measure.radius, config.config):
    app.command(cls=_Command)(command)


@app.command(
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "help_option_names": [],
    }
)
def saver(context: typer.Context) -> None:
    """Analyse an SVM, with the arguments and the output of SAVer."""
    from caisar.saver import main

    raise typer.Exit(main(context.args))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"caisar {caisar.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Prove properties of neural networks and SVMs, or get a confirmed counterexample."""


def run(arguments: list[str]) -> int:
    """The exit status. Status 1 means `Invalid`, so no exception may end up as that."""
    try:
        app(arguments, prog_name="caisar")
    except SystemExit as end:
        return UNDECIDED if end.code == 128 + signal.SIGINT else int(end.code or 0)
    except CaisarError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else UNDECIDED
    except Exception as error:
        logging.getLogger("caisar.StackTrace").debug("caisar broke", exc_info=True)
        print(f"internal error: {error!r} (--ltag StackTrace shows where)", file=sys.stderr)
        return UNDECIDED
    return 0


def main() -> NoReturn:
    # A shell's background job starts with SIGINT ignored, and would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    if psutil := sys.modules.get("psutil"):  # Without it no prover ran.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    # A prover that ignored its limit may still be in native code, where an orderly shutdown of
    # the interpreter would hang or crash.
    os._exit(status)
