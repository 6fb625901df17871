"""The values of a graph in float64 and in intervals, for a batch of inputs on the leading axis."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable
from weakref import WeakKeyDictionary

import numpy as np

from caisar.nir import curves, graph, interval, traversal
from caisar.nir.arrays import Exact, Floats, Integers
from caisar.nir.curves import Curve
from caisar.nir.graph import Node, Operator
from caisar.nir.interval import Interval
from caisar.nir.rounding import quietly

V = TypeVar("V", Floats, Interval)

STACKED_ELEMENTS = 2**18
"""How large a batch of vectors may grow: enough for fast matrix products, small for the cache."""


@runtime_checkable
class Enclosing(Protocol):
    """A `Composite` with a faster or tighter interval rule than that of its expansion."""

    def enclose(self, argument: Interval, /) -> Interval:
        """Both have the shape (batch, size). An end may be infinite, but never NaN."""


@runtime_checkable
class Evaluating(Protocol):
    """A `Composite` with a faster float64 rule than that of its expansion."""

    def evaluate(self, argument: Floats, /) -> Floats: ...


@quietly
def values(nodes: Sequence[Node], x: Floats | None, row: Floats | None = None) -> list[Floats]:
    """Plain float64, each of shape (batch, size). `x` and `row` are vectors, or batches of them."""
    given = [None if v is None else np.atleast_2d(np.asarray(v, np.float64)) for v in (x, row)]
    return _Rounded().evaluate(nodes, *given)


def enclose(
    nodes: Sequence[Node],
    x: Interval | None,
    row: Floats | None = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> list[Interval]:
    """Intervals of shape (batch, size) that hold the real value of each node, for all of `x`.

    `checkpoint` is called before each operator, and may raise when the time is up.
    """
    if x is not None:
        x = x.rearranged(lambda end: np.atleast_2d(np.asarray(end, np.float64)))
        if x.lower.shape != x.upper.shape:
            x = Interval(*np.broadcast_arrays(x.lower, x.upper))
    return _Enclosed(checkpoint).evaluate(
        nodes, x, None if row is None else interval.point(np.atleast_2d(row))
    )


class _Batched(traversal.Arithmetic[V]):
    """Values of shape (batch, size), where a batch of 1 stands for any."""

    @abstractmethod
    def length(self, value: V) -> int: ...

    @abstractmethod
    def joined(self, parts: Sequence[V], join: Callable[[list[Floats]], Floats]) -> V:
        """A function that only moves numbers about, applied to the arrays behind `parts`."""

    def evaluate(self, nodes: Sequence[Node], x: V | None, row: V | None) -> list[V]:
        lengths = [(self.length(given),) for given in (x, row) if given is not None]
        (batch,) = np.broadcast_shapes((1,), *lengths)
        return [self._repeated(value, batch) for value in traversal.run(self, nodes, x, row)]

    def take(self, indices: Integers, argument: V) -> V:
        return argument[:, indices]

    def concat(self, parts: Sequence[V]) -> V:
        batch = self._batch(parts)
        return self.joined([self._repeated(part, batch) for part in parts], np.hstack)

    def each(self, rule: Callable[..., V], calls: list[list[V]], width: int) -> list[V]:
        """Stacks the calls on the batch axis, so that executions share their matrix products."""
        batch = self._batch([argument for call in calls for argument in call])
        together = STACKED_ELEMENTS // max(batch * width, 1)
        if together < 2 or batch == 0:
            return [rule(*arguments) for arguments in calls]
        results: list[V] = []
        for start in range(0, len(calls), together):
            chunk = calls[start : start + together]
            columns = [[self._repeated(a, batch) for a in c] for c in zip(*chunk, strict=True)]
            stacked = rule(*(self.joined(column, np.concatenate) for column in columns))
            stacked = self._repeated(stacked, batch * len(chunk))
            results += [stacked[i * batch : (i + 1) * batch] for i in range(len(chunk))]
        return results

    def _batch(self, parts: Sequence[V]) -> int:
        return max({self.length(part) for part in parts} - {1}, default=1)

    def _repeated(self, value: V, batch: int) -> V:
        if self.length(value) == batch:
            return value
        return self.joined([value], lambda one: np.broadcast_to(one[0], (batch, one[0].shape[1])))


_BINARY: dict[type[Operator], tuple[np.ufunc, Callable[[Interval, Interval], Interval]]] = {
    graph.Add: (np.add, interval.add),
    graph.Subtract: (np.subtract, interval.subtract),
    graph.Multiply: (np.multiply, interval.multiply),
    graph.Divide: (np.divide, interval.divide),
    graph.Maximum: (np.maximum, interval.maximum),
    graph.Minimum: (np.minimum, interval.minimum),
}


class _Rounded(_Batched[Floats]):
    def length(self, value: Floats) -> int:
        return len(value)

    def joined(self, parts: Sequence[Floats], join: Callable[[list[Floats]], Floats]) -> Floats:
        return join(list(parts))

    def constant(self, values: Exact) -> Floats:
        return np.asarray(values, np.float64)[None]

    def linear(self, operator: graph.Linear, argument: Floats) -> Floats:
        return interval.times(operator.matrix, argument)

    def binary(self, operator: Operator, left: Floats, right: Floats) -> Floats:
        return np.asarray(_BINARY[type(operator)][0](left, right))

    def curve(self, curve: Curve, argument: Floats) -> Floats:
        return np.asarray(curves.value(curve, argument))

    def composite(self, node: Node, argument: Floats) -> Floats:
        if isinstance(node.operator, Evaluating):
            return node.operator.evaluate(argument)
        return super().composite(node, argument)


_WEIGHTS: WeakKeyDictionary[graph.Linear, interval.Weights] = WeakKeyDictionary()


class _Enclosed(_Batched[Interval]):
    def __init__(self, checkpoint: Callable[[], None]) -> None:
        self._checkpoint = checkpoint

    def checkpoint(self) -> None:
        self._checkpoint()

    def length(self, value: Interval) -> int:
        return len(value.lower)

    def joined(self, parts: Sequence[Interval], join: Callable[[list[Floats]], Floats]) -> Interval:
        lower = join([part.lower for part in parts])
        if all(part.is_point for part in parts):
            return Interval(lower, lower)
        return Interval(lower, join([part.upper for part in parts]))

    def constant(self, values: Exact) -> Interval:
        return interval.point(values[None])

    def linear(self, operator: graph.Linear, argument: Interval) -> Interval:
        if operator not in _WEIGHTS:
            _WEIGHTS[operator] = interval.Weights(operator.matrix)
        return interval.matmul(_WEIGHTS[operator], argument)

    def binary(self, operator: Operator, left: Interval, right: Interval) -> Interval:
        return _BINARY[type(operator)][1](left, right)

    def curve(self, curve: Curve, argument: Interval) -> Interval:
        return interval.mapped(curve, argument)

    def composite(self, node: Node, argument: Interval) -> Interval:
        if isinstance(node.operator, Enclosing):
            return node.operator.enclose(argument)
        return super().composite(node, argument)
