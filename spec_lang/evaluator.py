"""The evaluator: it runs a checked goal, with the quantified reals left symbolic."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from operator import itemgetter
from typing import Any

from caisar.nir.errors import InputError
from caisar.nir.graph import Graph, Node, Operator
from caisar.spec_lang import choices, limits, props
from caisar.spec_lang import syntax as s
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.defines import missing_value
from caisar.spec_lang.diagnostics import Span, error_at
from caisar.spec_lang.idle_rows import IdleRows
from caisar.spec_lang.interrupts import Stuck, Undetermined
from caisar.spec_lang.primitives import PRIMITIVES
from caisar.spec_lang.props import Prop, Symbolic, Test
from caisar.spec_lang.quantifiers import Quantification
from caisar.spec_lang.resources import Resources
from caisar.spec_lang.row_regions import RowRegions
from caisar.spec_lang.scope import Findings, Symbol
from caisar.spec_lang.tables import Table
from caisar.spec_lang.values import Choice, Closure, Environment, Primitive, Scalar, Value


class Evaluator:
    """One for each goal. A variable whose term is stuck holds the `Stuck`, until it is used."""

    def __init__(
        self, findings: Findings, defined: Mapping[Symbol, Value], resources: Resources, goal: Span
    ) -> None:
        self.resources = resources
        self.site = goal
        """The user's own term that is being worked on, where errors within the library point."""
        self.probes = 0
        self.executed: list[Graph] = []
        self.tables: list[Table] = []
        self.warnings: list[str] = []
        self.row_regions, self.idle_rows = RowRegions(), IdleRows()
        self.row = ""
        """The place of the dataset row that is being evaluated on its own numbers."""
        self._findings, self._constants = findings, dict(defined)
        self._steps = self._elements = self._depth = 0
        self._numbers = count()
        self._rules: dict[type, Callable[[Any, Environment], Value]] = {
            s.Name: self._name,
            s.Call: self._call,
            s.Logic: self._logic,
            s.If: self._if,
            s.Match: self._match,
            s.Let: self._let,
            s.Quantifier: self._quantifier,
            s.Record: self._record,
            s.Projection: self._projection,
            s.Cast: self._cast,
            s.Literal: lambda term, _: term.value,
            s.Not: lambda term, local: props.negate(self.evaluate(term.operand, local)),
            s.Scoped: lambda term, local: self.evaluate(term.body, local),
            s.Lambda: lambda term, local: _closure(term.binders, term.body, local),
        }

    def evaluate(self, term: s.Term, local: Environment) -> Value:
        self._steps += 1
        return self._rules[type(term)](term, local)

    def apply(self, function: Value, *arguments: Value) -> Value:
        while arguments:
            if isinstance(function, Choice):
                given = arguments
                return choices.distribute(lambda f: self.apply(f, *given), [function])  # noqa: B023
            if isinstance(function, Closure):
                taken = len(function.parameters)
                function = self._enter(function, arguments[:taken])
            else:
                taken = function.arity - len(function.given)
                function = self._run(function, arguments[:taken])
            arguments = arguments[taken:]
        return function

    def spend(self, steps: int = 0, elements: int = 0) -> None:
        self._steps += steps
        self._elements += elements
        if self._steps > limits.STEPS or self._elements > limits.ELEMENTS:
            limit = f"{limits.STEPS:,} steps"
            if self._steps <= limits.STEPS:
                limit = f"{limits.ELEMENTS:,} elements"
            problem = f"evaluating this goal takes more than the limit of {limit}"
            raise self.refusal(problem, "look for a runaway recursion, or narrow the quantifiers")

    def refusal(self, problem: str, fix: str) -> InputError:
        return error_at(self.site, problem, fix)

    def placeholder(self, kind: Callable[[int], Operator], size: int) -> Node:
        return Node(kind(next(self._numbers)), (), size)

    @contextmanager
    def probing(self) -> Iterator[None]:
        self.probes += 1
        try:
            yield
        finally:
            self.probes -= 1

    def _enter(self, closure: Closure, arguments: Sequence[Value]) -> Value:
        local = closure.environment | dict(zip(closure.parameters, arguments, strict=False))
        if waiting := closure.parameters[len(arguments) :]:
            return Closure(waiting, closure.body, local)
        if self._depth >= limits.CALL_DEPTH:
            problem = f"calls are nested deeper than the limit of {limits.CALL_DEPTH:,}"
            raise self.refusal(problem, "a recursion must end, whatever the quantified reals are")
        self.spend()
        self._depth += 1
        try:
            return self.evaluate(closure.body, local)
        finally:
            self._depth -= 1

    def _run(self, primitive: Primitive, arguments: tuple[Value, ...]) -> Value:
        given = primitive.given + arguments
        if len(given) < primitive.arity:
            return replace(primitive, given=given)
        result = primitive.run(*map(_forced, given))
        if isinstance(result, Scalar | Affine | Symbolic | Choice):
            self.spend(limits.STEPS_PER_TERM * getattr(result, "leaves", 1))
        return result

    def _lazily(self, term: s.Term, local: Environment) -> Value:
        try:
            return self.evaluate(term, local)
        except Stuck as stuck:
            return stuck

    def _name(self, name: s.Name, local: Environment) -> Value:
        symbol = self._findings.symbols.get(name)
        if symbol is None:
            return _forced(local[name.path[0]])
        if symbol not in self._constants:
            self._constants[symbol] = self._meaning(symbol, name)
        return self._constants[symbol]

    def _meaning(self, symbol: Symbol, use: s.Name) -> Value:
        definition = symbol.definition
        if symbol.primitive:
            arity = len(definition.binders) if definition else 2
            return Primitive(partial(PRIMITIVES[symbol.primitive], self), arity)
        if symbol.record is not None:
            return Primitive(lambda record: _field(record, symbol.name), 1)
        if definition is None:
            return symbol.name
        if definition.body is not None and definition.binders:
            return _closure(definition.binders, definition.body, {})
        if definition.body is not None:
            return self.evaluate(definition.body, {})
        if definition.binders:
            problem = f"`{use}` has no definition, so it cannot be evaluated"
            raise Stuck(problem, "give it a body, after `=`", use.span)
        raise missing_value(symbol)

    def _call(self, term: s.Call, local: Environment) -> Value:
        function = self.evaluate(term.function, local)
        arguments = [self._lazily(argument, local) for argument in term.arguments]
        if term.span.text.in_library:
            return self.apply(function, *arguments)
        outer, self.site = self.site, term.span
        try:
            result = self.apply(function, *arguments)
        except Stuck as stuck:
            stuck.span = stuck.span or term.span
            raise
        finally:
            self.site = outer
        if isinstance(result, Test) and result.origin is None:
            return replace(result, origin=(term.span, True))
        return result

    def _logic(self, term: s.Logic, local: Environment) -> Prop:
        if term.connective is s.Connective.IFF:
            left, right = (self.evaluate(operand, local) for operand in term.operands)
            return props.choose(left, right, props.negate(right))
        conjunction = term.connective is s.Connective.AND
        premises = len(term.operands) - 1 if term.connective is s.Connective.IMPLIES else 0
        parts = []
        for position, operand in enumerate(term.operands):
            parts.append(self._lazily(operand, local))
            if parts[-1] is (not conjunction and position >= premises):
                return not conjunction
        if stuck := [part for part in parts if isinstance(part, Stuck)]:
            raise min(stuck, key=lambda one: isinstance(one, Undetermined))
        if premises:
            return props.implies(parts[:-1], parts[-1])
        return props.all_of(parts) if conjunction else props.any_of(parts)

    def _if(self, term: s.If, local: Environment) -> Value:
        condition = self.evaluate(term.condition, local)
        if isinstance(condition, bool):
            return self.evaluate(term.then if condition else term.otherwise, local)
        then = self.evaluate(term.then, local)
        return choices.choose(condition, then, self.evaluate(term.otherwise, local))

    def _match(self, term: s.Match, local: Environment) -> Value:
        def taken(variant: str) -> Value:
            fits = (
                b for names, b in term.cases if not names or variant in (n.path[-1] for n in names)
            )
            return self.evaluate(next(fits), local)

        return choices.distribute(taken, [self.evaluate(term.subject, local)])

    def _let(self, term: s.Let, local: Environment) -> Value:
        return self.evaluate(term.body, local | {term.binder.name: self._lazily(term.value, local)})

    def _quantifier(self, term: s.Quantifier, local: Environment) -> Prop:
        binder, outer = term.binder, self.site
        self.site = outer if binder.span.text.in_library else binder.span
        try:
            return Quantification(self, term.universal, self.site).over(
                binder.name,
                self._findings.binder_types[binder],
                lambda value: self.evaluate(term.body, local | {binder.name: value}),
            )
        finally:
            self.site = outer

    def _record(self, term: s.Record, local: Environment) -> Value:
        fields = {name.path[-1]: self.evaluate(value, local) for name, value in term.fields}
        base = {} if term.base is None else self.evaluate(term.base, local)
        return choices.distribute(lambda record: record | fields, [base])

    def _projection(self, term: s.Projection, local: Environment) -> Value:
        return self.apply(self._name(term.field, local), self.evaluate(term.record, local))

    def _cast(self, term: s.Cast, local: Environment) -> Value:
        number = self._findings.floats.get(term)
        return self.evaluate(term.operand, local) if number is None else number


def _closure(binders: Sequence[s.Binder], body: s.Term, local: Environment) -> Closure:
    return Closure(tuple(binder.name for binder in binders), body, local)


def _forced(value: Value) -> Value:
    if isinstance(value, Stuck):
        raise value.with_traceback(None)
    return value


def _field(record: Value, name: str) -> Value:
    return _forced(choices.distribute(itemgetter(name), [record]))
