"""Type inference for the terms of one declaration."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

from caisar.nir.errors import InputError
from caisar.spec_lang import hints, types
from caisar.spec_lang import syntax as s
from caisar.spec_lang.diagnostics import counted, error_at, listing, suggestion
from caisar.spec_lang.numerals import nearest_float
from caisar.spec_lang.scope import Findings, Namespace, Symbol
from caisar.spec_lang.types import BOOL, Applied, Constructor, Type, Unknown, show, unify

Locals = Mapping[str, Type]
_LITERAL_TYPES = {bool: BOOL, int: types.INT, Fraction: types.REAL, str: types.STRING}


@dataclass(frozen=True)
class _Overload:
    """A name with several meanings, and the type that its use requires."""

    name: s.Name
    options: list[tuple[Symbol, Type]]
    required: Type


class Inference:
    def __init__(self, scope: Namespace, findings: Findings, home_of: Callable[[str], str]) -> None:
        """`home_of` gives advice on where a missing name can be imported from."""
        self.scope, self.findings, self._home_of = scope, findings, home_of
        self.variables: dict[str, Constructor] = {}
        self._open: list[_Overload] = []
        self._quantified: list[s.Binder] = []

    def type_of(self, term: s.TypeTerm | None) -> Type:
        if term is None:
            return Unknown()
        *path, name = term.name.path
        if name.startswith("'"):
            return self.variables.setdefault(name, Constructor(name))()
        known = self.scope.enter(term.name, tuple(path)).types
        constructor = types.ARROW if name == "->" else known.get(name)
        if constructor is None:
            fix = hints.missing_name(name, known, self.scope, self._home_of)
            raise error_at(term.name.span, f"unknown type `{term.name}`", fix)
        if len(term.arguments) != len(constructor.parameters):
            wanted = counted(len(constructor.parameters), "argument")
            problem = f"the type `{name}` takes {wanted}, not {len(term.arguments)}"
            example = " ".join([name, *["t"] * len(constructor.parameters)])
            raise error_at(term.span, problem, f"write it as in `{example}`")
        return constructor(*map(self.type_of, term.arguments))

    def bind(self, binders: tuple[s.Binder, ...], local: Locals) -> Locals:
        for binder in binders:
            self.findings.binder_types[binder] = self.type_of(binder.type)
        return {**local, **{b.name: self.findings.binder_types[b] for b in binders}}

    def check(self, term: s.Term, expected: Type, local: Locals) -> None:
        match term:
            case s.If():
                self.check(term.condition, BOOL, local)
                self.check(term.then, expected, local)
                self.check(term.otherwise, expected, local)
            case s.Match():
                self._match(term, expected, local)
            case s.Let():
                inner = self.bind((term.binder,), local)
                self.check(term.value, inner[term.binder.name], local)
                self.check(term.body, expected, inner)
            case s.Scoped():
                with self._within(term.scope):
                    self.check(term.body, expected, local)
            case s.Lambda():
                inner, result = self.bind(term.binders, local), Unknown()
                given = [self.findings.binder_types[binder] for binder in term.binders]
                self._expect(term, types.function_type(given, result), expected)
                self.check(term.body, result, inner)
            case _:
                self._expect(term, self._infer(term, local), expected)

    def finish(self) -> None:
        """Where the types still leave a choice, the latest meaning wins, as it does in Why3."""
        while self._open:
            self._open = [overload for overload in self._open if not self._settle(overload)]
            if self._open:
                self._settle(self._open.pop(0), force=True)
        for binder in self._quantified:
            if any(isinstance(p, Unknown) for p in types.parts(self.findings.binder_types[binder])):
                problem = f"cannot tell the type of `{binder.name}`"
                raise error_at(binder.span, problem, f"state it, as in `{binder.name}: vector t`")

    @contextmanager
    def _within(self, name: s.Name) -> Iterator[None]:
        outer = self.scope
        self.scope = outer.opened(outer.enter(name, name.path))
        yield
        self.scope = outer

    def _expect(self, term: s.Term, found: Type, expected: Type) -> None:
        if not unify(found, expected):
            has = f"`{term.span.quote}` has type `{show(found)}`"
            problem = f"{has}, where `{show(expected)}` is expected"
            raise error_at(term.span, problem, hints.mismatch(term, found, expected))

    def _typed(self, term: s.Term, local: Locals) -> Type:
        self.check(term, found := Unknown(), local)
        return found

    def _infer(self, term: s.Term, local: Locals) -> Type:
        match term:
            case s.Literal():
                return _LITERAL_TYPES[type(term.value)]
            case s.Name() if str(term) in local:
                return local[str(term)]
            case s.Name():
                return self._use(term, self._symbols(term, local), Unknown())
            case s.Call():
                return self._call(term, local)
            case s.Projection():
                return self._projection(term, local)
            case s.Record():
                return self._record(term, local)
            case s.Cast():
                return self._cast(term, local)
            case s.Not():
                self.check(term.operand, BOOL, local)
            case s.Logic():
                for operand in term.operands:
                    self.check(operand, BOOL, local)
            case s.Quantifier():
                self._quantified.append(term.binder)
                self.check(term.body, BOOL, self.bind((term.binder,), local))
        return BOOL

    def _symbols(self, name: s.Name, local: Locals) -> tuple[Symbol, ...]:
        known = self.scope.enter(name, name.path[:-1]).symbols
        if name.path[-1] not in known:
            fix = hints.missing_name(name.path[-1], [*known, *local], self.scope, self._home_of)
            kind = "operator" if name.path[-1].startswith("(") else "name"
            raise error_at(name.span, f"unknown {kind} `{hints.spelling(name)}`", fix)
        return known[name.path[-1]]

    def _use(self, name: s.Name, symbols: tuple[Symbol, ...], required: Type) -> Type:
        overload = _Overload(name, [(one, types.fresh(one.type)) for one in symbols], required)
        if not self._settle(overload):
            self._open.append(overload)
        return required

    def _settle(self, overload: _Overload, force: bool = False) -> bool:
        fitting = [o for o in overload.options if unify(o[1], overload.required, keep=False)]
        if not fitting:
            raise self._no_meaning(overload)
        if len(fitting) > 1 and not force:
            return False
        self.findings.symbols[overload.name] = fitting[0][0]
        return unify(fitting[0][1], overload.required)

    def _no_meaning(self, overload: _Overload) -> InputError:
        name = hints.spelling(overload.name)
        offered = listing(show(type_) for _, type_ in overload.options)
        problem = f"`{name}` is used with type `{show(overload.required)}`, but has type {offered}"
        fix = hints.operator(overload.name, overload.required)
        return error_at(overload.name.span, problem, fix or "give it arguments of those types")

    def _call(self, term: s.Call, local: Locals) -> Type:
        function = term.function
        if isinstance(function, s.Name) and str(function) not in local:
            symbols = self._symbols(function, local)
            if len(symbols) > 1 or hints.is_operator(function):
                return self._overloaded_call(term, function, symbols, local)
        remaining = self._typed(function, local)
        for position, argument in enumerate(term.arguments):
            parameter, result, most = Unknown(), Unknown(), hints.most_arguments(remaining)
            if most is not None and position + most < len(term.arguments):
                takes, given = counted(position + most, "argument"), len(term.arguments)
                raise error_at(
                    term.arguments[position + most].span,
                    f"`{function.span.quote}` takes {takes}, but is given {given}",
                    "bracket an argument that has several words, as in `f (g x)`",
                )
            unify(remaining, types.ARROW(parameter, result))
            self.check(argument, parameter, local)
            remaining = result
        return remaining

    def _overloaded_call(
        self, term: s.Call, name: s.Name, symbols: tuple[Symbol, ...], local: Locals
    ) -> Type:
        given, result = [self._typed(a, local) for a in term.arguments], Unknown()
        required = types.function_type(given, result)
        if not any(unify(types.fresh(one.type), required, keep=False) for one in symbols):
            self._blame_argument(term, name, given, symbols)
        self._use(name, symbols, required)
        return result

    def _blame_argument(
        self, term: s.Call, name: s.Name, given: list[Type], symbols: tuple[Symbol, ...]
    ) -> None:
        """Point at the argument, unless the operator is more likely the mistake."""
        if len(symbols) == 1 and not hints.operator(name, types.function_type(given, Unknown())):
            remaining = types.fresh(symbols[0].type)
            for argument, type_ in zip(term.arguments, given, strict=True):
                if isinstance(remaining, Applied) and remaining.constructor is types.ARROW:
                    self._expect(argument, type_, remaining.arguments[0])
                    remaining = remaining.arguments[1]

    def _match(self, term: s.Match, expected: Type, local: Locals) -> None:
        subject = self._typed(term.subject, local)
        for patterns, body in term.cases:
            for pattern in patterns:
                self.check(pattern, subject, local)
            self.check(body, expected, local)
        if all(patterns for patterns, _ in term.cases):
            subject = types.resolve(subject)
            if not isinstance(subject, Applied):
                raise error_at(term.subject.span, "cannot tell the type of this", "state it")
            named = {pattern.path[-1] for patterns, _ in term.cases for pattern in patterns}
            if missing := [one for one in subject.constructor.variants if one not in named]:
                problem = f"this `match` has no case for {listing(missing)}"
                raise error_at(term.span, problem, f"add `| {missing[0]} -> ...`, or `| _ -> ...`")

    def _cast(self, term: s.Cast, local: Locals) -> Type:
        target, operand = self.type_of(term.type), term.operand
        value = operand.value if isinstance(operand, s.Literal) else None
        if target == types.FLOAT and isinstance(value, Fraction):
            try:
                self.findings.floats[term] = nearest_float(value)
            except ValueError as error:
                raise error_at(
                    operand.span, f"cannot read this number: {error}", hints.NUMBER
                ) from None
        else:
            self.check(operand, target, local)
        return target

    def _fields(self, name: s.Name) -> tuple[Symbol, ...]:
        """Those in scope come first; Why3 sees no others."""
        visible = self.scope.enter(name, name.path[:-1]).symbols.get(name.path[-1], ())
        others = () if name.path[:-1] else self.findings.fields.get(name.path[-1], ())
        if not visible + others:
            fix = suggestion(name.path[-1], self.findings.fields, "declare it in a record type")
            raise error_at(name.span, f"no record has a field `{name}`", fix)
        return tuple(dict.fromkeys(visible + others))

    def _projection(self, term: s.Projection, local: Locals) -> Type:
        record, result = self._typed(term.record, local), Unknown()
        self._use(term.field, self._fields(term.field), types.ARROW(record, result))
        return result

    def _record(self, term: s.Record, local: Locals) -> Type:
        record = Unknown() if term.base is None else self._typed(term.base, local)
        names = [name.path[-1] for name, _ in term.fields]
        for name, value in term.fields:
            if names.count(name.path[-1]) > 1:
                raise error_at(
                    name.span, f"the field `{name}` is given twice", "remove one of them"
                )
            options = self._record_fields(term, name, set(names))
            self._use(name, options, types.ARROW(record, content := Unknown()))
            self.check(value, content, local)
        return record

    def _record_fields(self, term: s.Record, name: s.Name, given: set[str]) -> tuple[Symbol, ...]:
        """The fields of that name in the records that the term gives every field of."""
        owned = [(one, one.record.fields) for one in self._fields(name) if one.record]
        options = tuple(one for one, fields in owned if term.base or set(fields) <= given)
        if options:
            return options
        if not owned:
            raise error_at(
                name.span,
                f"`{name}` is not a field",
                "use the fields that the record type declares",
            )
        for other, _ in term.fields:
            self._fields(other)
        missing = listing(field for field in owned[0][1] if field not in given)
        raise error_at(term.span, f"this record lacks {missing}", "give every field a value")
