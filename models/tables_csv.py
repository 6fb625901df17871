"""CSV as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from fastnumbers import ALLOWED, check_float, try_array

from caisar.models.dataset import Dataset
from caisar.models.tables_labels import check_first_column, label_column, label_texts
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError

_SEPARATORS = "\t;,| "
_SAMPLE = 24
"""How many rows decide the separator, the width and where the data begin."""
_CELLS_AT_ONCE = 2**10
_COMMENT = re.compile(r"\s*#(?![A-Z]{1,5}[/!?])")  # A spreadsheet's `#N/A` is no comment.
_GROUPED = re.compile(r"\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*")
_GROUPED_BY_POINTS = re.compile(_GROUPED.pattern.replace(",[0-9]", r"\.[0-9]"))
_SUMMARIES = ("total", "totals", "grand total", "sum")
_MINUS = "\N{MINUS SIGN}"


class _Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool


def parse_csv(text: str, name: str, label: str | None) -> Dataset:
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
    separator = max(_SEPARATORS, key=lambda candidate: _fit(lines, candidate))
    try:
        titles, width, rows = _find_table(_rows(lines, separator), name)
        return _read_table(titles, width, rows, _Numbers(name, separator), label)
    except csv.Error as error:
        raise InputError(name, f"not a CSV file: {error}", "check its quotation marks") from None


def _rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    """The rows that are not blank, without empty cells at their ends."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if comment := _COMMENT.match(line):
            line = line[comment.end() :]
        if '"' in line and not comment:  # A quoted cell may go on in the next lines.
            source = chain([line], (f" {later}" for _, later in numbered))
            cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True))
        else:
            cells = line.split(None if separator == " " else separator)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield _Row(number, cells, bool(comment))


def _is_number(cell: str) -> bool:
    return check_float(cell.replace(",", ".").replace(_MINUS, "-"), inf=ALLOWED, nan=ALLOWED)


def _fit(lines: Sequence[str], separator: str) -> int:
    """How many numbers the first rows hold if this is their separator."""
    try:
        rows = list(islice((row for row in _rows(lines, separator) if not row.comment), _SAMPLE))
    except csv.Error:
        return 0
    return sum(_is_number(cell) for row in rows if len(row.cells) > 1 for cell in row.cells[:40])


def _find_table(rows: Iterator[_Row], name: str) -> tuple[list[str], int, Iterator[_Row]]:
    """The header if there is one, the number of columns, and the rows of data."""
    head: list[_Row] = []
    widths: list[int] = []
    for row in rows:
        head.append(row)
        if not row.comment and len(row.cells) > 1 and any(map(_is_number, row.cells)):
            widths.append(len(row.cells))
        if len(widths) == _SAMPLE:
            break
    if not widths:
        fix = "write one row a line: the label, then the features, separated by commas"
        raise InputError(name, "there is no row with a label and numbers", fix)
    counts = Counter(widths)
    width = max(counts, key=lambda size: (counts[size], size))
    titles: list[str] = []
    start = 0
    for position, row in enumerate(head):
        if _is_header(row, width, head[position + 1 :]):
            titles = max([cell.strip() for cell in row.cells], titles, key=_header_merit)
            start = position + 1
        elif not row.comment and len(row.cells) >= width and any(map(_is_number, row.cells)):
            break
    while not titles and (head[start].comment or _is_title(head[start].cells, width)):
        start += 1
    if not titles and _may_be_numbering(head[start], head[start + 1 :]):
        fix = "head the labels' column `label`; if this row is data, write `1.0` for `1`"
        raise InputError(f"{name}:{head[start].line}", "this row may only number the columns", fix)
    data = (row for row in chain(head[start:], rows) if not row.comment)
    return titles, len(titles) or width, data


def _is_header(row: _Row, width: int, later: Sequence[_Row]) -> bool:
    cells = [cell.strip() for cell in row.cells]
    if not later or len(cells) < width or (row.comment and len(cells) > width):
        return False
    numbers = [cell for cell in cells if _is_number(cell)]
    if not numbers:
        return True
    # Columns without names are numbered by pandas and spreadsheets. Few such cells might be data.
    words = [cell for cell in cells if not _is_number(cell)]
    counting = any(numbers == [str(i + base) for i in range(len(numbers))] for base in (0, 1))
    is_class = any(word in other.cells for word in words for other in later)
    sure = len(numbers) > 7 or "label" in map(str.lower, words) or cells[:2] == ["", "0"]
    return counting and not is_class and sure


def _may_be_numbering(row: _Row, later: Sequence[_Row]) -> bool:
    """`0,1,2,3` above rows of decimals is how pandas heads an array, but might be data."""
    counts = len(row.cells) > 3 and row.cells == [str(i) for i in range(len(row.cells))]
    features = [cell for other in later for cell in other.cells[1:-1]]
    return counts and bool(features) and not any(cell.strip().isdigit() for cell in features)


def _header_merit(cells: Sequence[str]) -> int:
    """A row of units or of group titles has gaps or brackets, where the header has names."""
    return sum(cell[:1].isalnum() for cell in cells)


