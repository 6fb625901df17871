"""The goal `f'vc` that a function with a contract stands for."""

from caisar.spec_lang import syntax as s
from caisar.spec_lang.diagnostics import error_at
from caisar.spec_lang.scope import Findings


def verification_condition(function: s.Definition, findings: Findings) -> s.Statement | None:
    """Under its `requires`, the body meets those of its callees, and the result its `ensures`."""
    if not function.is_program or function.body is None:
        return None
    span = function.head.span
    duties = _duties(function.body, findings)
    duties += [s.Call(promise.span, promise, (function.body,)) for promise in function.ensures]
    if not duties:
        return None
    claim: s.Term = s.Logic(
        span, s.Connective.IMPLIES, (*function.requires, _all(function, duties))
    )
    for binder in reversed(function.binders):
        claim = s.Quantifier(span, True, binder, claim)
    return s.Statement(span, s.Declared(span, f"{function.head.name}'vc"), claim, assumed=False)


def _all(origin: s.Syntax, terms: list[s.Term]) -> s.Term:
    return s.Logic(origin.span, s.Connective.AND, tuple(terms))


def _duties(term: s.Term, findings: Findings) -> list[s.Term]:
    """What must hold for each call in the term to meet the `requires` of the function called."""

    def within(*terms: s.Term) -> list[s.Term]:
        return [duty for part in terms for duty in _duties(part, findings)]

    match term:
        case s.Call() if callee := _guarded(term.function, findings):
            if len(term.arguments) >= len(callee.binders):
                condition = s.Lambda(term.span, callee.binders, _all(term, list(callee.requires)))
                given = term.arguments[: len(callee.binders)]
                return [*within(*term.arguments), s.Call(term.span, condition, given)]
            return within(term.function)
        case s.Name() if _guarded(term, findings):
            problem = f"`{term}` has a `requires`, so it needs all its arguments"
            raise error_at(term.span, problem, "give them here, or declare it with `function`")
        case s.Call():
            return within(term.function, *term.arguments)
        case s.Let():
            later = within(term.body)
            bound = s.Let(term.span, term.binder, term.value, _all(term, later))
            return within(term.value) + ([bound] if later else [])
        case s.If():
            then, otherwise = within(term.then), within(term.otherwise)
            branch = s.If(term.span, term.condition, _all(term, then), _all(term, otherwise))
            return within(term.condition) + ([branch] if then or otherwise else [])
        case s.Match():
            each = tuple((patterns, _all(term, within(body))) for patterns, body in term.cases)
            needed = within(*(body for _, body in term.cases))
            return within(term.subject) + (
                [s.Match(term.span, term.subject, each)] if needed else []
            )
        case s.Logic():
            return _logic_duties(term, [within(operand) for operand in term.operands])
        case s.Lambda() | s.Quantifier() if within(term.body):
            problem = "a function with a `requires` cannot be called in here"
            raise error_at(term.span, problem, "call it outside, and name the result with `let`")
        case s.Not() | s.Cast():
            return within(term.operand)
        case s.Scoped():
            return within(term.body)
        case s.Projection():
            return within(term.record)
        case s.Record():
            return within(*filter(None, [term.base]), *(value for _, value in term.fields))
    return []


def _logic_duties(term: s.Logic, each: list[list[s.Term]]) -> list[s.Term]:
    """An operand is reached only if those before it leave the result open."""
    reached: list[s.Term] = []
    duties: list[s.Term] = []
    for operand, own in zip(term.operands, each, strict=True):
        if own:
            duties.append(s.Logic(term.span, s.Connective.IMPLIES, (*reached, _all(term, own))))
        if term.connective is not s.Connective.IFF:
            negated = term.connective is s.Connective.OR
            reached.append(s.Not(operand.span, operand) if negated else operand)
    return duties


def _guarded(term: s.Term, findings: Findings) -> s.Definition | None:
    symbol = findings.symbols.get(term) if isinstance(term, s.Name) else None
    definition = symbol.definition if symbol else None
    return definition if definition and definition.requires and definition.binders else None
