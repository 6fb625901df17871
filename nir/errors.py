"""The errors that users see. This module imports nothing heavy, so that any layer can."""


class CaisarError(Exception):
    """The root of every error that we raise on purpose."""


class InputError(CaisarError):
    """The user's input is at fault: the command line prints this and exits with status 2.

    `place` is the file and the position in it (`rows.csv:3`, ``net.onnx: node `Conv_2` ``).
    `excerpt` is shown as it is under the first line, such as source text with a caret.
    """

    def __init__(self, place: str, problem: str, fix: str = "", excerpt: str = "") -> None:
        super().__init__(place, problem, fix, excerpt)
        self.place, self.problem, self.fix, self.excerpt = place, problem, fix, excerpt

    def __str__(self) -> str:
        head = f"{self.place}: {self.problem}" if self.place else self.problem
        return "\n".join(filter(None, [head, self.excerpt, self.fix and f"  fix: {self.fix}"]))
