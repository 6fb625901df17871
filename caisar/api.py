"""Verify a theory or a VNN-LIB query."""

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path

from caisar.inputs import as_model, as_resource
from caisar.options import Options
from caisar.results import Report
from caisar.scheduling.limits import Stopped
from caisar.scheduling.session import Session, Watcher, session
from caisar.spec_lang.goal import Goal
from caisar.theories import Location, as_source


def verify(
    theory: Location,
    defines: Mapping[str, object] | None = None,
    options: Options | None = None,
    *,
    goals: Sequence[str] = (),
    theories: Sequence[str] = (),
    load_path: Sequence[Location] = (),
    watch: Watcher | None = None,
) -> Report:
    """Decide the goals of a theory, given as a path or as its text.

    `defines` fills its `val constant`s. Where one stands for a file, the value may be a model or
    the pair (features, labels) itself. `goals` are selected as with `-g`.
    """
    source = as_source(theory)

    def load(run: Session) -> list[Goal]:
        from caisar.spec_lang.compiler import compile_theory

        scalars = {name: _scalar(value) for name, value in (defines or {}).items()}
        objects = [name for name, scalar in scalars.items() if scalar is None]
        compiled = compile_theory(
            source,
            {name: f"<{name}>" if value is None else value for name, value in scalars.items()},
            load_path=[Path(folder) for folder in load_path],
            goals=[goals] if isinstance(goals, str) else goals,
            theories=[theories] if isinstance(theories, str) else theories,
            resources={f"<{name}>": as_resource((defines or {})[name], name) for name in objects},
        )
        run.note_inputs([source] if isinstance(source, Path) else [])
        run.note_inputs(path for goal in compiled for path in goal.files)
        return compiled

    return _run(load, source.name if isinstance(source, Path) else "theory", options, watch)


def verify_vnnlib(
    query: Location, model: object, options: Options | None = None, *, watch: Watcher | None = None
) -> Report:
    """Decide a VNN-LIB query: `Valid` is `unsat`, and `Invalid` is `sat`."""

    def load(run: Session) -> list[Goal]:
        from caisar.spec_lang.vnnlib import compile_vnnlib

        goal = compile_vnnlib(Path(query), as_model(model))
        run.note_inputs([query, model])
        return [goal]

    return _run(load, Path(query).name, options, watch)


def _run(
    load: Callable[[Session], list[Goal]], name: str, options: Options | None, watch: Watcher | None
) -> Report:
    with session(options or Options(), watch) as run:
        try:
            goals = run.load(lambda: load(run))
        except Stopped as stop:
            return run.report(Report, [run.unloaded(name, stop)])
        return run.report(Report, run.prove(goals))


def _scalar(value: object) -> str | int | float | None:
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else None
