"""Advice for the type errors that people make most."""

from collections.abc import Callable, Iterable
from fractions import Fraction

from caisar.spec_lang import syntax as s
from caisar.spec_lang import types
from caisar.spec_lang.diagnostics import counted, suggestion
from caisar.spec_lang.scope import Namespace
from caisar.spec_lang.types import FLOAT, INT, Applied, Type, resolve

_DOTTED = ("+", "-", "*", "/", "<", "<=", ">", ">=")
_FOREIGN = {"(==)": "write `=`", "(!=)": "write `<>`", "(=>)": "write `->`", "(/)": "write `./`"}


def is_operator(name: s.Name) -> bool:
    return name.path[-1].startswith("(")


def spelling(name: s.Name) -> str:
    return name.path[-1].strip("(_)") if is_operator(name) else str(name)


def missing_name(
    name: str, known: Iterable[str], scope: Namespace, home_of: Callable[[str], str]
) -> str:
    if name in _FOREIGN:
        return _FOREIGN[name]
    if name.startswith("("):
        return home_of(name)
    holders = [a for a, inner in scope.scopes.items() if name in {*inner.symbols, *inner.types}]
    if holders and name != "t":
        return f"write `{holders[0]}.{name}`: `use ... as {holders[0]}` gives only qualified names"
    return home_of(name) or suggestion(name, known)


def mismatch(term: s.Term, found: Type, expected: Type) -> str:
    found, expected = resolve(found), resolve(expected)
    if isinstance(term, s.Literal) and expected == FLOAT and type(term.value) in (int, Fraction):
        digits = f"{term.value}.0" if found == INT else term.span.quote
        return f"a float is written `({digits}:t)`"
    if missing := _arity(found) - _arity(expected) if _arity(found) > _arity(expected) else 0:
        return f"give it {counted(missing, 'more argument')}"
    if isinstance(term, s.Call) and str(term.function) == "([])" and found == FLOAT:
        return "indexing binds tightest: to index a result, write `(m @@ x)[i]`"
    if found == types.MODEL and isinstance(expected, Applied):
        if expected.constructor is types.VECTOR:
            return "`@@` groups to the left: chain models as `m2 @@ (m1 @@ x)`"
        if expected.constructor is types.ARROW:
            return f"write `(run_model {term.span.quote})`"
    return ""


def operator(name: s.Name, required: Type) -> str:
    """Advice where an integer operator is applied to floats, or the other way round."""
    symbol, required = spelling(name), resolve(required)
    if not (isinstance(required, Applied) and required.constructor is types.ARROW):
        return ""
    first, rest = map(resolve, required.arguments)
    operands = [first]
    if isinstance(rest, Applied) and rest.constructor is types.ARROW:
        operands.append(resolve(rest.arguments[0]))
    if symbol in _DOTTED and FLOAT in operands:
        return f"on floats, write `.{symbol}`"
    if symbol[1:] in _DOTTED and symbol[0] == "." and all(type_ == INT for type_ in operands):
        return f"on integers, write `{symbol[1:]}`"
    if symbol in _DOTTED and all(type_ == INT for type_ in operands):
        return "add `use int.Int`"
    return ""


def _arity(type_: Type) -> int:
    type_ = resolve(type_)
    if isinstance(type_, Applied) and type_.constructor is types.ARROW:
        return 1 + _arity(type_.arguments[1])
    return 0
