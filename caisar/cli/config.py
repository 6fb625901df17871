"""`caisar config`."""

from collections.abc import Iterator
from typing import Annotated

from caisar.cli.console import Console, console_options
from caisar.cli.flags import flag, shared
from caisar.options import Options

SOLVERS = {"HiGHS": "highspy", "Gurobi": "gurobipy"}


@shared(console=console_options)
def config(
    console: Console,
    detect: Annotated[bool, flag("-d", "--detect", help="Accepted; it always detects.")] = False,
) -> None:
    """List the provers, solvers and devices that are found, with their versions.

    It also compiles the default prover's kernels, if no run has done so yet.
    """
    from caisar import provers

    sections = {
        "Provers": [(entry.name, entry.version()) for entry in provers.entries()],
        "MILP solvers": [(name, _installed(package)) for name, package in SOLVERS.items()],
        "Devices": list(_devices()),
        "Clusters": [("dask", _installed("distributed"))],
    }
    for title, found in sections.items():
        print(f"{title}:")
        for name, version in found:
            print(f"  {name:<18} {version or 'not installed'}", flush=True)
    _compile_kernels(console)


def _compile_kernels(console: Console) -> None:
    from caisar.backends.rabbit.warm import warm_up
    from caisar.scheduling.session import session

    with console.progress() as watch, session(Options(), watch) as run:
        run.load(warm_up)


def _installed(package: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _devices() -> Iterator[tuple[str, str | None]]:
    yield "cpu", f"{Options().cores} cores"
    if _installed("torch"):
        import torch

        for index in range(torch.cuda.device_count()):
            yield f"cuda:{index}", f"{torch.cuda.get_device_name(index)}, torch {torch.__version__}"