def _is_title(cells: Sequence[str], width: int) -> bool:
    numbers = sum(map(_is_number, cells))
    return not numbers or (numbers == 1 and 2 * len(cells) <= width and not _is_number(cells[0]))


class _Numbers:
    """Reads rows of cells, and holds the whole file to one decimal mark."""

    def __init__(self, name: str, separator: str) -> None:
        self.name = name
        self._cells: list[str] = []
        self._blocks: list[Floats] = []
        self._point: str | None = None
        self._comma: tuple[int, str] | None = None
        self._comma_is_decimal = separator == ";"
        self._point_is_decimal = separator != ";"
        self._thousands: tuple[int, str] | None = None
        """A number such as `1.200`, which stands beside one without a point."""

    def add(self, line: int, cells: list[str]) -> None:
        text = "".join(cells)
        if self._point is None and "." in text:
            self._point = next(cell for cell in cells if "." in cell)
        if "." in text and not self._point_is_decimal:
            marked = [cell.strip() for cell in cells if "." in cell]
            self._point_is_decimal = not all(map(_GROUPED_BY_POINTS.fullmatch, marked))
            if len(marked) < len(cells) and (padded := [c for c in marked if c.endswith("0")]):
                self._thousands = self._thousands or (line, padded[0])
        if "," in text:
            marked = [cell for cell in cells if "," in cell]
            self._comma = self._comma or (line, marked[0])
            self._comma_is_decimal |= not all(map(_GROUPED.fullmatch, marked))
        if "," in text or not text.isascii():
            cells = [cell.replace(",", ".").replace(_MINUS, "-").strip() for cell in cells]
            cells = [cell if cell.isascii() else "" for cell in cells]
        self._cells += cells

    def convert(self) -> Floats:
        """The cells added since the last call, end to end. NaN stands for what is no number."""
        self._blocks.append(try_array(self._cells, dtype=np.float64, on_fail=np.nan))
        self._cells = []
        return self._blocks[-1]

    def all(self) -> Floats:
        if self._comma and (self._point or not self._comma_is_decimal):
            line, cell = self._comma
            problem = f"the comma in `{cell}` may mark decimals or thousands"
            problem += f", since the file also has `{self._point}`" if self._point else ""
            fix = "write every number with a decimal point and without thousands separators"
            raise InputError(f"{self.name}:{line}", problem, fix)
        if self._thousands and not self._point_is_decimal:
            line, cell = self._thousands
            problem = f"the point in `{cell}` may mark decimals or thousands"
            fix = "write numbers without thousands separators, or separate the cells by commas"
            raise InputError(f"{self.name}:{line}", problem, fix)
        return np.concatenate(self._blocks)


def _read_table(
    titles: list[str], width: int, rows: Iterator[_Row], numbers: _Numbers, label: str | None
) -> Dataset:
    name = numbers.name
    # An unnamed first column is pandas' row index, or a spreadsheet's margin.
    skipped = int(bool(titles) and titles[0] in ("", "Unnamed: 0") and width > 2)
    named = label_column(titles[skipped:], width - skipped, label, name)
    place = skipped + (named or 0)
    kept = [column for column in range(skipped, width) if column != place]
    labels, lines = [], []
    while block := list(islice(rows, _CELLS_AT_ONCE // width + 1)):
        for line, cells, _ in block:
            if len(cells) != width:
                problem = f"the table has {width} columns, but this row has {len(cells)}"
                raise InputError(f"{name}:{line}", problem, "complete the row, or remove it")
            numbers.add(line, cells[skipped:place] + cells[place + 1 :])
            labels.append(cells[place])
            lines.append(line)
        if not (finite := np.isfinite(numbers.convert())).all():
            row, feature = divmod(int(finite.argmin()), len(kept))
            (line, cells, _), column = block[row], kept[feature]
            title = f"`{titles[column]}`" if titles else str(column + 1)
            raise _bad_cell(f"{name}:{line}", title, cells[column].strip(), named is None)
    if not lines:
        raise InputError(name, "there are no rows under the header", "add at least one")

    def where(row: int) -> str:
        return f"{name}:{lines[row]}"

    features, texts = numbers.all().reshape(len(lines), len(kept)), label_texts(labels, where)
    if texts[-1].casefold().rstrip(":") in _SUMMARIES and texts.count(texts[-1]) == 1:
        raise InputError(where(-1), f"`{texts[-1]}` sums up the other rows", "remove this row")
    columns = tuple(titles[column] for column in kept) if titles else ()
    if named is None:
        check_first_column(texts, features, columns, where)
    return Dataset(name, features, texts, columns, tuple(lines))


def _bad_cell(place: str, title: str, cell: str, label_unnamed: bool) -> InputError:
    fix = "fill in the value, or remove the row"
    if not cell:
        return InputError(place, f"column {title} is empty", fix)
    if any(map(str.isdigit, cell)) and not (cell[0].isalpha() or cell[0] == "#"):
        fix = "write a plain number such as -1200.5, without thousands separators or units"
    elif label_unnamed and cell[0].isalpha() and not _is_number(cell):
        fix += "; if this column holds the labels, put it first, head it `label`, or name it"
    return InputError(place, f"column {title} has `{cell[:40]}`, which is not a finite number", fix)
