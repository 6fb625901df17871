"""Where theories are found, and how their files are read."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from caisar import stdlib
from caisar.models.files import read_text
from caisar.nir.errors import InputError
from caisar.spec_lang import limits
from caisar.spec_lang import syntax as s
from caisar.spec_lang.diagnostics import Text
from caisar.spec_lang.parser import parse

LIBRARY = Path(stdlib.__file__).parent
_LIBRARY_ROOTS = (LIBRARY / "prelude", LIBRARY)
_MOST_BYTES = 2**23
"""Enough for `SOURCE_BYTES` characters of any kind, so that a longer file is not read whole."""
_SUFFIXES = (".mlw", ".why", ".mlw.gz", ".why.gz")


def read_source(source: Path | str) -> Text:
    """A file, or the text of a theory."""
    if isinstance(source, str):
        text = Text("<theory>", source, Path())
    else:
        text = Text(str(source), read_text(source, _MOST_BYTES), source.parent)
    if len(text.content) > limits.SOURCE_BYTES:
        raise InputError(
            text.name,
            f"this theory is longer than the limit of {limits.SOURCE_BYTES:,} characters",
            "keep data in a CSV file, and read it with `read_dataset`",
        )
    return text


def find_file(path: Sequence[str], folders: Sequence[Path]) -> Path | None:
    """The library comes first, so that no file nearby can change what its names mean."""
    for folder in (*_LIBRARY_ROOTS, *folders):
        for suffix in _SUFFIXES:
            file = folder.joinpath(*path[:-1], path[-1] + suffix)
            if is_file(file):
                return file
    return None


def is_file(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:  # A name too long, or a folder that may not be entered.
        return False


def theories_in(file: Path) -> list[s.Theory]:
    return _library_file(file) if file.is_relative_to(LIBRARY) else parse(read_source(file))


@cache
def _library_file(file: Path) -> list[s.Theory]:
    name = file.relative_to(LIBRARY.parent).as_posix()
    return parse(Text(name, file.read_text(encoding="utf-8"), file.parent, in_library=True))


def library_theories() -> Iterator[tuple[str, s.Theory]]:
    """Every theory of the library by its full name, the most basic first."""
    files = ("ieee_float", "int", "caisar.types", "caisar.model", "caisar.dataset")
    others = (f"caisar.{file.stem}" for file in sorted(LIBRARY.glob("caisar/*.mlw")))
    for name in dict.fromkeys((*files, *others)):
        file = find_file(name.split("."), ())
        for theory in theories_in(file) if file else ():
            yield f"{name}.{theory.head.name}", theory


def home_of(name: str) -> str:
    """The `use` that would bring a name of the library into scope."""
    for full_name, theory in library_theories():
        heads = (d.head for d in theory.declarations if not isinstance(d, s.Use))
        if any(head.name == name for head in heads):
            return f"add `use {full_name}`"
    return ""
