"""Text to S-expressions. Lines are counted only for an error, so that large files read fast."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from caisar.nir.errors import InputError

MAX_NESTING = 200
Expression: TypeAlias = "str | list[Expression]"

_COMMENT = re.compile(r";[^\r\n]*")


class Script:
    """The commands of a file, in order."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._code = _COMMENT.sub("", text)
        self.commands: list[list[Expression]] = []
        enclosing: list[list[Expression]] = []
        current: list[Expression] = []
        for token in _tokens(self._code):
            if token == "(":
                if len(enclosing) == MAX_NESTING:
                    problem = f"it is nested deeper than the limit of {MAX_NESTING}"
                    raise self._here(problem, "`and`, `or` and `+` take any number of parts")
                enclosing.append(current)
                current = []
            elif not enclosing:
                fix = "look for a `)` too many, or start a comment with `;`"
                raise self._here(f"`{shown(token)}` stands outside any command", fix)
            elif token == ")":
                finished, current = current, enclosing.pop()
                (current if enclosing else self.commands).append(finished)
            else:
                current.append(token)
        if enclosing:
            raise self._here("the file ends inside this command", "look for a missing `)`")

    def place(self, command: int) -> str:
        """The file and the line on which the command with that index starts."""
        line = next((n for index, n in enumerate(self._starts()) if index == command), None)
        return f"{self.name}:{line}" if line else self.name

    def _starts(self) -> Iterator[int]:
        depth = 0
        for number, line in enumerate(re.split(r"\r\n?|\n", self._code), 1):
            for token in _tokens(line):
                if depth == 0:
                    yield number
                depth += (token == "(") - (token == ")")

    def _here(self, problem: str, fix: str) -> InputError:
        return InputError(self.place(len(self.commands)), problem, fix)


def shown(expression: Expression) -> str:
    """For messages: at most one short line."""
    text = expression if isinstance(expression, str) else f"({' '.join(map(shown, expression))})"
    return repr(text if len(text) <= 60 else text[:57] + "...")[1:-1]


def _tokens(code: str) -> list[str]:
    return code.replace("(", " ( ").replace(")", " ) ").split()
