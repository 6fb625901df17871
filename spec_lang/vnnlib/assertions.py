"""What the commands of a query assert: `and` and `or` over exact linear comparisons.

Variables are numbered with the inputs first: `Y_j` is the model's input size plus `j`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from caisar.nir.errors import InputError
from caisar.spec_lang import limits
from caisar.spec_lang.vnnlib.expressions import Expression, Script, shown

Number: TypeAlias = int | Fraction
_Sum: TypeAlias = dict[int, Number]
"""The coefficient of each variable, and under `_UNIT` the constant term."""
_UNIT = -1

_NAME = re.compile(r"([XY])_(0|[1-9][0-9]{0,9})")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?0*[0-9]{1,3})?")
_ORDERS = {">=": (1, False), ">": (1, True), "<=": (-1, False), "<": (-1, True)}
_WITHOUT_EFFECT = ("set-logic", "set-info", "set-option", "get-model", "get-value")
_CONDITIONS = "compare terms with <, <=, =, >= or >, and join them with and, or, not and =>"
_TERMS = "use variables, numbers, + and -, and * or / by a number"
_LARGEST = int(sys.float_info.max)


class Comparison(NamedTuple):
    """`sign * (sum of coefficient * variable - threshold)` is positive, or, unless strict, 0."""

    terms: tuple[tuple[int, Number], ...]
    threshold: Number
    sign: int
    strict: bool


class Junction(NamedTuple):
    """All of the parts hold, or else at least one. With no parts, it is true, or else false."""

    every: bool
    parts: tuple[Condition, ...]


Condition: TypeAlias = Comparison | Junction


def junction(every: bool, parts: Iterable[Condition]) -> Condition:
    flat = [member for part in parts for member in members(part, every)]
    return flat[0] if len(flat) == 1 else Junction(every, tuple(flat))


def members(condition: Condition, every: bool) -> tuple[Condition, ...]:
    """The conjuncts of a condition if `every`, and otherwise its disjuncts."""
    if isinstance(condition, Junction) and condition.every == every:
        return condition.parts
    return (condition,)


def comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)


def read_assertions(script: Script, inputs: int, outputs: int) -> Condition:
    """All that is asserted, for a model with these sizes."""
    reader = _Reader({"X": range(inputs), "Y": range(inputs, inputs + outputs)})
    for index, command in enumerate(script.commands):
        try:
            reader.command(command)
        except _Fault as fault:
            raise InputError(script.place(index), *fault.args) from None
    for letter, what, size in (("X", "inputs", inputs), ("Y", "outputs", outputs)):
        count = sum(name[0] == letter for name in reader.variables)
        if count != size and (count or letter == "X"):
            problem = f"it declares {count} {what} ({letter}_i), but the model has {size}"
            raise InputError(script.name, problem, "check that the query is for this model")
    return junction(True, reader.asserted)


class _Fault(Exception):
    """A problem and its fix, for the command being read."""


class _Reader:
    def __init__(self, numbering: dict[str, range]) -> None:
        self._numbering = numbering
        self._closed = False
        self._numbers: dict[str, Fraction] = {}
        self.variables: dict[str, int] = {}
        self.asserted: list[Condition] = []

    def command(self, command: list[Expression]) -> None:
        match command:
            case ["assert", term] if not self._closed:
                self.asserted.append(self._condition(term, True))
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                self._declare(name)
            case ["declare-const" | "declare-fun", *_]:
                raise _Fault(
                    "only variables of sort Real are read", "write (declare-const X_0 Real)"
                )
            case ["check-sat" | "exit"]:
                self._closed = True
            case ["assert", *_]:
                raise _Fault(
                    "`assert` takes one condition, and comes before any `check-sat`",
                    "join several with (and ...), and put `check-sat` last",
                )
            case ["vnnlib-version" | "declare-network", *_]:
                raise _Fault("this is VNN-LIB 2", "write the query in VNN-LIB 1.0")
            case [str(word), *_] if word in _WITHOUT_EFFECT:
                pass
            case _:
                raise _Fault(
                    f"`{shown(command)}` is not a command of VNN-LIB 1.0",
                    "use `declare-const` and `assert`",
                )

    def _declare(self, name: str) -> None:
        if not (parts := _NAME.fullmatch(name)):
            raise _Fault(
                f"`{shown(name)}` names no input or output", "use X_0, X_1, ... and Y_0, ..."
            )
        places, index = self._numbering[parts[1]], int(parts[2])
        if index >= len(places):
            problem = f"the model has no {name}: its last is {parts[1]}_{len(places) - 1}"
            raise _Fault(problem, "check that the query is for this model")
        self.variables[name] = places[index]

    def _condition(self, term: Expression, holds: bool) -> Condition:
        """The term if `holds`, and otherwise its negation."""
        match term:
            case [str(order), left, right] if order in _ORDERS:
                return self._comparison(order, left, right, holds)
            case ["and" | "or" as word, *parts] if parts:
                every = (word == "and") == holds
                return junction(every, [self._condition(part, holds) for part in parts])
            case ["not", part]:
                return self._condition(part, not holds)
            case ["=>", *premises, conclusion] if premises:
                return self._condition(["or", *(["not", p] for p in premises), conclusion], holds)
            case ["distinct", left, right]:
                return self._condition(["=", left, right], not holds)
            case [str(order), *chain] if len(chain) > 1 and (order == "=" or order in _ORDERS):
                orders = ("<=", ">=") if order == "=" else (order,)
                links = [
                    self._comparison(o, *two, holds) for two in pairwise(chain) for o in orders
                ]
                return junction(holds, links)
            case "true" | "false":
                return Junction((term == "true") == holds, ())
        raise _Fault(f"`{shown(term)}` is not a condition that VNN-LIB 1.0 has", _CONDITIONS)

    def _comparison(
        self, order: str, left: Expression, right: Expression, holds: bool
    ) -> Condition:
        sign, strict = _ORDERS[order]
        sign, strict = (sign, strict) if holds else (-sign, not strict)
        variable = self.variables.get(left) if isinstance(left, str) else None
        if variable is not None and isinstance(right, str) and right not in self.variables:
            return Comparison(((variable, 1),), self._number(right), sign, strict)  # Nearly all.
        difference = self._sum(["-", left, right])
        threshold = -difference.pop(_UNIT, 0)
        terms = sorted((variable, factor) for variable, factor in difference.items() if factor)
        if not terms:
            return Junction(sign * threshold < 0 if strict else sign * threshold <= 0, ())
        if len(terms) == 1:
            ((variable, factor),) = terms
            threshold = _in_range(Fraction(threshold) / factor)
            terms, sign = [(variable, 1)], sign if factor > 0 else -sign
        return Comparison(tuple(terms), threshold, sign, strict)

    def _sum(self, term: Expression) -> _Sum:
        match term:
            case str(name) if name in self.variables:
                return {self.variables[name]: 1}
            case str(text):
                return {_UNIT: self._number(text)}
            case ["-", only]:
                return _scaled(self._sum(only), -1)
            case ["+" | "-" | "*" | "/" as operator, first, *others]:
                total = self._sum(first)
                for other in others:
                    total = _combined(operator, total, self._sum(other))
                return total
        raise _Fault(f"`{shown(term)}` is not a linear term", _TERMS)

    def _number(self, text: str) -> Fraction:
        if text not in self._numbers:
            if len(text) > limits.LITERAL_CHARACTERS or not _NUMBER.fullmatch(text):
                raise _Fault(
                    f"`{shown(text)}` is neither a declared variable nor a number in range",
                    "declare it above, or write a number as in -0.5 or 2.5e-3",
                )
            self._numbers[text] = _in_range(Fraction(*Decimal(text).as_integer_ratio()))
        return self._numbers[text]


def _combined(operator: str, left: _Sum, right: _Sum) -> _Sum:
    """`left` is used up."""
    if operator in "+-":
        for key, value in right.items():
            left[key] = _in_range(
                Fraction(left.get(key, 0) + (value if operator == "+" else -value))
            )
        return left
    if operator == "*" and left.keys() == {_UNIT}:
        left, right = right, left
    if right.keys() != {_UNIT}:
        raise _Fault(
            "it multiplies or divides by a variable; only linear terms are read",
            "state products in a .why theory",
        )
    if operator == "/" and not right[_UNIT]:
        raise _Fault("it divides by zero", "change the divisor")
    return _scaled(left, right[_UNIT] if operator == "*" else 1 / Fraction(right[_UNIT]))


def _scaled(total: _Sum, factor: Number) -> _Sum:
    return {key: _in_range(Fraction(value * factor)) for key, value in total.items()}


def _in_range(value: Fraction) -> Fraction:
    top, bottom = value.as_integer_ratio()
    if bottom.bit_length() > limits.NUMBER_BITS or abs(top) // bottom > _LARGEST:
        raise _Fault(
            "a number is beyond the range of 64-bit floats, or has too many digits",
            "round it, or use larger units",
        )
    return value
