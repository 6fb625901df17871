"""SAVer's .ovo files. Lines before the word `ovo` are our addition: see docs/svm.md."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from fastnumbers import try_array, try_float

from caisar.models.files import read_text
from caisar.models.ovo_model import MAX_CLASSES, MAX_DEGREE, Action, Step, Svm
from caisar.models.tables_labels import label_text
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph, Node, free
from caisar.nir.kernel import Kernel, LinearKernel, PolynomialKernel, RbfKernel

MAX_STEPS = 1000
_TOKEN = re.compile(r'\s*("(?:[^"\\\n]|\\.)*+"(?!\S)|\S*)')
_SPACE = re.compile(r"\s")
_CHUNK = 1 << 18
_CHECK_HEADER = "check that the file is whole, and the counts in its header"
_ACTIONS = {action.value: action for action in Action}


def read_ovo(path: str | os.PathLike[str]) -> Graph:
    return read_svm(path).graph(os.fspath(path))


def read_svm(path: str | os.PathLike[str]) -> Svm:
    tokens = _Tokens(read_text(os.fspath(path)), os.fspath(path))
    names, input_size, steps, width = _read_preamble(tokens)
    if (word := tokens.word("the header")).lower() != "ovo":
        problem = f"expected the word `ovo`, but found `{word[:40]}`"
        raise tokens.error(problem, "only one-versus-one SVMs in SAVer's format are read")
    features = tokens.whole("the number of features", 1)
    if width not in (None, features):
        raise tokens.error(f"the SVM takes {features} features, but the lines above give {width}")
    size = tokens.whole("the number of classes", 2, MAX_CLASSES)
    kernel_of = _read_kernel(tokens)
    classes = _read_classes(tokens, size)
    total = sum(classes.values())
    dual, vectors, intercepts = tokens.sections(
        {
            "dual coefficients": (size - 1) * total,
            "support vectors": total * features,
            "intercepts": size * (size - 1) // 2,
        }
    )
    return Svm(
        kernel_of(vectors.reshape(total, features)),
        tuple(classes),
        tuple(classes.values()),
        dual.reshape(size - 1, total).copy(),
        intercepts.copy(),
        input_size or features,
        steps,
        names,
    )


def write_ovo(svm: Svm, path: str | os.PathLike[str]) -> None:
    """Every number is written so that it reads back the same."""
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in _lines(svm))


class _Tokens:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._name, self._position = text, name, 0

    def error(self, problem: str, fix: str = _CHECK_HEADER) -> InputError:
        line = self._text.count("\n", 0, self._position) + 1
        return InputError(f"{self._name}:{line}", problem, fix)

    def peek(self) -> str:
        return self._match()[1].lower()

    def word(self, what: str) -> str:
        match = self._match()
        if not match[1]:
            raise self.error(f"the file ends before {what}")
        self._position = match.end()
        return match[1]

    def name(self, what: str) -> str:
        word = self.word(what)
        try:
            return str(json.loads(word)) if word.startswith('"') else word
        except ValueError:
            raise self.error(
                f"{what} has a stray quotation mark or backslash", "write it as a JSON string"
            ) from None

    def number(self, what: str) -> float:
        word = self.word(what)
        value = try_float(word, on_fail=math.nan)
        if not (word.isascii() and math.isfinite(value)):
            raise self._not_a_number(word, what)
        return float(value)

    def whole(self, what: str, least: int, most: int = 1 << 31) -> int:
        value = self.number(what)
        if not (value.is_integer() and least <= value <= most):
            raise self.error(f"{what} is {value:g}, not a whole number from {least} to {most}")
        return int(value)

    def sections(self, sizes: dict[str, int]) -> list[Floats]:
        """The rest of the file. Memory follows what is there, not what the header claims."""
        blocks, ends = [np.empty(0)], np.cumsum(list(map(float, sizes.values())))
        found = 0
        while self._position < len(self._text):
            space = _SPACE.search(self._text, self._position + _CHUNK)
            end = space.end() if space else len(self._text)
            chunk = self._text[self._position : end]
            words = chunk.split()
            blocks.append(try_array(words, dtype=np.float64, on_fail=np.nan))
            if not (chunk.isascii() and np.isfinite(blocks[-1]).all()):
                for count in range(found, found + len(words)):  # Slowly, to name the place.
                    section = list(sizes)[int(np.searchsorted(ends[:-1], count, "right"))]
                    self.number(f"one of the {section}")
            found, self._position = found + len(words), end
        self._check_length(sizes, found)
        return np.split(np.concatenate(blocks), ends[:-1].astype(np.int64))

    def _check_length(self, sizes: dict[str, int], found: int) -> None:
        missing = sum(sizes.values()) - found
        for section, size in sizes.items():
            if found < size:
                problem = f"the {section} run out after {found} of {size} numbers"
                raise InputError(
                    self._name, f"{problem}: the file is {missing} short", _CHECK_HEADER
                )
            found -= size
        if found:
            raise InputError(
                self._name, f"{found} numbers are left after the intercepts", _CHECK_HEADER
            )

    def _match(self) -> re.Match[str]:
        match = _TOKEN.match(self._text, self._position)
        assert match is not None  # The pattern matches the empty text.
        return match

    def _not_a_number(self, word: str, what: str) -> InputError:
        fix = "write decimals with a point, and separate numbers by spaces"
        return self.error(
            f"{what} is `{word[:40]}`, not a finite number", fix if "," in word else _CHECK_HEADER
        )


def _read_preamble(tokens: _Tokens) -> tuple[tuple[str, ...], int, tuple[Step, ...], int | None]:
    """The features' names, their number before the steps, the steps, and their number after."""
    if tokens.peek() != "inputs":
        return (), 0, (), None
    tokens.word("inputs")
    size = tokens.whole("the number of inputs", 1)
    names: tuple[str, ...] = ()
    if tokens.peek() == "names":
        tokens.word("names")
        names = tuple(tokens.name("a feature's name") for _ in range(size))
    steps: list[Step] = []
    node = free(size)
    while tokens.peek() in _ACTIONS:
        if len(steps) == MAX_STEPS:
            raise tokens.error(
                f"there are more than {MAX_STEPS} steps before the SVM", "merge some of them"
            )
        steps.append(_read_step(tokens, node))
        node = steps[-1](node)
    return names, size, tuple(steps), node.size


