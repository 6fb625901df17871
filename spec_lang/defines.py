"""The values of `-D name:value`, read according to the declared type."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from caisar.nir.errors import InputError
from caisar.spec_lang import types
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import error_at, listing, suggestion
from caisar.spec_lang.numerals import read_float, read_floats, read_numeral
from caisar.spec_lang.rationals import Rationals
from caisar.spec_lang.scope import Symbol
from caisar.spec_lang.values import Value


def _integer(text: str) -> int:
    if not isinstance(number := read_numeral(text), int):
        raise ValueError("it is not an integer")
    return number


def _truth(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise ValueError("it is neither `true` nor `false`")
    return text.strip().lower() == "true"


def _vector(text: str) -> Affine:
    return Affine({}, Rationals.of(np.array(read_floats(text))))


_READERS: dict[types.Type, tuple[Callable[[str], Value], str]] = {
    types.STRING: (str, "TEXT"),
    types.INT: (_integer, "3"),
    types.BOOL: (_truth, "true"),
    types.FLOAT: (read_float, "0.5"),
    types.REAL: (lambda text: Fraction(read_numeral(text)), "0.5"),
    types.VECTOR(types.FLOAT): (_vector, "0.5,0.25"),
}


def read_defines(
    defines: Mapping[str, str | int | float], settable: Sequence[Symbol]
) -> dict[Symbol, Value]:
    names = dict.fromkeys(symbol.name for symbol in settable)
    for name in defines:
        if name not in names:
            advice = f"it declares {listing(names)}" if names else "declare it with `val constant`"
            problem = f"the theory has no `val constant {name}`"
            raise InputError(f"-D {name}", problem, suggestion(name, names, advice))
    return {one: _value(one, str(defines[one.name])) for one in settable if one.name in defines}


def _value(symbol: Symbol, text: str) -> Value:
    type_ = types.instantiate(symbol.type, {})
    if type_ not in _READERS:
        raise missing_value(symbol)
    read, example = _READERS[type_]
    try:
        return read(text)
    except ValueError as error:
        problem = f"cannot read `{text[:60]}` as a value of type `{types.show(type_)}`: {error}"
        raise InputError(
            f"-D {symbol.name}", problem, f"write `-D {symbol.name}:{example}`"
        ) from None


def missing_value(symbol: Symbol) -> InputError:
    assert symbol.definition is not None
    span, type_ = symbol.definition.head.span, types.instantiate(symbol.type, {})
    if type_ not in _READERS:
        problem = f"`-D` cannot give `{symbol.name}` a value of type `{types.show(type_)}`"
        return error_at(span, problem, "define it here; for a file, declare its name as a `string`")
    fix = f"give it one, as in `-D {symbol.name}:{_READERS[type_][1]}`"
    return error_at(span, f"`{symbol.name}` has no value", fix)
