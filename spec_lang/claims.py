"""A goal's proposition, split into queries that can be proved independently."""

from dataclasses import replace

from caisar.nir.errors import InputError
from caisar.spec_lang import props
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.context import Context, RowGroup
from caisar.spec_lang.diagnostics import error_at
from caisar.spec_lang.goal import Claim, Obligation
from caisar.spec_lang.obligations import Part, note_complement, obligations, together
from caisar.spec_lang.props import ForReals, Gate, Prop, Relation, Rows, Symbolic, Test, Variable
from caisar.spec_lang.region import UnboundedError, constant_box, is_on_inputs
from caisar.spec_lang.row_regions import empty_row


def claim_of(prop: Prop, context: Context) -> Claim:
    try:
        [part] = _parts(prop, context)
    except UnboundedError as unbounded:
        raise _unbounded(unbounded) from None
    context.row_regions.finish()
    return Claim(1, (part,)) if isinstance(part, Obligation) else part


def _parts(prop: Prop, context: Context) -> list[Part]:
    """That `prop` holds in the context: one part for each of the context's rows, or else one."""
    if isinstance(prop, ForReals):
        return _parts(prop.body, _entered(prop, context))
    if isinstance(prop, Rows) and _is_row_by_row(prop, context):
        if not (prop.counted and (context.hypotheses or context.escapes)):
            return [_over_rows(prop, context)]
        # What stands beside a count may settle the goal, but must not add rows to the count.
        alone = _over_rows(prop, replace(context, hypotheses=(), escapes=()))
        return together(1, [[alone], _leaf(False, context)])
    if not (isinstance(prop, Symbolic) and prop.structured):
        return _leaf(prop, context)
    if isinstance(prop, Gate):
        structured = [part for part in prop.parts if part.structured]
        if prop.is_or and len(structured) == 1:
            return _parts(structured[0], _beside(prop, context, structured[0]))
        if prop.is_and:
            plain = props.all_of(part for part in prop.parts if not part.structured)
            parts = [*structured, *([] if plain is True else [plain])]
            return together(len(parts), [_parts(part, context) for part in parts])
        if not context.variables:
            each = [_parts(part, context) for part in prop.parts]
            copies = [min(weight, prop.threshold) for weight in prop.weights]
            repeated = [part for part, n in zip(each, copies, strict=True) for _ in range(n)]
            return together(prop.threshold, repeated)
    found: list[ForReals] = []
    prop = _opened(prop, found, {})
    for quantifier in found:
        context = _entered(quantifier, context)
        context = replace(context, hypotheses=(*context.hypotheses, *_own_box(quantifier, context)))
    return _leaf(prop, context)


def _own_box(quantifier: ForReals, context: Context) -> list[Test]:
    """Bounds that may be assumed for the whole goal, though written deep inside it.

    Outside them the quantifier's body is true, and the variable occurs nowhere else. So a
    counterexample stays one when the variable is moved to any point within them.
    """
    body, variable = quantifier.body, quantifier.variable
    while isinstance(body, ForReals):
        body = body.body
    if not (isinstance(body, Gate) and body.is_or):
        return []
    own = _beside(body, replace(context, hypotheses=(), escapes=()))
    # Under `not exists`, the bounds are not marked as premises.
    premises = own.hypotheses or props.conjuncts(*map(props.negate, own.escapes))
    box, crossed = constant_box(variable.node, premises)
    if not crossed:
        return box
    reason = f"the bounds on `{variable.name}` cross"
    if variable.row and own.hypotheses:
        raise empty_row(variable.row, reason)
    place = variable.row or variable.span.place
    context.warnings.append(f"{place}: this part of the goal holds vacuously: {reason}")
    return [Test(Affine.of(variable.node), Relation.ZERO)]  # The body is true at any point.


def _entered(quantifier: ForReals, context: Context) -> Context:
    if not quantifier.universal:
        raise _existential(quantifier.variable, context)
    if quantifier.variable in context.variables:
        return context
    return replace(context, variables=(*context.variables, quantifier.variable))


