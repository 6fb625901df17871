"""What names mean: symbols, namespaces, and the findings that the evaluator needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction

from caisar.spec_lang import syntax as s
from caisar.spec_lang import types
from caisar.spec_lang.diagnostics import error_at, suggestion
from caisar.spec_lang.types import Constructor, Type


@dataclass(eq=False)
class Symbol:
    """With none of the last three, it is a constructor of an enumeration."""

    name: str
    type: Type
    definition: s.Definition | None = None
    primitive: str | None = None
    record: Constructor | None = None
    """Set for a field, which is also the function that reads it."""


@dataclass
class Namespace:
    symbols: dict[str, tuple[Symbol, ...]] = field(default_factory=dict)
    """The latest first. Why3 sees only that one; we try the others where its type does not fit."""
    types: dict[str, Constructor] = field(default_factory=dict)
    scopes: dict[str, Namespace] = field(default_factory=dict)

    def define(self, symbol: Symbol) -> None:
        """A name hides all earlier ones; an operator or a field joins them."""
        joins = symbol.name.startswith("(") or symbol.record is not None
        self.symbols[symbol.name] = (symbol, *(self.symbols.get(symbol.name, ()) if joins else ()))

    def include(self, other: Namespace) -> None:
        for name, symbols in other.symbols.items():
            self.symbols[name] = tuple(dict.fromkeys(symbols + self.symbols.get(name, ())))
        self.types |= other.types
        for name, scope in other.scopes.items():
            known = self.scopes.setdefault(name, scope)
            self.scopes[name] = known if known is scope else known.opened(scope)

    def opened(self, other: Namespace) -> Namespace:
        both = Namespace(dict(self.symbols), dict(self.types), dict(self.scopes))
        both.include(other)
        return both

    def enter(self, name: s.Name, path: tuple[str, ...]) -> Namespace:
        scope = self
        for part in path:
            if part not in scope.scopes:
                fix = suggestion(part, scope.scopes, f"import one with `use ... as {part}`")
                raise error_at(name.span, f"no theory is in use under the name `{part}`", fix)
            scope = scope.scopes[part]
        return scope


def initial_namespace() -> Namespace:
    scope = Namespace(types=dict(types.BUILT_IN))
    anything = Constructor("'a")()
    relation = types.function_type([anything, anything], types.BOOL)
    scope.define(Symbol("(=)", relation, primitive="equal"))
    scope.define(Symbol("(<>)", relation, primitive="differ"))
    return scope


@dataclass
class Findings:
    """What type checking learnt about the syntax trees."""

    symbols: dict[s.Name, Symbol] = field(default_factory=dict)
    """Names that are not here are local variables."""
    binder_types: dict[s.Binder, Type] = field(default_factory=dict)
    floats: dict[s.Cast, Fraction] = field(default_factory=dict)
    fields: dict[str, tuple[Symbol, ...]] = field(default_factory=dict)
    """The fields of all records, in scope or not."""
