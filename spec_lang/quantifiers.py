"""Quantifiers. Integers are enumerated, many at once; reals and vectors become variables.

A range or a length is found by running the body on a value beyond all that it mentions. If the
body is then plainly true (false, under `exists`), only the values within matter. So guards may be
written in any order and behind any definitions, and none is ever assumed that was not written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from caisar.spec_lang import integers, limits, props, types
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import Span
from caisar.spec_lang.interrupts import Diverge, Lanes, Stuck, Undetermined
from caisar.spec_lang.props import ForReals, Prop, Quantified, Variable
from caisar.spec_lang.values import Far, Indices, RangeProbe, Scalar, Unsized, Value, known

if TYPE_CHECKING:
    from caisar.spec_lang.evaluator import Evaluator

Body = Callable[[Value], Value]
_STEPS_PER_GROUP = 5


def in_lanes(
    machine: Evaluator, start: int, stop: int, body: Body
) -> Iterator[tuple[Lanes, Value]]:
    """The body's results on a range, in groups of values that take the same path through it."""
    if stop - start > limits.RANGE:
        problem = f"this runs over more than the limit of {limits.RANGE:,} values"
        raise machine.refusal(problem, "narrow the range")
    if start < stop and max(abs(start), abs(stop)) >= 2**62:
        raise machine.refusal("the ends of this range are beyond the limit of 2^62", "count from 0")
    pending = [np.arange(start, stop)] if start < stop else []
    while pending:
        lanes = Lanes(pending.pop())
        machine.spend(elements=len(lanes))
        try:
            result = body(Indices(lanes.values, lanes) if len(lanes) > 1 else int(lanes.values[0]))
        except Diverge as divergence:
            if divergence.lanes is not lanes:
                raise
            machine.spend(_STEPS_PER_GROUP * (len(lanes) if divergence.groups is None else 2))
            pending += sorted(divergence.split(), key=lambda values: -values[0])
        else:
            yield lanes, result


@dataclass(frozen=True)
class Quantification:
    machine: Evaluator
    universal: bool
    span: Span

    def over(self, name: str, type_: types.Type, body: Body) -> Prop:
        type_ = types.instantiate(type_, {})
        assert isinstance(type_, types.Applied)
        if type_ == types.INT:
            return self._integers(name, body)
        if few := (False, True) if type_ == types.BOOL else type_.constructor.variants:
            return self._joined([body(value) for value in few])
        if type_ in (types.FLOAT, types.REAL):
            return self._reals(name, None, body)
        if type_ == types.VECTOR(types.FLOAT):
            return self._vectors(name, body)
        if type_.constructor.fields:
            return self._records(name, type_, {}, body)
        fix = "quantify over `int`, `bool`, `t`, `vector t`, an enumeration, or a record of those"
        raise Stuck(f"cannot quantify over `{name}: {types.show(type_)}`", fix, self.span)

    def _joined(self, parts: list[Prop]) -> Prop:
        return props.all_of(parts) if self.universal else props.any_of(parts)

    def _is_idle(self, body: Body, value: Value) -> bool:
        """Whether the body, on this value, adds nothing to the quantifier."""
        with self.machine.probing():
            try:
                return body(value) is self.universal
            except Undetermined:
                return False

    def _integers(self, name: str, body: Body) -> Prop:
        ends = []
        for direction, side in ((-1, "lower"), (1, "upper")):
            probe = RangeProbe(direction, self.machine.probes)
            if not self._is_idle(body, Far(probe, 1, 0)):
                if self._is_idle(body, Undetermined()):
                    return self.universal
                guard = f"0 <= {name} < n " + ("->" if self.universal else "/\\")
                fix = f"guard it, as in `{guard} ...`"
                raise Undetermined(f"the integer `{name}` has no {side} bound", fix, self.span)
            if probe.edge is None:
                return self.universal
            ends.append(integers.multiply(probe.edge, direction))
        first, last = ends
        if integers.positive(integers.subtract(first, last)):
            return self.universal
        if (isinstance(first, Far) or isinstance(last, Far)) and self._is_idle(
            body, Undetermined()
        ):
            return self.universal
        groups = in_lanes(self.machine, known(first), known(last) + 1, body)
        return self._joined([self._across(prop, lanes) for lanes, prop in groups])

    def _across(self, prop: Prop, lanes: Lanes) -> Prop:
        return props.across(prop, lanes, self.universal, self.machine.spend)

    def _vectors(self, name: str, body: Body) -> Prop:
        unsized = Unsized()
        if not self._is_idle(body, unsized):
            guard = f"has_length {name} n " + ("->" if self.universal else "/\\")
            problem = f"the vector `{name}` has no known length"
            raise Undetermined(problem, f"give it one, as in `{guard} ...`", self.span)
        lengths = sorted(length for length in unsized.lengths if length >= 0)
        return self._joined([self._reals(name, length, body) for length in lengths])

    def _reals(self, name: str, length: int | None, body: Body) -> Prop:
        if length is not None and not 0 < length <= limits.RANGE:
            problem = f"the length of `{name}` must be from 1 to the limit of {limits.RANGE:,}"
            raise Stuck(problem, "correct its `has_length`", self.span)
        node = self.machine.placeholder(Quantified, length or 1)
        prop = props.outside_lanes(body(Affine.of(node) if length else Scalar(Affine.of(node))))
        if prop is self.universal or (isinstance(prop, bool) and self.machine.probes):
            return prop
        variable = Variable(name, node, length is None, self.span, self.machine.row)
        return ForReals(self.universal, variable, prop)

    def _records(self, name: str, type_: types.Applied, done: dict[str, Value], body: Body) -> Prop:
        record = type_.constructor
        field = next((field for field in record.fields if field not in done), None)
        if field is None:
            result: Prop = body(done)
            return result
        chosen = dict(zip(record.parameters, type_.arguments, strict=True))
        return self.over(
            f"{name}.{field}",
            types.instantiate(record.fields[field], chosen),
            lambda value: self._records(name, type_, {**done, field: value}, body),
        )
