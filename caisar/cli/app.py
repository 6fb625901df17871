"""The commands, as Typer knows them."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import caisar
from caisar.cli import config, measure, verify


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