def _read_step(tokens: _Tokens, node: Node) -> Step:
    action = _ACTIONS[tokens.word("a step").lower()]
    count = tokens.whole(f"the length of `{action.value}`", 1)
    what = f"a value of `{action.value}`"
    if action is Action.SELECT:
        places = [tokens.whole(what, 0, node.size - 1) for _ in range(count)]
        return Step(action, np.array(places, np.float64))
    if count % node.size or (count != node.size and action is not Action.PROJECT):
        raise tokens.error(f"`{action.value}` has {count} values for {node.size} features")
    values = np.array([tokens.number(what) for _ in range(count)])
    if action is Action.DIVIDE and not values.all():
        raise tokens.error("`divide` has a zero", "divide a constant feature by 1")
    return Step(action, values)


def _read_kernel(tokens: _Tokens) -> Callable[[Floats], Kernel]:
    word = tokens.word("the kernel").lower()
    if word == "linear":
        return LinearKernel
    if word not in ("rbf", "polynomial", "poly"):
        raise tokens.error(f"unknown kernel `{word[:40]}`", "use linear, polynomial or rbf")
    gamma = 1.0
    if (spelt := tokens.peek() == "gamma") or word == "rbf":
        if spelt:
            tokens.word("gamma")
        if (gamma := tokens.number("gamma")) <= 0:
            raise tokens.error(
                f"gamma is {gamma:g}, but must be positive", "write the number that training used"
            )
    if word == "rbf":
        return lambda vectors: RbfKernel(vectors, gamma)
    degree = tokens.whole("the degree", 1, MAX_DEGREE)
    offset = tokens.number("the kernel's constant")
    return lambda vectors: PolynomialKernel(vectors, gamma, degree, offset)


def _read_classes(tokens: _Tokens, size: int) -> dict[str, int]:
    classes: dict[str, int] = {}
    for position in range(size):
        name = label_text(tokens.name(f"class {position + 1} of {size}"))
        if name in classes:
            raise tokens.error(f"class `{name}` is listed twice", "give each class one line")
        classes[name] = tokens.whole(f"the number of support vectors of class `{name[:40]}`", 0)
    if not any(classes.values()):
        raise tokens.error("the SVM has no support vectors")
    return classes


def _lines(svm: Svm) -> Iterator[str]:
    kernel = svm.kernel
    if svm.steps or svm.feature_names:
        yield f"inputs {svm.input_size}"
    if svm.feature_names:
        yield " ".join(["names", *map(_quoted, svm.feature_names)])
    for step in svm.steps:
        yield f"{step.action.value} {step.values.size} {_numbers(step.values.tolist())}"
    yield f"ovo {kernel.vectors.shape[1]} {len(svm.classes)}"
    if isinstance(kernel, PolynomialKernel):
        gamma = "" if kernel.gamma == 1 else f"gamma {kernel.gamma!r} "  # SAVer reads no gamma.
        yield f"polynomial {gamma}{kernel.degree} {kernel.offset!r}"
    else:
        yield f"rbf {kernel.gamma!r}" if isinstance(kernel, RbfKernel) else "linear"
    for name, count in zip(svm.classes, svm.counts, strict=True):
        yield f"{_quoted(name)} {count}"
    for row in (*svm.coefficients, *kernel.vectors, svm.intercepts):
        yield _numbers(row.tolist())


def _numbers(values: Iterable[float]) -> str:
    return " ".join(map(repr, values))


def _quoted(name: str) -> str:
    return name if re.fullmatch(r'[^\s"]+', name) else json.dumps(name, ensure_ascii=False)