def _beside(either: Gate, context: Context, chosen: Symbolic | None = None) -> Context:
    """The context in which one part of an `or` has to hold: where none of the others does."""
    pending, seen = [either], {either}
    hypotheses, escapes = list(context.hypotheses), list(context.escapes)
    while pending:
        gate = pending.pop()
        for position, part in enumerate(gate.parts):
            if part is chosen or part in seen:
                continue
            if position < gate.premises:
                hypotheses += props.conjuncts(part.negation)
            elif isinstance(part, Gate) and part.is_or:
                pending.append(part)
                seen.add(part)
            else:
                escapes.append(part)
    return replace(context, hypotheses=tuple(hypotheses), escapes=tuple(escapes))


def _is_row_by_row(rows: Rows, context: Context) -> bool:
    """`forall` distributes over all rows, but not over a count of them."""
    every = not rows.counted and rows.needed == len(rows.predicate.table)
    return context.group is None and (every or not context.variables)


def _over_rows(rows: Rows, context: Context) -> Claim:
    predicate, parts = rows.predicate, dict[int, Part]()
    note_complement(rows, context)
    context.row_regions.forget(predicate.placeholder)
    for label, members in predicate.table.rows_by_label.items():
        group = RowGroup(predicate.table, predicate.placeholder, members)
        each = _parts(predicate.templates[label], replace(context, group=group))
        parts.update(zip(members, each, strict=True))
    return Claim(rows.needed, tuple(parts[row] for row in sorted(parts)), over_rows=True)


def _opened(prop: Prop, found: list[ForReals], done: dict[Symbolic, Prop]) -> Prop:
    """The proposition without its quantifiers. Each binds its own variable, so all can go first."""
    if not (isinstance(prop, Symbolic) and prop.structured):
        return prop
    if prop not in done:
        done[prop] = prop
        if isinstance(prop, ForReals):
            found.append(prop)
            done[prop] = _opened(prop.body, found, done)
        elif isinstance(prop, Gate):
            done[prop] = prop.mapped(lambda part: _opened(part, found, done))
        elif isinstance(prop, Rows):
            inner: list[ForReals] = []
            _opened(props.all_of(filter(None, prop.predicate.templates.values())), inner, {})
            if inner:
                each = map(prop.predicate.at_row, range(len(prop.predicate.table)))
                done[prop] = _opened(props.gate(prop.needed, each), found, done)
    return done[prop]


def _leaf(prop: Prop, context: Context) -> list[Part]:
    if isinstance(prop, Gate) and prop.is_or:
        context = _beside(prop, context)
    elif prop is not False:
        context = replace(context, escapes=(*context.escapes, prop))
    try:
        return obligations(context)
    except UnboundedError:
        # The bounds may have been written as part of the conclusion: `not (a /\ b)`, or
        # `(a -> p) /\ (b -> q)`.
        bounds = [escape for escape in context.escapes if is_on_inputs(escape)]
        others = [escape for escape in context.escapes if escape not in bounds]
        if bounds:
            hypotheses = (*context.hypotheses, *props.conjuncts(*map(props.negate, bounds)))
            moved = replace(context, hypotheses=hypotheses, escapes=(), may_be_empty=not others)
            return _leaf(props.any_of(others), moved)
        both = next((e for e in others if isinstance(e, Gate) and e.is_and), None)
        if both is None:
            raise
        rest = replace(context, escapes=tuple(e for e in others if e is not both))
        return together(len(both.parts), [_leaf(part, rest) for part in both.parts])


def _existential(variable: Variable, context: Context) -> InputError:
    problem = f"the goal asks for a real `{variable.name}` to exist, which cannot be decided"
    fix = "state the opposite with `forall`: its counterexample is the value that you want"
    error = error_at(variable.span, problem, fix)
    if not context.variables:
        return error
    outer = context.variables[-1]
    return InputError(
        error.place,
        f"real quantifiers alternate: some `{variable.name}` must exist for every `{outer.name}`",
        "a real `forall` cannot stand in a hypothesis or under `not`, nor `exists` in a conclusion",
        f"{outer.span.excerpt('for every')}\n{variable.span.excerpt('there must be some')}",
    )


def _unbounded(error: UnboundedError) -> InputError:
    variable, name = error.variable, error.element
    fix = f"bound it in a hypothesis, as in `(0.0:t) .<= {name} .<= (1.0:t) -> ...`"
    return error_at(variable.span, f"`{name}` has no {error.side} bound", fix)
