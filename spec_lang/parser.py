"""Text to syntax trees, with syntax errors in plain words."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.exceptions import VisitError

from caisar.nir.errors import InputError
from caisar.spec_lang import limits
from caisar.spec_lang.builder import Builder
from caisar.spec_lang.diagnostics import Span, Text, error_at
from caisar.spec_lang.hints import NESTING, keyword_like
from caisar.spec_lang.syntax import Theory

_OUTSIDE_COMMENTS = re.compile(r'"(?:\\.|[^"\\\n])*"|\[@[^\]\n]*\]|\(\*\)|\(\*')
_INSIDE_COMMENTS = re.compile(r"\(\*\)|\(\*|\*\)")
_UNSUPPORTED = re.compile(r"\b(?:clone|inductive|scope|while|for|assert|meta|exception)\b")
_LOOK_ALIKES = {
    "<=": "≤",
    ">=": "≥",
    "<>": "≠",
    "->": "→⇒",
    "<->": "↔⇔",
    "/\\": "∧",
    "\\/": "\N{LOGICAL OR}",
    "not": "¬",
    "forall": "∀",
    "exists": "∃",
    "-": "\N{MINUS SIGN}\N{EN DASH}",
    '"': "“”„'\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}",
}
_READ = "state it with `use`, `type`, `constant`, `function`, `predicate` and `goal`"
_CLOSERS = {"RPAR", "RSQB", "RBRACE", "THEN", "ELSE", "IN", "END"}
_KINDS = {
    "LOWER": "a name",
    "UPPER": "a name that starts with a capital",
    "$END": "the end of the file",
}


def parse(text: Text) -> list[Theory]:
    source = _without_comments(text)
    try:
        tree = _parser().parse(source)
        _check_nesting(text, tree)
        theories: list[Theory] = Builder(text).transform(tree)
    except UnexpectedCharacters as error:
        raise _stray(text, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        raise _unexpected(text, source, error) from None
    except VisitError as error:
        raise error.orig_exc from None
    return theories


@cache
def _parser() -> Lark:
    # The tables are kept beside the byte code, which only those who may change our code can write.
    folder = Path(__file__).parent / "__pycache__"
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    return Lark(
        Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        propagate_positions=True,
        cache=str(folder / "grammar.tables") if os.access(folder, os.W_OK) else False,
    )


def _without_comments(text: Text) -> str:
    """Comments become blanks of the same length, so that positions stay right."""
    pieces, done, position = [], 0, 0
    while opening := _OUTSIDE_COMMENTS.search(text.content, position):
        position = opening.end()
        if opening.group() != "(*":
            continue
        depth = 1
        while depth:
            mark = _INSIDE_COMMENTS.search(text.content, position)
            if mark is None:
                span = Span(text, *opening.span())
                raise error_at(span, "this comment never ends", "close it with `*)`; comments nest")
            depth += {"(*": 1, "*)": -1}.get(mark.group(), 0)
            position = mark.end()
        pieces += [text.content[done : opening.start()], " " * (position - opening.start())]
        done = position
    return "".join(pieces) + text.content[done:]


def _check_nesting(text: Text, root: Tree[Token]) -> None:
    pending = [(root, 0)]
    while pending:
        tree, depth = pending.pop()
        if depth > limits.NESTING and not tree.meta.empty:
            raise error_at(
                Span(text, tree.meta.start_pos, tree.meta.end_pos),
                f"this is nested deeper than the limit of {limits.NESTING:,} levels",
                NESTING,
            )
        pending += [(child, depth + 1) for child in tree.children if isinstance(child, Tree)]


def _stray(text: Text, at: int) -> InputError:
    span, character = Span(text, at, at + 1), text.content[at]
    if character == '"':
        return error_at(span, "this string never ends", 'close it with `"` on the same line')
    plain = next((plain for plain, fancy in _LOOK_ALIKES.items() if character in fancy), None)
    fix = f"write `{plain}`" if plain else "remove it, or put it in a comment: `(* ... *)`"
    return error_at(span, f"unexpected character {character!r}", fix)


def _unexpected(text: Text, source: str, error: UnexpectedToken) -> InputError:
    token = error.token
    start, end = token.start_pos or 0, token.end_pos or 0
    at_end = token.type == "$END"
    span = Span(text, end if at_end else start, end)
    # A misspelt keyword reads as a name, so the parser stops a little later on the same line.
    words = re.findall(r"[a-z]\w*", source[start - span.column + 1 : end])
    recent = source.rfind("\n", 0, len(source[:start].rstrip())) + 1
    if foreign := _UNSUPPORTED.search(source, recent, end):
        problem = f"`{foreign[0]}` is a part of WhyML that caisar does not read"
        return error_at(Span(text, *foreign.span()), problem, _READ)
    accepted = set(error.accepts or error.expected)
    found = "the file ends" if at_end else f"found `{span.quote}`"
    fix = keyword_like(words[0]) if words else ""
    wants_name = "LOWER" in accepted and not accepted & {"NUMBER", "DOT"}
    if not fix and wants_name and token.isalpha() and token.type not in _KINDS:
        fix = f"`{token}` is a reserved word: choose another name"
    problem = f"expected {_describe(accepted)}, but {found}"
    return error_at(span, problem, fix or _repair(accepted, token))


def _repair(accepted: set[str], token: Token) -> str:
    if token.type == "$END" and "GOAL" in accepted:
        return "close the theory with `end`"
    if token in (";", ",") and "GOAL" in accepted:
        return f"remove `{token}`: declarations and arguments need no separator"
    if token in (")", "]", "}") and "GOAL" in accepted:
        return f"remove this `{token}`, or open it earlier"
    if "GOAL" in accepted:
        return "start each declaration with a keyword, such as `constant` or `goal`"
    if "FORALL" in accepted:
        return "put the missing operand or formula here"
    if token.type == "UPPER" and "LOWER" in accepted:
        return "start the name with a small letter"
    if token.type == "LOWER" and "UPPER" in accepted:
        return "start the name with a capital"
    return (
        "add what is missing"
        if token.type == "$END"
        else f"add what is missing before `{token[:40]}`"
    )


def _describe(accepted: set[str]) -> str:
    """What may come next, without the many ways in which a complete term could go on."""
    if "FORALL" in accepted:
        return "a term"
    if "GOAL" in accepted:
        return "a declaration or `end`"
    if {"DOT", "COMMA"} <= accepted and "OP1" not in accepted:
        return "`.` after the quantified variables"
    accepted = accepted & _CLOSERS or accepted
    words = {
        _KINDS.get(kind) or f"`{_parser().get_terminal(kind).pattern.value}`"
        for kind in accepted - {"ATTRIBUTE", "TYPE_VARIABLE", "OP2", "OP3", "OP4"}
    }
    return " or ".join(sorted(words)) or "an operator"
