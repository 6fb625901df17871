"""Chains of affine nodes merged into one matrix, so that intervals lose nothing between them.

This bounds `y[j] - y[l]` as one row of the last layer, and each duel of a linear SVM exactly.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from caisar.nir import graph, interval, traversal
from caisar.nir.arrays import Floats
from caisar.nir.evaluate import Enclosing, enclose
from caisar.nir.graph import Graph, Node
from caisar.nir.interval import Interval

MAX_ENTRIES = 2**22
"""Of a dense matrix met in merging. A larger chain is bounded node by node."""


class Folder:
    """Rewrites nodes to equal ones with tighter intervals. It merges each chain only once."""

    def __init__(self, checkpoint: Callable[[], None] = lambda: None) -> None:
        """`checkpoint` is called at each node, and may raise when the time is up."""
        self._checkpoint = checkpoint
        self._merged: dict[Node, _Affine] = {}
        self._bodies: dict[Node, Node] = {}

    def fold(self, roots: Sequence[Node]) -> list[Node]:
        return self._with_chains_merged(graph.rewrite(roots, self._opened))

    def _with_chains_merged(self, roots: Sequence[Node]) -> list[Node]:
        done: dict[Node, Node] = {}
        nodes = list(graph.walk(roots))
        targets = {*roots, *(a for n in nodes if not _is_affine(n) for a in n.arguments)}
        for node in nodes:
            self._checkpoint()
            if node in targets and _is_worth_merging(node):
                meaning, sources = _split(node)
                operator = self._merged.setdefault(meaning, _Affine(meaning))
                done[node] = Node(operator, (graph.concat([done[s] for s in sources]),), node.size)
            else:
                done[node] = _over(node, done)
        return [done[root] for root in roots]

    def _opened(self, node: Node) -> Node:
        """A composite with its last affine nodes outside, where they can meet their users.

        The rest stays a model, whose executions are evaluated in stacks of bounded size.
        """
        self._checkpoint()
        operator = node.operator
        if not isinstance(operator, graph.Composite) or isinstance(operator, Enclosing):
            return node
        (argument,), body = node.arguments, traversal.body(node)
        x = graph.free(argument.size)
        if not body.varies:
            return node
        if body not in self._bodies:
            head, sources = _split(graph.rewrite([body], self._opened)[0])
            trunk = graph.concat(self._with_chains_merged(sources))
            inner = x if trunk == x else Graph(x.size, trunk)(x)
            self._bodies[body] = graph.substitute([head], {graph.free(inner.size): inner})[0]
        return graph.substitute([self._bodies[body]], {x: argument})[0]


@dataclass(frozen=True, eq=False)
class _Affine(graph.Composite):
    """`meaning` is an affine function of the free vector, `M x + c` with `M` and `c` real."""

    meaning: Node

    def expand(self, argument: Node) -> Node:
        return graph.substitute([self.meaning], {graph.free(argument.size): argument})[0]

    def enclose(self, argument: Interval) -> Interval:
        """The float matrix misses `M x` by at most `drift` times the largest `|x_i|`."""
        weights, drift, offset = self._enclosure
        reach = np.maximum(-argument.lower.min(axis=1), argument.upper.max(axis=1))[:, None]
        # An unbounded argument makes this the whole line, even where `M` cancels it.
        error = interval.multiply(Interval(-reach, reach), interval.point(drift))
        return interval.add(interval.matmul(weights, argument), interval.add(offset, error))

    @cached_property
    def _enclosure(self) -> tuple[interval.Weights, Floats, Interval]:
        matrix, offset = _coefficients(self.meaning)
        middle, radius = interval.midpoint_radius(matrix)
        drift = interval.matmul(np.ones((1, radius.shape[1])), interval.point(radius)).upper[:, 0]
        return interval.Weights(middle), drift, offset


def _is_fixed(node: Node) -> bool:
    """Whether the value depends on neither the free vector nor the row."""
    if node.varies:
        return False
    return not any(isinstance(n.operator, graph.Parameter) for n in graph.walk([node]))


def _is_affine(node: Node) -> bool:
    match node.operator:
        case graph.Linear() | graph.Take() | graph.Concat() | graph.Add() | graph.Subtract():
            return node.varies
        case graph.Multiply():
            return node.varies and any(map(_is_fixed, node.arguments))
        case graph.Divide():
            return node.varies and _is_fixed(node.arguments[1])
    return False


def _chain(target: Node) -> list[Node]:
    """The affine nodes that lead to `target` and the nodes they start from, arguments first."""
    order: dict[Node, None] = {}
    stack = [target]
    while stack:
        node = stack[-1]
        if missing := [a for a in node.arguments if a not in order and _is_affine(node)]:
            stack.extend(missing)
        else:
            order[stack.pop()] = None
    return list(order)


def _is_worth_merging(target: Node) -> bool:
    """Intervals lose nothing in a chain that adds varying numbers together only once."""
    chain = _chain(target)
    mixing = sum(
        isinstance(node.operator, graph.Linear)
        or (
            not isinstance(node.operator, graph.Concat)
            and sum(a.varies for a in node.arguments) > 1
        )
        for node in chain
        if _is_affine(node)
    )
    sizes = [node.size for node in chain]
    return mixing > 1 and min(sizes) > 0 and target.size * max(sizes) <= MAX_ENTRIES


def _split(target: Node) -> tuple[Node, list[Node]]:
    """`target` as an affine function of the free vector, and the nodes that this stands for."""
    chain = _chain(target)
    sources = [node for node in chain if not _is_affine(node) and not _is_fixed(node)]
    x, start = graph.free(sum(source.size for source in sources)), 0
    done = {}
    for source in sources:
        done[source] = graph.take(x, range(start, start + source.size))
        start += source.size
    for node in filter(_is_affine, chain):
        done[node] = _over(node, done)
    return done[target], sources


def _over(node: Node, done: dict[Node, Node]) -> Node:
    """The node on rewritten arguments. Making a node is dear, so an unchanged one is kept."""
    arguments = tuple(done.get(argument, argument) for argument in node.arguments)
    return node if arguments == node.arguments else Node(node.operator, arguments, node.size)


def _coefficients(meaning: Node) -> tuple[Interval, Interval]:
    """Intervals around `M` and `c`, by carrying one row for each output back to the free vector."""
    shares: dict[Node, list[Interval]] = defaultdict(list)
    shares[meaning].append(interval.point(np.eye(meaning.size)))
    matrix = offset = interval.point(np.zeros(meaning.size))
    for node in reversed(_chain(meaning)):
        if node not in shares:  # A factor, which was used where it multiplies.
            continue
        rows = reduce(interval.add, shares.pop(node))
        if isinstance(node.operator, graph.Input):
            matrix = rows
        elif node.varies:
            for argument, share in _pulled_back(node, rows):
                shares[argument].append(share)
        else:
            terms = interval.multiply(rows, enclose([node], None)[0])
            offset = interval.add(offset, interval.matmul(np.ones((1, node.size)), terms)[:, 0])
    return matrix, offset


def _pulled_back(node: Node, rows: Interval) -> Iterator[tuple[Node, Interval]]:
    """`rows @ node` as a sum of such terms over the node's arguments."""
    first, last = node.arguments[0], node.arguments[-1]
    match operator := node.operator:
        case graph.Linear():
            transposed = operator.matrix.T
            if not isinstance(transposed, np.ndarray):
                transposed = sparse.csr_array(transposed)
            yield first, interval.matmul(transposed, rows)
        case graph.Take():
            entries = np.ones(node.size), (operator.indices, np.arange(node.size))
            yield first, interval.matmul(sparse.csr_array(entries, (first.size, node.size)), rows)
        case graph.Concat():
            ends = np.cumsum([part.size for part in node.arguments])
            for part, end in zip(node.arguments, ends, strict=True):
                yield part, rows[:, end - part.size : end]
        case graph.Add() | graph.Subtract():
            yield first, rows
            yield last, rows if isinstance(operator, graph.Add) else -rows
        case graph.Multiply():
            varying, factor = (first, last) if first.varies else (last, first)
            yield varying, interval.multiply(rows, enclose([factor], None)[0])
        case graph.Divide():
            yield first, interval.divide(rows, enclose([last], None)[0])
