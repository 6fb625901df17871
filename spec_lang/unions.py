"""Hypotheses with alternatives: a few are split into cases, and many are bounded by a box."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from caisar.nir.graph import Node
from caisar.spec_lang import limits, props
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.bounds import infer_ends
from caisar.spec_lang.props import Gate, Prop, Relation, Test
from caisar.spec_lang.region import constant_bounds, is_on_inputs


def cases(hypotheses: Sequence[Prop], room: int = limits.CASES) -> list[list[Prop]]:
    """Lists of hypotheses, `room` at most, whose regions together make up the whole one."""
    factors, each = [], list(map(_alternatives, hypotheses))
    if math.prod(map(len, filter(None, each))) > room:
        room = 1
    for hypothesis, alternatives in zip(hypotheses, each, strict=True):
        if 1 < len(alternatives) <= room:
            share = room // len(alternatives)
            options = [case for one in alternatives for case in cases(props.conjuncts(one), share)]
            room //= len(options)
        else:
            options = [[hypothesis, *_consequences(alternatives)]]
        factors.append(options)
    return [[prop for option in choice for prop in option] for choice in product(*factors)]


def _alternatives(prop: Prop) -> Sequence[Prop]:
    if not (is_on_inputs(prop) and props.varies(prop)):
        return ()
    if isinstance(prop, Test) and not prop.every and 1 < prop.term.size <= limits.CASES:
        return [replace(prop, term=prop.term.take([i])) for i in range(prop.term.size)]
    if isinstance(prop, Gate) and prop.is_or:
        return [one for part in prop.parts for one in _alternatives(part) or [part]]
    return ()


def _consequences(alternatives: Sequence[Prop]) -> Iterator[Test]:
    """What holds whichever alternative does: the box around them all."""
    bases = {base for test in props.tests_in(*alternatives[:1]) for base in test.term.terms}
    for variable in sorted((base for base in bases if base.varies), key=lambda base: base.key):
        yield from _hull(variable, [props.conjuncts(one) for one in alternatives])


def _hull(variable: Node, alternatives: Sequence[Sequence[Prop]]) -> Iterator[Test]:
    each = [infer_ends(constant_bounds(variable, one), variable) for one in alternatives]
    x = Affine.of(variable)
    for ends, loosest in zip(zip(*each, strict=True), (np.minimum, np.maximum), strict=True):
        columns = np.flatnonzero(np.all([end.present for end in ends], axis=0))
        if columns.size:
            bounds = [end.layers(columns)[0].offset for end in ends]
            room = Affine({}, reduce(lambda a, b: a.combine(b, loosest), bounds)) - x.take(columns)
            yield Test(room if ends[0].side > 0 else -room, Relation.NONNEGATIVE)
    # In `v = 0 \/ v = 1` the points between are of no use to an attack.
    whole = np.all([lower.present & upper.present for lower, upper in each], axis=0)
    for lower, upper in each:
        columns = np.flatnonzero(whole)
        low, high = (end.layers(columns)[0].offset for end in (lower, upper))
        whole[columns] = ((high + -low).signs == 0) & low.each(Relation.WHOLE.holds, bool)
    if whole.any():
        yield Test(x.take(np.flatnonzero(whole)), Relation.WHOLE)
