"""Building, reading and counting over vectors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from caisar.nir.graph import Apply
from caisar.spec_lang import choices, integers, limits, props, reals
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import counted
from caisar.spec_lang.interrupts import Diverge, Lanes, Stuck
from caisar.spec_lang.numerals import read_floats
from caisar.spec_lang.primitives.calling import Operation, on_known, pure, with_machine
from caisar.spec_lang.props import Prop, Symbolic
from caisar.spec_lang.quantifiers import in_lanes
from caisar.spec_lang.rationals import Rationals
from caisar.spec_lang.tables import Label
from caisar.spec_lang.values import Indices, Length, Unsized, Value, known, scalar

if TYPE_CHECKING:
    from caisar.spec_lang.evaluator import Evaluator


def _length(vector: Value) -> Value:
    if isinstance(vector, Unsized):
        return Length(vector)
    return vector.size if isinstance(vector, Affine) else len(vector)


def _common_length(a: Value, b: Value) -> Value:
    if _length(a) != _length(b):
        problem = f"these vectors differ in length: {_length(a):,} and {_length(b):,}"
        raise Stuck(problem, "give them one length, or take a part with `sub v first n`")
    return _length(a)


def _get(vector: Value, index: Value) -> Value:
    size = _length(known(vector))
    if isinstance(index, Indices) and isinstance(vector, Affine):
        for extreme in (index.values.min(), index.values.max()):
            _require_index(int(extreme), size)
        return scalar(vector.take(index.values), index.lanes)
    if isinstance(index, Label) and isinstance(vector, Affine):
        for base in vector.terms:
            if isinstance(base.operator, Apply) and base.size == size:
                index.table.require_class(index.text, base.operator.model)
    _require_index(known(index), size)
    return scalar(vector.take([index])) if isinstance(vector, Affine) else vector[index]


def _require_index(index: int, size: int) -> None:
    if not 0 <= index < size:
        source = ""
        if isinstance(index, Label):
            source = f", the label at {index.table.place_of(index.text)},"
        problem = f"the index {index}{source} is outside a vector of {counted(size, 'element')}"
        raise Stuck(problem, f"indices, and bounds on labels, run from 0 to {size - 1}")


def _init(machine: Evaluator, size: int, function: Value) -> Value:
    if size < 1:
        raise Stuck(f"this vector would have {size} elements", "give it at least one")

    def element(index: Value) -> Value:
        value = machine.apply(function, index)
        if not isinstance(choices.sample(value), reals.KINDS):
            if isinstance(index, Indices):
                raise Diverge(index.lanes)
            return value
        number = reals.closed(choices.merged(value))
        if number.lanes is not None and number.lanes is not getattr(index, "lanes", None):
            raise Diverge(number.lanes)
        return number

    groups = list(in_lanes(machine, 0, size, element))
    order = np.argsort(np.concatenate([lanes.values for lanes, _ in groups]))
    if not isinstance(groups[0][1], reals.KINDS):
        return tuple(groups[place][1] for place in order)
    whole = Affine.join([number.term.spread(len(lanes)) for lanes, number in groups])
    return whole.take(order) if len(groups) > 1 else whole


def _numof(machine: Evaluator, predicate: Value, start: int, stop: int) -> Value:
    def weighted(lanes: Lanes, prop: Prop) -> list[tuple[int, Prop]]:
        if not (isinstance(prop, Symbolic) and prop.lanes is lanes):
            return [(len(lanes), prop)]
        machine.spend(limits.STEPS_PER_TERM * len(lanes))
        return [(1, props.in_lane(prop, lane)) for lane in range(len(lanes))]

    groups = in_lanes(machine, start, stop, partial(machine.apply, predicate))
    return integers.tally([pair for group in groups for pair in weighted(*group)])


def _of_string(text: str) -> Affine:
    try:
        return Affine({}, Rationals.of(np.array(read_floats(text))))
    except ValueError as error:
        fix = 'separate numbers with commas, as in "0.5, 2/255"'
        raise Stuck(f"cannot read a number in this text: {error}", fix) from None


TABLE: dict[str, Operation] = {
    "length": pure(_length),
    "common_length": on_known(_common_length),
    "get": pure(_get),
    "init": with_machine(_init),
    "numof": with_machine(_numof),
    "of_string": on_known(_of_string),
    "sum": on_known(lambda vector: scalar(vector.summed(np.zeros(vector.size, np.int64), 1))),
}
