"""`caisar verify` and `caisar check`."""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import caisar
from caisar.cli.console import Console, console_options
from caisar.cli.flags import flag, run_options, shared
from caisar.cli.outputs import Output, Outputs, goal_files, output_options
from caisar.nir.errors import InputError
from caisar.options import Options
from caisar.spec_lang.limits import SOURCE_BYTES

LoadPath = Annotated[
    list[Path] | None, flag("-L", "--loadpath", help="Also look for files here.", metavar="DIR")
]


@shared(options=run_options, outputs=output_options, files=goal_files, console=console_options)
def verify(
    file: Annotated[Path, typer.Argument(help="A .why theory, a .vnnlib query, or - for stdin.")],
    options: Options,
    outputs: Outputs,
    files: list[Output],
    console: Console,
    define: Annotated[
        list[str] | None,
        flag("-D", "--define", help="The value of a `val constant`.", metavar="NAME:VALUE"),
    ] = None,
    goal: Annotated[
        list[str] | None, flag("-g", "--goal", help="Only these goals.", metavar="[THEORY]:G1,G2")
    ] = None,
    theory: Annotated[
        list[str] | None, flag("-T", "--theory", help="Only this theory.", metavar="NAME")
    ] = None,
    load_path: LoadPath = None,
    model: Annotated[
        Path | None, flag(help="The model of a VNN-LIB query.", metavar="FILE")
    ] = None,
    language: Annotated[
        str | None, flag("--format", help="whyml or vnnlib; by default the suffix.", metavar="NAME")
    ] = None,
    onnx_out_dir: Annotated[
        Path | None, flag(help="Save each query here, as ONNX and VNN-LIB.", metavar="DIR")
    ] = None,
    dataset: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Prove or refute each goal. Exit status: 0 all Valid, 1 some Invalid, 3 undecided."""
    from caisar.reports.text import details, vnnlib_text

    options = replace(options, export=onnx_out_dir)
    if dataset is not None:
        raise InputError(
            "--dataset", "theories name their own data", f'write `read_dataset "{dataset}"`'
        )
    if _is_vnnlib(file, language):
        if model is None:
            raise InputError(str(file), "a VNN-LIB query needs a model", "add --model FILE")
        if define or goal or theory:
            raise InputError(str(file), "-D, -g and -T are for theories, not VNN-LIB queries")
        with console.progress() as watch:
            report = caisar.verify_vnnlib(file, model, options, watch=watch)
        [result] = report.goals
        if result.witness is None:  # Standard output is VNN-COMP's, so the detail goes aside.
            for line in details(result):
                logging.getLogger("caisar").warning("%s", line)
        outputs.finish(report, vnnlib_text(result), *files)
    if model is not None:
        raise InputError("--model", "a theory names its own models", "use -D NAME:FILE")
    with console.progress() as watch:
        report = caisar.verify(
            _source(file),
            _defines(define or []),
            options,
            goals=goal or (),
            theories=theory or (),
            load_path=load_path or (),
            watch=watch,
        )
    outputs.finish(report, repr(report), *files)


def check(
    files: Annotated[list[Path], typer.Argument(help="Theories, or - for standard input.")],
    load_path: LoadPath = None,
) -> None:
    """Parse and type-check theories, without reading their models or data."""
    for file in files:
        caisar.check(_source(file), load_path=load_path or ())
    for file in files:
        print(f"{file}: well typed")


def _is_vnnlib(file: Path, language: str | None) -> bool:
    if language is None:
        return file.name.lower().removesuffix(".gz").endswith(".vnnlib")
    if language.lower() not in ("whyml", "vnnlib"):
        raise InputError("--format", f"no format `{language}`", "use whyml or vnnlib")
    return language.lower() == "vnnlib"


def _source(file: Path) -> Path | str:
    if file != Path("-"):
        return file
    content = sys.stdin.buffer.read(SOURCE_BYTES + 1)
    if len(content) > SOURCE_BYTES:
        raise InputError("standard input", f"this is above the limit of {SOURCE_BYTES:,} bytes")
    try:
        return content.decode("utf-8-sig") + "\n"
    except UnicodeDecodeError:
        raise InputError("standard input", "this is not UTF-8 text") from None


def _defines(pairs: list[str]) -> dict[str, str]:
    defines: dict[str, str] = {}
    for pair in pairs:
        name, colon, value = pair.partition(":")
        if not (name and colon):
            raise InputError("-D", f"cannot read `{pair}`", "write -D name:value")
        if defines.setdefault(name, value) != value:
            raise InputError("-D", f"`{name}` is given two values")
    return defines
