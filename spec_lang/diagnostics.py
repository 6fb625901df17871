"""Places in a theory's text, and errors that point at them."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from caisar.nir.errors import InputError

_EXCERPT_WIDTH = 110


@dataclass(frozen=True, eq=False)
class Text:
    name: str
    content: str
    folder: Path
    in_library: bool = False


@dataclass(frozen=True)
class Span:
    text: Text
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.text.content.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.content.rfind("\n", 0, self.start)

    @property
    def place(self) -> str:
        return f"{self.text.name}:{self.line}:{self.column}"

    @property
    def quote(self) -> str:
        """The text on one line, shortened for use in a sentence."""
        words = " ".join(self.text.content[self.start : self.end].split())
        return words if len(words) <= 70 else words[:67] + "..."

    def until(self, last: "Span") -> "Span":
        return Span(self.text, self.start, last.end)

    def excerpt(self, remark: str = "") -> str:
        """The first line of the span, with carets under it."""
        before = min(self.column - 1, _EXCERPT_WIDTH - 30)
        shown = self.text.content[self.start - before :][:_EXCERPT_WIDTH].split("\n")[0]
        shown = "".join(c if c.isprintable() else " " for c in shown).rstrip()
        carets = "^" * max(1, min(self.end - self.start, len(shown) - before))
        number = f"{self.line:>4}"
        pointer = f"{' ' * len(number)} | {' ' * before}{carets} {remark}"
        return f"{number} | {shown}\n{pointer.rstrip()}"


def error_at(span: Span, problem: str, fix: str) -> InputError:
    return InputError(span.place, problem, fix, span.excerpt())


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    by_lower_case = {other.lower(): other for other in sorted(known)}
    close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.65)
    return f"did you mean `{by_lower_case[close[0]]}`?" if close else otherwise


def listing(names: Iterable[str], most: int = 12) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (", ..." if len(quoted) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
