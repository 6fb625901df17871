"""Files to bytes and to text, for every reader. This module imports nothing heavy."""

import gzip
import zlib
from pathlib import Path
from typing import BinaryIO

from caisar.nir.errors import InputError

MAX_BYTES = 2**30
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 2**24
_HELD_ON_TRUST = 2**27


def suffix(path: Path | str) -> str:
    """The format that a file's name announces: `.onnx` for `Net.ONNX.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path | str, limit: int = MAX_BYTES) -> bytes:
    """The content of a file, unpacked if it is gzipped. `limit` is on the unpacked size."""
    try:
        with open(path, "rb") as file:
            if file.peek(2).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    return _read_within(unpacked, limit, str(path), file.seekable())
            return _read_within(file, limit, str(path), file.seekable())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            str(path), f"the gzip data is damaged ({error})", "fetch or pack the file again"
        ) from None
    except FileNotFoundError:
        raise InputError(str(path), "there is no such file", "check the path") from None
    except OSError as error:
        raise InputError(
            str(path),
            f"the file cannot be read ({error.strerror})",
            "give a file that you may read",
        ) from None
    except ValueError:
        raise InputError(
            repr(str(path)), "this cannot be the name of a file", "check the path"
        ) from None


def read_text(path: Path | str, limit: int = MAX_BYTES) -> str:
    """The file as UTF-8, without a byte-order mark. Line endings are left as they are."""
    content = read_bytes(path, limit)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}", "this is not UTF-8 text", "save it as UTF-8") from None


def _read_within(file: BinaryIO | gzip.GzipFile, limit: int, place: str, rewinds: bool) -> bytes:
    """A large file is measured before it is kept, so that refusing one takes little memory."""
    chunks, size = [], 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        if size > limit:
            raise InputError(
                place,
                f"the file holds more than the limit of {limit >> 20} MiB",
                "give a smaller one, or split it",
            )
        if size <= _HELD_ON_TRUST or not rewinds:
            chunks.append(chunk)
    if (held := sum(map(len, chunks))) < size:
        file.seek(held)
        chunks.append(file.read(size - held))
    return b"".join(chunks)
