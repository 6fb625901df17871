"""SAVer's output, to the character: its users' scripts read it. That includes `Dtaset`."""

import csv
from collections.abc import Sequence
from itertools import compress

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
        given, lines = self._arguments, []
        start, epsilon = f"{given.model}\t{given.data}", f"{given.epsilon:f}"
        columns = (
            self._names(answers.concrete),
            self._names(answers.abstract),
            answers.robust.tolist(),
        )
        for place, (answer, possible, robust) in enumerate(zip(*columns, strict=True)):
            label = self._labels[self._rows]
            line = f"{start}\t{self._rows}\t{epsilon}\t{label}\t{answer}\t{possible}"
            if (point := answers.counterexamples.get(place)) is not None:
                self._counterexamples.append([label, *point.tolist()])
            if self._attack:
                line += "\tNONE" if robust else "\tNOT-FOUND" if point is None else "\tFOUND"
            lines.append(line)
            self._rows += 1
            correct = answer == label and label in self._classes
            self._correct += correct
            self._robust += robust
            self._both += robust and correct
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
        masks = [row.tobytes() for row in classes]
        names = {mask: ",".join(compress(self._classes, mask)) for mask in set(masks)}
        return [names[mask] for mask in masks]
