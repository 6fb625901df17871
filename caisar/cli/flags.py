"""Options that several commands share, each declared once."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from caisar.nir.errors import InputError
from caisar.options import Options

SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
MEGABYTES = {"": 1, "mb": 1, "m": 1, "gb": 10**3, "g": 10**3, "tb": 10**6, "t": 10**6}
Command = Callable[..., None]


def flag(*names: str, help: str, panel: str | None = None, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar)


def shared(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command each group's options, and pass it what the group makes of them."""

    def decorate(command: Command) -> Command:
        members = {name: _parameters(group) for name, group in groups.items()}

        @functools.wraps(command)
        def wrapper(**given: object) -> None:
            for name, group in groups.items():
                given[name] = group(**{key: given.pop(key) for key in members[name]})
            command(**given)

        own = [p for p in _parameters(command).values() if p.name not in groups]
        everything = own + [p for member in members.values() for p in member.values()]
        parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in everything]
        wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate


def _parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, eval_str=True).parameters


_prover = functools.partial(flag, panel="Prover")
_limit = functools.partial(flag, panel="Limits and resources")


def run_options(
    prover: Annotated[
        str, _prover("--prover", "-p", help="See `caisar config -d`.", metavar="NAME")
    ] = Options.prover,
    altern: Annotated[
        str | None, _prover("--prover-altern", help="A strategy of the prover.", metavar="NAME")
    ] = None,
    measure: Annotated[
        bool, _prover("--measure", help="Go on after the verdict, until the bracket closes.")
    ] = False,
    no_attack: Annotated[bool, _prover("--no-attack", help="Do not search for witnesses.")] = False,
    milp: Annotated[str, _prover(help="auto, highs or gurobi.", metavar="NAME")] = Options.milp,
    seed: Annotated[
        int, _prover(help="For the attacks' random starts.", metavar="N")
    ] = Options.seed,
    paper_rows: Annotated[
        int | None, _prover(help="k_t of --prover-altern=paper.", metavar="N")
    ] = None,
    paper_iterations: Annotated[
        int | None, _prover(help="Iterations of --prover-altern=paper.", metavar="N")
    ] = None,
    timelimit: Annotated[
        str,
        _limit("--timelimit", "-t", help="For each query: 20, 20s, 5m, 1h.", metavar="TIME"),
    ] = f"{Options.timelimit:g}s",
    deadline: Annotated[str | None, _limit(help="For the whole run.", metavar="TIME")] = None,
    memlimit: Annotated[
        str, _limit("--memlimit", "-m", help="For each process: 4000, 4GB.", metavar="SIZE")
    ] = f"{Options.memlimit}MB",
    jobs: Annotated[
        int | None, _limit("--jobs", "-j", help="Cores; all by default.", metavar="N")
    ] = None,
    device: Annotated[str, _limit(help="auto, cpu, cuda or cuda:N.", metavar="NAME")] = "auto",
    cluster: Annotated[
        str | None, _limit(help="A dask.distributed scheduler.", metavar="ADDRESS")
    ] = None,
    resume: Annotated[
        Path | None, _limit(help="Record finished queries here, and skip them.", metavar="FILE")
    ] = None,
) -> Options:
    return Options(
        prover=prover,
        altern=altern,
        timelimit=quantity("--timelimit", timelimit, SECONDS),
        deadline=math.inf if deadline is None else quantity("--deadline", deadline, SECONDS),
        memlimit=math.ceil(quantity("--memlimit", memlimit, MEGABYTES)),
        measure=measure,
        attack=not no_attack,
        jobs=jobs,
        device=device.lower(),
        milp=milp.lower(),
        seed=seed,
        paper_rows=paper_rows,
        paper_iterations=paper_iterations,
        cluster=cluster,
        resume=resume,
    )


def quantity(option: str, text: str, units: Mapping[str, int]) -> float:
    match = re.fullmatch(r"([0-9]{1,12}\.?[0-9]*|\.[0-9]+) ?([a-z]*)", text.strip().lower())
    if match is None or match[2] not in units:
        suffixes = ", ".join(filter(None, units))
        raise InputError(
            option, f"cannot read `{text}`", f"give a number, alone or with {suffixes}"
        )
    return float(match[1]) * units[match[2]]
