"""The syntax tree. Nodes compare by identity, so that later phases can use them as keys.

Operators are names: `a + b` applies `(+)`, `- a` applies `(-_)`, and `v[i]` applies `([])`.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction

from caisar.spec_lang.diagnostics import Span


@dataclass(frozen=True, eq=False)
class Syntax:
    span: Span


class Term(Syntax):
    pass


@dataclass(frozen=True, eq=False)
class Name(Term):
    path: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True, eq=False)
class TypeTerm(Syntax):
    """A named type and its arguments. Variables start with `'`; a function type is named `->`."""

    name: Name
    arguments: tuple[TypeTerm, ...] = ()


@dataclass(frozen=True, eq=False)
class Binder(Syntax):
    name: str
    type: TypeTerm | None = None


@dataclass(frozen=True, eq=False)
class Literal(Term):
    value: bool | int | Fraction | str


@dataclass(frozen=True, eq=False)
class Call(Term):
    function: Term
    arguments: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Not(Term):
    operand: Term


class Connective(Enum):
    AND = "and"
    OR = "or"
    IMPLIES = "implies"
    IFF = "iff"


@dataclass(frozen=True, eq=False)
class Logic(Term):
    """In an implication, all operands but the last are premises."""

    connective: Connective
    operands: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class If(Term):
    condition: Term
    then: Term
    otherwise: Term


@dataclass(frozen=True, eq=False)
class Match(Term):
    """On an enumeration. A case without constructors takes all that remain."""

    subject: Term
    cases: tuple[tuple[tuple[Name, ...], Term], ...]


@dataclass(frozen=True, eq=False)
class Let(Term):
    binder: Binder
    value: Term
    body: Term


@dataclass(frozen=True, eq=False)
class Lambda(Term):
    binders: tuple[Binder, ...]
    body: Term


@dataclass(frozen=True, eq=False)
class Quantifier(Term):
    universal: bool
    binder: Binder
    body: Term


@dataclass(frozen=True, eq=False)
class Cast(Term):
    operand: Term
    type: TypeTerm


@dataclass(frozen=True, eq=False)
class Scoped(Term):
    """`M.(body)`."""

    scope: Name
    body: Term


@dataclass(frozen=True, eq=False)
class Record(Term):
    base: Term | None
    fields: tuple[tuple[Name, Term], ...]


@dataclass(frozen=True, eq=False)
class Projection(Term):
    record: Term
    field: Name


@dataclass(frozen=True, eq=False)
class Use(Syntax):
    theory: Name
    alias: str | None
    opened: bool
    exported: bool


@dataclass(frozen=True, eq=False)
class Declared(Syntax):
    """The name that a declaration introduces, with its `[@primitive:...]` attribute."""

    name: str
    primitive: str | None = None


@dataclass(frozen=True, eq=False)
class TypeDeclaration(Syntax):
    head: Declared
    parameters: tuple[str, ...]
    alias: TypeTerm | None = None
    fields: tuple[Binder, ...] = ()
    variants: tuple[Declared, ...] = ()


@dataclass(frozen=True, eq=False)
class Definition(Syntax):
    """A constant, function or predicate. Without a body it is a primitive, or is set by `-D`."""

    head: Declared
    binders: tuple[Binder, ...]
    result: TypeTerm | None
    body: Term | None
    recursive: bool = False
    is_program: bool = False
    requires: tuple[Term, ...] = ()
    ensures: tuple[Lambda, ...] = ()
    """Each a predicate on the result."""


@dataclass(frozen=True, eq=False)
class Statement(Syntax):
    """A goal, a lemma or an axiom."""

    head: Declared
    body: Term
    assumed: bool


Declaration = Use | TypeDeclaration | Definition | Statement


@dataclass(frozen=True, eq=False)
class Theory(Syntax):
    head: Declared
    declarations: tuple[Declaration, ...]
