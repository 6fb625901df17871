"""Datasets from CSV files, NumPy files, arrays and pandas frames."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from tokenize import TokenError
from typing import Any

import numpy as np

from caisar.models.dataset import Dataset
from caisar.models.files import read_bytes, read_text, suffix
from caisar.models.tables_csv import parse_csv
from caisar.models.tables_labels import check_first_column, label_column, label_texts
from caisar.nir.errors import InputError

MAX_ARCHIVE_BYTES = 1 << 31
_FEATURE_KEYS = ("x", "features", "data", "images", "inputs", "x_test", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "target", "targets", "y_test", "arr_1")
_NOT_NUMPY = (
    ValueError,
    TypeError,
    SyntaxError,
    TokenError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_dataset(path: str | os.PathLike[str], label: str | None = None) -> Dataset:
    """`label` names the column, or the array of an .npz file, that holds the labels."""
    name = os.fspath(path)

    if suffix(name) not in (".npy", ".npz"):
        return parse_csv(read_text(name), name, label)
    try:
        if suffix(name) == ".npy":
            return as_dataset(_load_array(read_bytes(name)), label, name)
        return _read_archive(read_bytes(name), name, label)
    except _NOT_NUMPY as error:
        fix = "save arrays of numbers or text with numpy.save or numpy.savez; pickles are not read"
        raise InputError(name, f"cannot read this as a NumPy file ({error})", fix) from None


def as_dataset(features: Any, labels: Any = None, name: str = "dataset") -> Dataset:
    """Rows from an array or a DataFrame; a row with more axes is flattened.

    `labels` is one label per row, or the name of the column that holds them. Without it, they are
    in the first column, as in a CSV file.
    """
    columns = tuple(map(str, getattr(features, "columns", ())))
    table = _as_table(features, name)
    if columns and len(columns) != table.shape[1]:
        raise InputError(
            name,
            f"{len(columns)} column names for {table.shape[1]} columns",
            "give each column one name",
        )
    guessed = labels is None
    if labels is None or isinstance(labels, str):
        place = label_column(columns, table.shape[1], labels, name)
        guessed = guessed and place is None
        place = place or 0
        labels, table = table[:, place], np.delete(table, place, axis=1)
        columns = columns[:place] + columns[place + 1 :]
    cells = np.asarray(labels)
    if cells.shape not in ((len(table),), (len(table), 1)):
        problem = f"{len(table)} rows, but the labels have shape {cells.shape}"
        raise InputError(name, problem, "give one label for each row, not a one-hot matrix")

    def where(row: int) -> str:
        return f"{name}: row {row}"

    texts = label_texts([_label_cell(cell) for cell in cells.ravel().tolist()], where)
    numbers = _as_numbers(table, columns, name)
    if guessed:
        check_first_column(texts, numbers, columns, where)
    return Dataset(name, numbers, texts, columns)


def _as_table(features: Any, name: str) -> Any:
    try:
        table = np.asarray(features)
    except ValueError:
        raise InputError(
            name, "the rows differ in length", "give each row one value for each feature"
        ) from None
    if table.ndim < 2 or not table.size:
        problem = f"expected rows of features, but the shape is {table.shape}"
        raise InputError(name, problem, "give at least one row; write a single one as [row]")
    return table.reshape(len(table), -1)


def _label_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None else str(cell)


def _as_numbers(table: Any, columns: Sequence[str], name: str) -> Any:
    if table.dtype.kind not in "biufOUS" or not table.size:
        raise InputError(
            name, "there are no features that are real numbers", "give columns of numbers"
        )
    try:
        numbers = np.array(table, dtype=np.float64, order="C")
    except (ValueError, TypeError):
        numbers = np.vectorize(_number_or_nan, otypes=[np.float64])(table)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        title = f"`{columns[column]}`" if columns else column
        problem = f"feature {title} is `{table[row, column]}`, not a finite number"
        raise InputError(f"{name}: row {row}", problem, "fill in the value or drop the row")
    return numbers


def _number_or_nan(cell: Any) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError):
        return math.nan


def _load_array(content: bytes) -> Any:
    """The header is checked first, since numpy sets aside as much memory as it claims."""
    stream, layout = io.BytesIO(content), np.lib.format
    first = layout.read_magic(stream) == (1, 0)
    shape, _, dtype = (layout.read_array_header_1_0 if first else layout.read_array_header_2_0)(
        stream
    )
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content) and not dtype.hasobject:
        raise ValueError(f"it is too short for an array of shape {shape}")
    return np.load(io.BytesIO(content), allow_pickle=False)


def _read_archive(content: bytes, name: str, label: str | None) -> Dataset:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {m.filename.removesuffix(".npy").lower(): m for m in archive.infolist()}
        if sum(member.file_size for member in members.values()) > MAX_ARCHIVE_BYTES:
            raise InputError(
                name, f"the arrays take more than {MAX_ARCHIVE_BYTES >> 30} GiB", "save fewer rows"
            )
        if len(members) == 1:
            return as_dataset(_load_array(archive.read(archive.infolist()[0])), label, name)
        label_keys = (label.lower(),) if label else _LABEL_KEYS
        labels = [key for key in label_keys if key in members]
        others = [key for key in members if key not in labels]
        features = others if len(others) == 1 else [k for k in _FEATURE_KEYS if k in others]
        if len(features) != 1 or len(labels) != 1:
            problem = f"cannot tell the features and the labels among: {', '.join(members)}"
            raise InputError(name, problem, "save them as numpy.savez(file, x=features, y=labels)")
        x, y = (_load_array(archive.read(members[key])) for key in features + labels)
    return as_dataset(x, y, name)
