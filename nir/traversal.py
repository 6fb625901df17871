"""The one traversal behind every evaluation of a graph. An `Arithmetic` says what values are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Generic, TypeVar

from caisar.nir import graph
from caisar.nir.arrays import Exact, Integers
from caisar.nir.curves import Curve
from caisar.nir.graph import Node, Operator

V = TypeVar("V")


class Arithmetic(ABC, Generic[V]):
    """The meaning of each operator on values of type `V`."""

    @abstractmethod
    def constant(self, values: Exact) -> V: ...

    @abstractmethod
    def linear(self, operator: graph.Linear, argument: V) -> V: ...

    @abstractmethod
    def take(self, indices: Integers, argument: V) -> V: ...

    @abstractmethod
    def concat(self, parts: Sequence[V]) -> V: ...

    @abstractmethod
    def binary(self, operator: Operator, left: V, right: V) -> V: ...

    @abstractmethod
    def curve(self, curve: Curve, argument: V) -> V: ...

    def checkpoint(self) -> None:
        """Called before each operator. It may raise, to end the evaluation."""

    def composite(self, node: Node, argument: V) -> V:
        return run(self, [body(node)], argument, None)[0]

    def each(self, rule: Callable[..., V], calls: list[list[V]], width: int) -> list[V]:
        """One rule on several lists of arguments. No vector involved is longer than `width`."""
        return [rule(*arguments) for arguments in calls]


@dataclass(frozen=True)
class _Step:
    """Nodes that do the same thing and do not depend on each other. Numbers are their slots."""

    node: Node
    results: list[int]
    arguments: list[list[int]]
    width: int
    released: list[int]


def run(arithmetic: Arithmetic[V], roots: Sequence[Node], x: V | None, row: V | None) -> list[V]:
    """The values of `roots`, given those of the free vector and of the dataset row."""
    steps, results = _schedule(tuple(roots))
    values: dict[int, V] = {}
    for step in steps:
        operator = step.node.operator
        if isinstance(operator, graph.Input | graph.Parameter):
            given = x if isinstance(operator, graph.Input) else row
            if given is None:
                raise ValueError(f"no value was given for {step.node}")
            outputs = [given] * len(step.results)
        else:
            rule = partial(_apply, arithmetic, step.node)
            calls = [[values[slot] for slot in slots] for slots in step.arguments]
            alone = len(calls) == 1
            outputs = [rule(*calls[0])] if alone else arithmetic.each(rule, calls, step.width)
        values.update(zip(step.results, outputs, strict=True))
        for slot in step.released:
            del values[slot]
    return [values[slot] for slot in results]


def body(node: Node) -> Node:
    """What a composite node computes, as a function of the free vector."""
    if isinstance(node.operator, graph.Apply):
        return node.operator.model.output
    return _expansion(Node(node.operator, (graph.free(node.arguments[0].size),), node.size))


def width(roots: Sequence[Node]) -> int:
    """The longest vector met in evaluating `roots`, inside models too."""
    return max((step.width for step in _schedule(tuple(roots))[0]), default=1)


def _apply(arithmetic: Arithmetic[V], node: Node, *arguments: V) -> V:
    arithmetic.checkpoint()
    match operator := node.operator:
        case graph.Constant():
            return arithmetic.constant(operator.values)
        case graph.Linear():
            return arithmetic.linear(operator, *arguments)
        case graph.Take():
            return arithmetic.take(operator.indices, *arguments)
        case graph.Concat():
            return arithmetic.concat(arguments)
        case graph.Map():
            return arithmetic.curve(operator.curve, *arguments)
        case graph.Composite():
            return arithmetic.composite(node, *arguments)
    return arithmetic.binary(operator, *arguments)


@lru_cache(maxsize=16)
def _expansion(node: Node) -> Node:
    assert isinstance(node.operator, graph.Composite)
    return node.operator.expand(*node.arguments)


@lru_cache(maxsize=64)
def _schedule(roots: tuple[Node, ...]) -> tuple[list[_Step], list[int]]:
    """Steps in order of depth, which brings the executions of one model together."""
    slots: dict[bytes, int] = {}
    depths: dict[bytes, int] = {}
    groups: dict[tuple[int, bytes, tuple[int, ...]], list[Node]] = {}
    for node in graph.walk(roots):
        slots[node.key] = len(slots)
        depths[node.key] = depth = 1 + max((depths[a.key] for a in node.arguments), default=0)
        sizes = tuple(argument.size for argument in node.arguments)
        groups.setdefault((depth, node.operator.key, sizes), []).append(node)
    results = [slots[root.key] for root in roots]
    needed, steps = set(results), []
    for _, nodes in sorted(groups.items(), reverse=True):
        arguments = [[slots[argument.key] for argument in node.arguments] for node in nodes]
        released = {slot for call in arguments for slot in call} - needed
        needed |= released
        outputs = [slots[node.key] for node in nodes]
        steps.append(_Step(nodes[0], outputs, arguments, _width(nodes[0]), list(released)))
    return steps[::-1], results


def _width(node: Node) -> int:
    inside = width([body(node)]) if isinstance(node.operator, graph.Apply) else 1
    return max(inside, node.size, *(argument.size for argument in node.arguments))
