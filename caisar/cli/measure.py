"""`caisar accuracy` and `caisar radius`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

import caisar
from caisar.cli.console import Console, console_options
from caisar.cli.flags import flag, run_options, shared
from caisar.cli.outputs import Output, Outputs, goal_files, output_options, table_files
from caisar.measures.setup import DEFAULT_STEPS, Groups, Setup
from caisar.nir.errors import InputError
from caisar.options import Options

Model = Annotated[Path, typer.Argument(help="A classifier: .onnx, .nnet or .ovo.")]
Data = Annotated[Path, typer.Argument(help="Labelled rows: .csv, .npy or .npz.")]

_data = functools.partial(flag, panel="Model and data")
_rows = functools.partial(flag, panel="Rows")


def setup_options(
    top: Annotated[int, _data(help="The label must be among the best K.", metavar="K")] = 1,
    clip: Annotated[
        tuple[float, float] | None, _data(help="Features stay in this range.", metavar="LO HI")
    ] = None,
    label: Annotated[str | None, _data(help="The column of labels.", metavar="COLUMN")] = None,
    scale: Annotated[str, _data(help="Divide the data by this: 255.", metavar="S")] = "1",
    mean: Annotated[str, _data(help="Normalisation, by channel.", metavar="M1,M2,..")] = "0",
    std: Annotated[str, _data(help="Normalisation, by channel.", metavar="S1,S2,..")] = "1",
    unit: Annotated[
        list[str] | None,
        _data(help="This column moves by eps times U; others are frozen.", metavar="COLUMN:U"),
    ] = None,
) -> Setup:
    units = {}
    for pair in unit or ():
        column, _, size = pair.rpartition(":")
        if not column or column in units:
            raise InputError("--unit", f"cannot use `{pair}`", "write COLUMN:U, once a column")
        units[column] = _number("--unit", size)
    return Setup(
        top=top,
        clip=clip,
        label=label,
        scale=_number("--scale", scale),
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        units=units,
    )


def group_options(
    group_size: Annotated[
        str | None, _rows(help="Rows that share a perturbation.", metavar="K1,K2,..")
    ] = None,
    groups: Annotated[int | None, _rows(help="Only the first N groups.", metavar="N")] = None,
    correct_only: Annotated[
        bool, _rows("--correct-only", help="Leave out rows that are wrong unperturbed.")
    ] = False,
) -> Groups:
    sizes = [] if group_size is None else _numbers("--group-size", group_size)
    if not all(size.is_integer() for size in sizes):
        raise InputError("--group-size", f"`{group_size}` are not whole numbers")
    return Groups(sizes=[int(size) for size in sizes], count=groups, correct_only=correct_only)


@shared(
    setup=setup_options,
    selection=group_options,
    options=run_options,
    outputs=output_options,
    tables=table_files,
    files=goal_files,
    console=console_options,
)
def accuracy(
    model: Model,
    data: Data,
    eps: Annotated[list[str], flag(help="Radii: 0.03, or 1/255,2/255.", metavar="E1,E2,..")],
    setup: Setup,
    selection: Groups,
    options: Options,
    outputs: Outputs,
    tables: list[Output],
    files: list[Output],
    console: Console,
    universal: Annotated[bool, flag("--universal", help="Rows share one perturbation.")] = False,
    at_least: Annotated[
        int | None, flag(help="A gate: so many rows must be certified.", metavar="N")
    ] = None,
) -> None:
    """Certified accuracy, without writing a theory. Ties count as wrong."""
    with console.progress() as watch:
        report = caisar.accuracy(
            model,
            data,
            _numbers("--eps", ",".join(eps)),
            options,
            universal=universal,
            at_least=at_least,
            setup=setup,
            groups=selection,
            watch=watch,
        )
    outputs.finish(report, repr(report), *tables, *files)


@shared(
    setup=setup_options,
    options=run_options,
    outputs=output_options,
    tables=table_files,
    console=console_options,
)
def radius(
    model: Model,
    data: Data,
    setup: Setup,
    options: Options,
    outputs: Outputs,
    tables: list[Output],
    console: Console,
    up_to: Annotated[
        str | None, flag(help="The largest radius; by default the data's range.", metavar="E")
    ] = None,
    steps: Annotated[int, flag(help="Halvings of that range.", metavar="N")] = DEFAULT_STEPS,
) -> None:
    """Each row's largest certified radius and smallest broken one, and their distribution."""
    widest = None if up_to is None else _number("--up-to", up_to)
    with console.progress() as watch:
        report = caisar.radius(
            model, data, options, up_to=widest, steps=steps, setup=setup, watch=watch
        )
    outputs.finish(report, repr(report), *tables)


def _numbers(option: str, text: str) -> list[float]:
    return [_number(option, part) for part in text.split(",")]


def _number(option: str, text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(option, f"cannot read `{text}`", "write 0.03 or 8/255") from None
