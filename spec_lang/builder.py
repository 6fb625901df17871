"""Lark's parse tree to our syntax tree: one method for each rule of grammar.lark."""

import re
from dataclasses import replace
from typing import Any

from lark import Token
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive, v_args

from caisar.spec_lang import hints
from caisar.spec_lang import syntax as s
from caisar.spec_lang.diagnostics import Span, Text, error_at
from caisar.spec_lang.numerals import read_numeral

Ends = tuple[int, int]
Binders = tuple[s.Binder, ...]
Fields = tuple[tuple[s.Name, s.Term], ...]
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


def _with_span(method: Any, _rule: str, children: list[Any], meta: Meta) -> Any:
    ends = (0, 0) if meta.empty else (meta.start_pos, meta.end_pos)
    return method(ends, *children)


def _implication(span: Span, backwards: list[s.Term]) -> s.Term:
    if len(backwards) == 1:
        return backwards[0]
    return s.Logic(span, s.Connective.IMPLIES, tuple(reversed(backwards)))


@v_args(wrapper=_with_span)
class Builder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, text: Text) -> None:
        super().__init__(visit_tokens=False)
        self._text = text

    def _span(self, at: Ends) -> Span:
        return Span(self._text, *at)

    def _operator(self, token: Token, suffix: str = "") -> s.Name:
        span = self._span((token.start_pos or 0, token.end_pos or 0))
        return s.Name(span, (f"({token}{suffix})",))

    def start(self, _: Ends, *theories: s.Theory) -> list[s.Theory]:
        return list(theories)

    def unnamed(self, at: Ends, *parts: Any) -> list[s.Theory]:
        return [self.theory(at, s.Declared(self._span(at), "Top"), *parts)]

    def theory(self, at: Ends, head: s.Declared, *parts: Any) -> s.Theory:
        flat = [one for part in parts for one in (part if isinstance(part, list) else [part])]
        return s.Theory(self._span(at), head, tuple(flat))

    def use(self, _: Ends, mode: Token | None, *used: tuple[s.Name, str | None]) -> list[s.Use]:
        return [
            s.Use(name.span, name, alias, alias is None or mode is not None, mode == "export")
            for name, alias in used
        ]

    def used(self, _: Ends, name: s.Name, alias: Token | None) -> tuple[s.Name, str | None]:
        return name, alias and str(alias)

    def theory_name(self, at: Ends, *parts: Token) -> s.Name:
        return s.Name(self._span(at), tuple(map(str, parts)))

    def type_declaration(self, at: Ends, head: s.Declared, *rest: Any) -> s.TypeDeclaration:
        *parameters, body = rest
        plain = s.TypeDeclaration(self._span(at), head, tuple(map(str, parameters)))
        if isinstance(body, list):
            return replace(plain, variants=tuple(body))
        return (
            replace(plain, fields=body) if isinstance(body, tuple) else replace(plain, alias=body)
        )

    def enumeration(self, _: Ends, *variants: s.Declared) -> list[s.Declared]:
        return list(variants)

    def record_type(self, _: Ends, *fields: s.Binder) -> Binders:
        return fields

    def field_type(self, at: Ends, name: Token, *rest: Any) -> s.Binder:
        return s.Binder(self._span(at), str(name), rest[-1])

    def logic_definition(
        self,
        at: Ends,
        kind: str | None,
        head: s.Declared,
        binders: Binders,
        result: s.TypeTerm | None,
        body: s.Term | None = None,
    ) -> s.Definition:
        if kind == "predicate":
            result = s.TypeTerm(head.span, s.Name(head.span, ("bool",)))
        return s.Definition(self._span(at), head, binders, result, body, recursive=bool(binders))

    def abstract_definition(self, at: Ends, *parts: Any) -> s.Definition:
        plain: s.Definition = self.logic_definition(at, *parts)
        return plain

    def program_definition(self, at: Ends, rec: Token | None, *parts: Any) -> s.Definition:
        *signature, before, after, body = parts
        plain: s.Definition = self.logic_definition(at, *signature)
        return replace(
            plain,
            body=body,
            recursive=rec is not None,
            is_program=True,
            requires=tuple(term for rule, term in before + after if rule == "requires"),
            ensures=tuple(term for rule, term in before + after if rule == "ensures"),
        )

    def kind(self, _: Ends, word: Token) -> str:
        return str(word)

    def contract(self, _: Ends, *clauses: tuple[str, s.Term]) -> list[tuple[str, s.Term]]:
        return list(clauses)

    def requires(self, _: Ends, term: s.Term) -> tuple[str, s.Term]:
        return "requires", term

    def ensures(self, at: Ends, term: s.Term) -> tuple[str, s.Term]:
        return "ensures", s.Lambda(term.span, (s.Binder(self._span(at), "result"),), term)

    def returns(self, _: Ends, result: s.Binder, term: s.Term) -> tuple[str, s.Term]:
        return "ensures", s.Lambda(term.span, (result,), term)

    def measure(self, _: Ends, *terms: s.Term) -> tuple[str, s.Term]:
        return "variant", terms[0]

    def statement(self, at: Ends, word: Token, head: s.Declared, body: s.Term) -> s.Statement:
        return s.Statement(self._span(at), head, body, assumed=word == "axiom")

    def head(self, at: Ends, name: str, *attributes: Token) -> s.Declared:
        marks = (re.fullmatch(r"\[@primitive:(\w+)\]", attribute) for attribute in attributes)
        primitive = next((mark[1] for mark in marks if mark and self._text.in_library), None)
        return s.Declared(self._span(at), str(name), primitive)

    def operator_name(self, _: Ends, symbol: Token, prefix: Token | None) -> str:
        return f"({symbol}{prefix or ''})"

    def index_name(self, _: Ends) -> str:
        return "([])"

    def parameters(self, _: Ends, *groups: s.Binder | Binders) -> Binders:
        return tuple(
            b for group in groups for b in (group if isinstance(group, tuple) else [group])
        )

    def typed_binders(self, _: Ends, *parts: Any) -> Binders:
        return tuple(replace(binder, type=parts[-1]) for binder in parts[:-1])

    def binder(self, at: Ends, name: Token, *_: Token) -> s.Binder:
        return s.Binder(self._span(at), str(name))

    def function_type(self, at: Ends, *sides: s.TypeTerm) -> s.TypeTerm:
        return s.TypeTerm(self._span(at), s.Name(self._span(at), ("->",)), sides)

    def named_type(self, at: Ends, name: s.Name, *arguments: s.TypeTerm) -> s.TypeTerm:
        return s.TypeTerm(self._span(at), name, arguments)

    def type_variable(self, at: Ends, name: Token) -> s.TypeTerm:
        return s.TypeTerm(self._span(at), s.Name(self._span(at), (str(name),)))

    def cast(self, at: Ends, operand: s.Term, type_: s.TypeTerm) -> s.Term:
        return s.Cast(self._span(at), operand, type_)

    def implication(self, at: Ends, *chain: Any) -> s.Term:
        """It groups to the right. A run of premises stays flat, however long it is."""
        operands = [chain[-1]]
        for arrow, left in zip(chain[-2::-2], chain[-3::-2], strict=True):
            if arrow == "<->":
                right = _implication(operands[-1].span.until(chain[-1].span), operands)
                operands = [s.Logic(left.span.until(right.span), s.Connective.IFF, (left, right))]
            else:
                operands.append(left)
        return _implication(self._span(at), operands)

    arrow = kind

    def disjunction(self, at: Ends, *operands: s.Term) -> s.Term:
        return s.Logic(self._span(at), s.Connective.OR, operands)

    def conjunction(self, at: Ends, *operands: s.Term) -> s.Term:
        return s.Logic(self._span(at), s.Connective.AND, operands)

    def negated(self, at: Ends, operand: s.Term) -> s.Term:
        return s.Not(self._span(at), operand)

    def comparison(self, at: Ends, *chain: Any) -> s.Term:
        links = []
        for left, symbol, right in zip(chain[::2], chain[1::2], chain[2::2], strict=False):
            span = left.span.until(right.span) if len(chain) > 3 else self._span(at)
            links.append(s.Call(span, self._operator(symbol), (left, right)))
        return s.Logic(self._span(at), s.Connective.AND, tuple(links)) if links[1:] else links[0]

    def infix(self, at: Ends, left: s.Term, symbol: Token, right: s.Term) -> s.Term:
        return s.Call(self._span(at), self._operator(symbol), (left, right))

    def prefix(self, at: Ends, symbol: Token, operand: s.Term) -> s.Term:
        value = operand.value if isinstance(operand, s.Literal) else None
        if symbol == "-" and value is not None and not isinstance(value, bool | str):
            return s.Literal(self._span(at), -value)
        return s.Call(self._span(at), self._operator(symbol, "_"), (operand,))

    def attributed(self, _: Ends, _attribute: Token, term: s.Term) -> s.Term:
        return term

    def conditional(self, at: Ends, condition: s.Term, then: s.Term, other: s.Term) -> s.Term:
        return s.If(self._span(at), condition, then, other)

    def matching(self, at: Ends, subject: s.Term, *cases: Any) -> s.Term:
        return s.Match(self._span(at), subject, cases)

    def case(self, _: Ends, *parts: Any) -> tuple[tuple[s.Name, ...], s.Term]:
        *patterns, body = parts
        if not isinstance(patterns[0], s.Binder):
            return tuple(patterns), body
        if patterns[0].name != "_":
            raise error_at(
                patterns[0].span,
                "a pattern is a constructor, or `_`",
                "write one such as `Left`; to name a value, use `let`",
            )
        return (), body

    def let(self, at: Ends, binder: s.Binder, parameters: Binders, *rest: Any) -> s.Term:
        type_, value, body = rest
        if type_ is not None:
            value = s.Cast(value.span, value, type_)
        if parameters:
            value = s.Lambda(value.span, parameters, value)
        return s.Let(self._span(at), binder, value, body)

    def function(self, at: Ends, binders: Binders, body: s.Term) -> s.Term:
        return s.Lambda(self._span(at), binders, body) if binders else body

    def quantifier(self, at: Ends, word: Token, *parts: Any) -> s.Term:
        body: s.Term = parts[-1]
        for binder in reversed([binder for group in parts[:-1] for binder in group]):
            body = s.Quantifier(self._span(at), word == "forall", binder, body)
        return body

    def application(self, at: Ends, function: s.Term, *arguments: s.Term) -> s.Term:
        return s.Call(self._span(at), function, arguments)

    def projection(self, at: Ends, record: s.Term, field: s.Name) -> s.Term:
        return s.Projection(self._span(at), record, field)

    def index(self, at: Ends, vector: s.Term, position: s.Term) -> s.Term:
        return s.Call(self._span(at), s.Name(self._span(at), ("([])",)), (vector, position))

    def scoped(self, at: Ends, scope: s.Name, body: s.Term) -> s.Term:
        return s.Scoped(self._span(at), scope, body)

    def name(self, at: Ends, scope: s.Name | None, last: str) -> s.Name:
        return s.Name(self._span(at), (*(scope.path if scope else ()), str(last)))

    operator = name
    qualifier = theory_name

    def number(self, at: Ends, digits: Token) -> s.Term:
        try:
            return s.Literal(self._span(at), read_numeral(digits))
        except ValueError as error:
            raise error_at(
                self._span(at), f"cannot read this number: {error}", hints.NUMBER
            ) from None

    def string(self, at: Ends, quoted: Token) -> s.Term:
        def unescape(match: re.Match[str]) -> str:
            if match[1] not in _ESCAPES:
                problem = f"unknown escape `{match[0]}` in this string"
                raise error_at(self._span(at), problem, "write a backslash as `\\\\`")
            return _ESCAPES[match[1]]

        return s.Literal(self._span(at), re.sub(r"\\(.)", unescape, quoted[1:-1]))

    def true(self, at: Ends) -> s.Term:
        return s.Literal(self._span(at), True)

    def false(self, at: Ends) -> s.Term:
        return s.Literal(self._span(at), False)

    def record(self, at: Ends, fields: Fields) -> s.Term:
        return s.Record(self._span(at), None, fields)

    def updated(self, at: Ends, base: s.Term, fields: Fields) -> s.Term:
        return s.Record(self._span(at), base, fields)

    def fields(self, _: Ends, *fields: tuple[s.Name, s.Term]) -> Fields:
        return fields

    def field(self, _: Ends, name: s.Name, value: s.Term) -> tuple[s.Name, s.Term]:
        return name, value
