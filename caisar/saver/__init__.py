"""`caisar saver`: the arguments and the output of SAVer, on our own bounds."""

import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from caisar.models.dataset import Dataset
from caisar.models.files import read_bytes
from caisar.models.ovo import read_svm
from caisar.models.ovo_model import Svm
from caisar.models.tables import read_dataset
from caisar.nir.errors import InputError
from caisar.saver.analysis import Analysis
from caisar.saver.arguments import USAGE, Arguments, parse_arguments
from caisar.saver.regions import regions_of
from caisar.saver.report import Report

_SIZE_LINE = re.compile(rb"(?:\xef\xbb\xbf)?#[ \t]*([0-9]{1,12})[ \t]+[0-9]+[ \t,;]*[\r\n]")


def main(argv: Sequence[str]) -> int:
    """The exit status. Faulty input raises `InputError` before anything is printed."""
    if {"-h", "--help"} & set(argv):
        print(USAGE)
        return 0
    arguments = parse_arguments(argv)
    svm = read_svm(arguments.model)
    dataset = _read_rows(arguments, svm)
    regions = regions_of(arguments, dataset)
    try:
        analysis = Analysis(svm, regions, arguments.domain, bool(arguments.counterexamples))
    except OverflowError as error:
        raise InputError(arguments.model, str(error)) from None
    report = Report(arguments, svm.classes, dataset.labels)
    report.save_counterexamples(svm.input_size)  # A path that cannot be written fails now.
    print(report.header())
    began = time.perf_counter()
    for answers in analysis.run(dataset.features):
        print(report.lines(answers))
    print(report.summary(time.perf_counter() - began))
    report.save_counterexamples(svm.input_size)
    return 0


def _read_rows(arguments: Arguments, svm: Svm) -> Dataset:
    """As in SAVer, a first line `# ROWS COLUMNS` limits the number of rows."""
    dataset = read_dataset(arguments.data)
    if (width := dataset.features.shape[1]) != svm.input_size:
        problem = f"a row has {width} features, but the SVM takes {svm.input_size}"
        raise InputError(arguments.data, problem, "write the label first, then the features")
    if (size := _SIZE_LINE.match(read_bytes(arguments.data))) and (rows := int(size[1])):
        dataset = replace(dataset, features=dataset.features[:rows], labels=dataset.labels[:rows])
    if strangers := sorted(set(dataset.labels) - set(svm.classes)):
        print(
            f"warning: the SVM has no class `{strangers[0]}`, so rows with that label are wrong; "
            f"its classes are {', '.join(svm.classes)}",
            file=sys.stderr,
        )
    return dataset
