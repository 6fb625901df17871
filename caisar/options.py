"""How a run is to go. The command line's options and the API's are this one record."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from caisar.nir.errors import InputError

MAX_JOBS = 1024
LOG_TAGS = ("Autodetect", "ProverSpec", "ProverCall", "InterpretGoal", "StackTrace")
"""Topics that can be logged by themselves, each by the logger `caisar.TAG`."""


@dataclass(frozen=True, kw_only=True)
class Options:
    prover: str = "RABBit"
    altern: str | None = None
    timelimit: float = 20.0
    """Wall seconds for each independent query. Loading is not counted."""
    deadline: float = math.inf
    """Wall seconds for the whole run."""
    memlimit: int = 4000
    """Megabytes that the run may add to each of its processes."""
    measure: bool = False
    """Go on after the verdict is known, until the count's bracket closes."""
    attack: bool = True
    jobs: int | None = None
    """Cores to use; all of them by default."""
    device: str = "auto"
    milp: str = "auto"
    seed: int = 0
    paper_rows: int | None = None
    paper_iterations: int | None = None
    cluster: str | None = None
    """The address of a `dask.distributed` scheduler."""
    resume: str | os.PathLike[str] | None = None
    """A file that records finished queries, and from which they are answered next time."""
    export: str | os.PathLike[str] | None = None
    """A folder in which to save each query, as ONNX and VNN-LIB."""

    def __post_init__(self) -> None:
        positive = "timelimit", "deadline", "memlimit", "jobs", "paper_rows", "paper_iterations"
        for name in positive:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"--{name.replace('_', '-')}", f"{value} is not above 0")
        if self.seed < 0:
            raise InputError("--seed", f"{self.seed} is negative")
        if (self.jobs or 1) > MAX_JOBS:
            raise InputError("--jobs", f"{self.jobs} is above the limit of {MAX_JOBS}")
        if self.milp not in ("auto", "highs", "gurobi"):
            raise InputError("--milp", f"no solver `{self.milp}`", "use auto, highs or gurobi")
        kind, colon, number = self.device.partition(":")
        if self.device not in ("auto", "cpu", "cuda") and not (
            kind == "cuda" and colon and number.isdecimal()
        ):
            raise InputError(
                "--device", f"no device `{self.device}`", "use auto, cpu, cuda or cuda:N"
            )

    @property
    def cores(self) -> int:
        if self.jobs is not None:
            return self.jobs
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        with suppress(OSError, ValueError):  # A container may be held to fewer than it sees.
            quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
            cores = min(cores, math.ceil(quota / period))
        return cores
