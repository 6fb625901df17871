"""Types, and their unification."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from caisar.spec_lang import limits


@dataclass(eq=False)
class Constructor:
    """A named type. A type variable such as `'a` is one too, within its own declaration."""

    name: str
    parameters: tuple[Constructor, ...] = ()
    alias: Type | None = None
    fields: dict[str, Type] = field(default_factory=dict)
    variants: tuple[str, ...] = ()

    def __call__(self, *arguments: Type) -> Type:
        if self.alias is None:
            return Applied(self, arguments)
        return instantiate(self.alias, dict(zip(self.parameters, arguments, strict=True)))


@dataclass(frozen=True)
class Applied:
    constructor: Constructor
    arguments: tuple[Type, ...] = ()


@dataclass(eq=False)
class Unknown:
    """A type that inference has yet to find."""

    solution: Type | None = None


Type: TypeAlias = Applied | Unknown


class TypeTooLargeError(Exception):
    pass


ARROW = Constructor("->", (Constructor("'a"), Constructor("'b")))
VECTOR = Constructor("vector", (Constructor("'a"),))
BOOL, INT, REAL, STRING, FLOAT, MODEL, DATASET = (
    Applied(Constructor(name))
    for name in ("bool", "int", "real", "string", "t", "model", "dataset")
)
BUILT_IN = {type_.constructor.name: type_.constructor for type_ in (BOOL, INT, REAL, STRING)}
PRIMITIVE_TYPES = {
    "float": FLOAT.constructor,
    "vector": VECTOR,
    "model": MODEL.constructor,
    "dataset": DATASET.constructor,
}


def function_type(parameters: list[Type], result: Type) -> Type:
    for parameter in reversed(parameters):
        result = ARROW(parameter, result)
    return result


def resolve(type_: Type) -> Type:
    while isinstance(type_, Unknown) and type_.solution is not None:
        type_ = type_.solution
    return type_


def parts(type_: Type) -> Iterator[Type]:
    pending = [type_]
    for _ in range(limits.TYPE_SIZE):
        if not pending:
            return
        yield (part := resolve(pending.pop()))
        if isinstance(part, Applied):
            pending += part.arguments
    raise TypeTooLargeError


def instantiate(type_: Type, chosen: Mapping[Constructor, Type]) -> Type:
    """A copy without solved unknowns, in which the chosen type variables are replaced."""
    type_ = resolve(type_)
    if isinstance(type_, Unknown):
        return type_
    if type_.constructor in chosen:
        return chosen[type_.constructor]
    return Applied(type_.constructor, tuple(instantiate(a, chosen) for a in type_.arguments))


def fresh(type_: Type) -> Type:
    """One use of a polymorphic symbol: each type variable becomes a new unknown."""
    named = (part.constructor for part in parts(type_) if isinstance(part, Applied))
    return instantiate(type_, {c: Unknown() for c in named if c.name.startswith("'")})


def unify(left: Type, right: Type, *, keep: bool = True) -> bool:
    """Whether the two can be made equal. They are, if so and if `keep` is set."""
    solved: list[Unknown] = []
    fits = _unify(left, right, solved)
    if not (fits and keep):
        for unknown in solved:
            unknown.solution = None
    return fits


def _unify(left: Type, right: Type, solved: list[Unknown]) -> bool:
    left, right = resolve(left), resolve(right)
    if left is right:
        return True
    if isinstance(left, Unknown):
        if any(part is left for part in parts(right)):
            return False
        left.solution = right
        solved.append(left)
        return True
    if isinstance(right, Unknown):
        return _unify(right, left, solved)
    return left.constructor is right.constructor and all(
        _unify(a, b, solved) for a, b in zip(left.arguments, right.arguments, strict=True)
    )


def show(type_: Type, bracket_from: int = 2) -> str:
    """As in a theory. Function types are bracketed from level 1 down, applied types at 0."""
    type_ = resolve(type_)
    if isinstance(type_, Unknown):
        return "_"
    if type_.constructor is ARROW:
        text = f"{show(type_.arguments[0], 1)} -> {show(type_.arguments[1])}"
        return f"({text})" if bracket_from <= 1 else text
    text = " ".join([type_.constructor.name, *(show(a, 0) for a in type_.arguments)])
    return f"({text})" if type_.arguments and bracket_from == 0 else text
