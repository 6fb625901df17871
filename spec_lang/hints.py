"""Advice for the type errors that people make most."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fractions import Fraction

from caisar.nir.errors import InputError
from caisar.spec_lang import syntax as s
from caisar.spec_lang import types
from caisar.spec_lang.diagnostics import Span, counted, error_at, suggestion
from caisar.spec_lang.scope import Namespace
from caisar.spec_lang.types import FLOAT, INT, Applied, Type, resolve

NUMBER = "write one that a 64-bit float can hold, such as `42` or `2.5e-3`"
NESTING = "name some of its parts with `function` or `predicate`"

_DOTTED = ("+", "-", "*", "/", "<", "<=", ">", ">=")
_FOREIGN = {"(==)": "write `=`", "(!=)": "write `<>`", "(=>)": "write `->`", "(/)": "write `./`"}
_KEYWORDS = ("theory", "constant", "function", "predicate", "goal", "lemma", "axiom", "use", "type")


def keyword_like(word: str) -> str:
    close = get_close_matches(word, _KEYWORDS, n=1, cutoff=0.8)
    return f"did you mean `{close[0]}`?" if close and close[0] != word else ""


def misspelt_keyword(declaration: Span, scope: Namespace) -> InputError | None:
    """A line that starts with a misspelt keyword parses as more of the declaration before it."""
    text = declaration.text.content[declaration.start : declaration.end]
    words = Counter(re.findall(r"\w+", text))
    for match in re.finditer(r"\n[ \t]*([a-z]+) ", text):
        unknown = words[match[1]] == 1 and match[1] not in scope.symbols
        if unknown and (fix := keyword_like(match[1])):
            span = Span(declaration.text, *(declaration.start + at for at in match.span(1)))
            return error_at(span, f"`{match[1]}` is not a keyword", fix)
    return None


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
        return home_of(name) or "put spaces between two operators, as in `x .* .- y`"
    holders = [a for a, inner in scope.scopes.items() if name in {*inner.symbols, *inner.types}]
    if holders and name != "t":
        choices = " or ".join(f"`{holder}.{name}`" for holder in holders[:3])
        return f"write {choices}: `use ... as` gives only qualified names"
    return home_of(name) or suggestion(name, known, "declare it above, or `use` its theory")


def mismatch(term: s.Term, found: Type, expected: Type) -> str:
    found, expected = resolve(found), resolve(expected)
    if isinstance(term, s.Literal) and expected == FLOAT and type(term.value) in (int, Fraction):
        digits = f"{term.value}.0" if found == INT else term.span.quote
        return f"a float is written `({digits}:t)`"
    if (missing := _arity(found) - _arity(expected)) > 0:
        return f"give it {counted(missing, 'more argument')}"
    if expected == types.BOOL and found in (INT, FLOAT, types.REAL):
        return "compare it with something, to make a condition"
    if isinstance(term, s.Call) and str(term.function) == "([])" and found == FLOAT:
        return "indexing binds tightest: to index a result, write `(m @@ x)[i]`"
    if found == types.MODEL and isinstance(expected, Applied):
        if expected.constructor is types.VECTOR:
            return "`@@` groups to the left: chain models as `m2 @@ (m1 @@ x)`"
        if expected.constructor is types.ARROW:
            return f"write `(run_model {term.span.quote})`"
    if (found, expected) == (INT, FLOAT):
        return "convert it with `of_int RNE n`"
    if (found, expected) == (types.VECTOR(FLOAT), FLOAT):
        return "pick one element, as in `v[0]`"
    return f"give a value of type `{types.show(expected)}` here, or correct the declared type"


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


def most_arguments(type_: Type) -> int | None:
    """None if the result may itself turn out to be a function."""
    type_ = resolve(type_)
    if isinstance(type_, Applied) and type_.constructor is types.ARROW:
        rest = most_arguments(type_.arguments[1])
        return None if rest is None else rest + 1
    return 0 if isinstance(type_, Applied) else None


def _arity(type_: Type) -> int:
    type_ = resolve(type_)
    if isinstance(type_, Applied) and type_.constructor is types.ARROW:
        return 1 + _arity(type_.arguments[1])
    return 0
