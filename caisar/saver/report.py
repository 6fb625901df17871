"""SAVer's output, to the character: its users' scripts read it. That includes `Dtaset`."""

import csv
from collections.abc import Sequence
from itertools import compress
from operator import eq

import numpy as np

from caisar.nir.arrays import Mask
from caisar.nir.errors import InputError
from caisar.saver.analysis import Answers
from caisar.saver.arguments import Arguments


class Report:
    def __init__(self, arguments: Arguments, classes: Sequence[str], labels: Sequence[str]) -> None:
        self._arguments, self._classes, self._labels = arguments, classes, labels
        self._attack = arguments.counterexamples is not None
        self._rows = self._correct = self._robust = self._both = 0
        self._counterexamples: list[list[object]] = []

    def header(self) -> str:
        titles = "Classifier\tDtaset\tID\tEpsilon\tLabel\tConcrete\tAbstract"
        return titles + "\tCounterexample" * self._attack

    def lines(self, answers: Answers) -> str:
        """For the next rows of the dataset."""
        given, robust = self._arguments, answers.robust
        start, epsilon = f"{given.model}\t{given.data}\t", f"\t{given.epsilon:f}\t"
        labels = self._labels[self._rows : self._rows + len(robust)]
        concrete, abstract = self._names(answers.concrete), self._names(answers.abstract)
        columns = zip(labels, concrete, abstract, strict=True)
        lines = [
            f"{start}{row}{epsilon}{label}\t{answer}\t{possible}"
            for row, (label, answer, possible) in enumerate(columns, self._rows)
        ]
        for place in range(len(lines)) if self._attack else ():
            if (point := answers.counterexamples.get(place)) is not None:
                self._counterexamples.append([labels[place], *point.tolist()])
            found = "\tNOT-FOUND" if point is None else "\tFOUND"
            lines[place] += "\tNONE" if robust[place] else found
        correct = np.fromiter(map(eq, concrete, labels), bool) & (answers.concrete.sum(axis=1) == 1)
        self._rows += len(lines)
        self._correct += int(correct.sum())
        self._robust += int(robust.sum())
        self._both += int((robust & correct).sum())
        return "\n".join(lines)

    def summary(self, seconds: float) -> str:
        titles = "[SUMMARY]\tSize\tEpsilon\tAvg. Time (ms)\tCorrect\tRobust\tCond. robust"
        figures = (
            f"[SUMMARY]\t{self._rows}\t {self._arguments.epsilon:g}\t "
            f"{1000 * seconds / self._rows:f}\t {self._correct}\t {self._robust}\t {self._both}"
        )
        if self._attack:
            return f"{titles}\tCounterexamples\n{figures}\t {len(self._counterexamples)}"
        return f"{titles}\n{figures}"

    def save_counterexamples(self, width: int) -> None:
        """As a dataset, with one row for each `FOUND` so far."""
        if (path := self._arguments.counterexamples) is None:
            return
        try:
            with open(path, "w", encoding="utf-8", newline="") as file:
                file.write(f"# {len(self._counterexamples)} {width}\n")
                csv.writer(file, lineterminator="\n").writerows(self._counterexamples)
        except OSError as error:
            raise InputError(path, f"the file cannot be written ({error.strerror})") from None

    def _names(self, classes: Mask) -> list[str]:
        masks = np.ascontiguousarray(classes).view(f"V{classes.shape[1]}")[:, 0].tolist()
        names = {mask: ",".join(compress(self._classes, mask)) for mask in set(masks)}
        return [names[mask] for mask in masks]
