"""The record behind `--resume`: a line of JSON for each finished query, keyed by its content."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from caisar.nir.errors import InputError
from caisar.nir.graph import digest
from caisar.nir.result import Verdict
from caisar.provers import Choice
from caisar.scheduling.outcome import DECIDED, Outcome, checked
from caisar.spec_lang.goal import Obligation

HEADER = b'{"caisar-resume": 1}\n'


class Journal:
    def __init__(
        self, path: str | os.PathLike[str], prover: Choice, warn: Callable[[str], None]
    ) -> None:
        self._path, self._warn = Path(path), warn
        self._prover = digest(prover.name, prover.version, prover.settings.altern)
        try:
            self._records = self._load()
        except OSError as error:
            raise InputError(str(path), f"cannot keep a record here: {error.strerror}") from None
        self._writable = True

    def recall(self, obligation: Obligation) -> Outcome | None:
        """The recorded outcome. Its witness is confirmed anew, and a damaged line is ignored."""
        line = self._records.get(self._key(obligation))
        if line is not None:
            with suppress(ArithmeticError, LookupError, TypeError, ValueError):
                outcome = checked(_outcome(obligation, json.loads(line)))
                if outcome.verdict in DECIDED and len(outcome.rows) == len(
                    obligation.query.failures
                ):
                    return outcome
        return None

    def record(self, obligation: Obligation, outcome: Outcome) -> None:
        if outcome.verdict not in DECIDED or not self._writable:
            return
        line = json.dumps({"key": self._key(obligation).decode(), **_fields(outcome)})
        try:
            with self._path.open("a") as file:
                file.write(line + "\n")
        except OSError as error:
            self._writable = False
            self._warn(f"{self._path}: no more results are recorded: {error.strerror}")

    def _key(self, obligation: Obligation) -> bytes:
        # The nodes' keys cover the models' weights and all that the goal took from its data.
        query, box = obligation.query, obligation.query.box
        parts = box.lower, box.upper, box.integral, query.violation, query.assumption, query.row
        return digest(self._prover, *parts, *query.failures).hex().encode()

    def _load(self) -> dict[bytes, bytes]:
        with self._path.open("a+b") as file:
            file.seek(0)
            first = file.read(len(HEADER))
            if not HEADER.startswith(first):
                raise InputError(
                    str(self._path),
                    "this is not a record in version 1 of the resume format",
                    "name a new file",
                )
            lines = file.readlines()
            file.write(HEADER[len(first) :])
            if lines and not lines[-1].endswith(b"\n"):  # A killed run left half a line.
                file.write(b"\n")
        return {line[len('{"key": "') :].partition(b'"')[0]: line for line in lines}


def _fields(outcome: Outcome) -> dict[str, Any]:
    fields: dict[str, Any] = {"verdict": outcome.verdict.value, "trusted": outcome.trusted}
    if outcome.witness is not None:
        point = outcome.witness.point
        exact = point.dtype == object
        fields["point"] = [x.as_integer_ratio() for x in point] if exact else point.tolist()
    if outcome.rows:
        rows = [verdict.value for verdict in outcome.rows]
        fields |= {"lower": outcome.lower, "rows": rows, "cores": outcome.cores}
    return fields


def _outcome(obligation: Obligation, fields: dict[str, Any]) -> Outcome:
    witness = None
    if "point" in fields:
        point = np.array(
            [Fraction(*x) if isinstance(x, list) else float(x) for x in fields["point"]]
        )
        if point.shape == (obligation.query.box.size,):
            witness = obligation.source.confirm(obligation.query, point)
    return Outcome(
        Verdict(fields["verdict"]),
        witness,
        lower=int(fields.get("lower", 0)),
        rows=tuple(map(Verdict, fields.get("rows", ()))),
        cores=tuple(tuple((row, rival) for row, rival in core) for core in fields.get("cores", ())),
        trusted=str(fields["trusted"]),
    )
