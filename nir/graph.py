"""Graphs of flat real vectors.

A node denotes a real-number function of the free vector (`Input`) and of the dataset row
(`Parameter`). Nothing here rounds: a product of two constants stays a product. Tensor shapes end
at the readers, which turn them into indices and sparse matrices.

Nodes are hash-consed by content: two nodes with the same operator and arguments are equal, have
the same `key`, and are visited once, whichever process built them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from caisar.nir.arrays import Exact, Floats, Integers
from caisar.nir.curves import Curve

Matrix: TypeAlias = "Floats | sparse.csr_array"


def digest(*parts: object) -> bytes:
    """A hash of content, the same in every process."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, sparse.csr_array):
            part = digest(part.shape, part.indptr, part.indices, part.data)
        elif isinstance(part, np.ndarray) and part.dtype != object:
            content = hashlib.sha256(np.ascontiguousarray(part).data).digest()
            part = digest(part.shape, part.dtype.char, content)
        elif isinstance(part, np.ndarray):
            part = [f"{x.numerator:x}/{x.denominator:x}" for x in part]
        part = getattr(part, "key", part)
        text = part if isinstance(part, bytes) else repr(part).encode()
        hasher.update(len(text).to_bytes(8) + text)
    return hasher.digest()


class Keyed:
    """Equality and hashing by `key`, a digest of the content."""

    key: bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keyed) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


Part = TypeVar("Part", bound=Keyed)


@dataclass(frozen=True, eq=False)
class Operator:
    @cached_property
    def key(self) -> bytes:
        return digest(type(self).__name__, *(getattr(self, f.name) for f in fields(self)))


@dataclass(frozen=True, eq=False)
class Input(Operator):
    """The free vector: a model's input, or all the quantified values of a query."""


@dataclass(frozen=True, eq=False)
class Parameter(Operator):
    """The features of the dataset row that a query is about."""


@dataclass(frozen=True, eq=False)
class Constant(Operator):
    values: Exact


@dataclass(frozen=True, eq=False)
class Linear(Operator):
    """`matrix @ argument`. Convolutions and pooling sums have sparse matrices."""

    matrix: Matrix


@dataclass(frozen=True, eq=False)
class Take(Operator):
    """`argument[indices]`: slices, transposes and broadcasts."""

    indices: Integers


class Concat(Operator):
    """The arguments, end to end."""


class Add(Operator):
    """Element by element on two arguments of one size, as are the five below."""


class Subtract(Operator):
    pass


class Multiply(Operator):
    pass


class Divide(Operator):
    pass


class Maximum(Operator):
    pass


class Minimum(Operator):
    pass


@dataclass(frozen=True, eq=False)
class Map(Operator):
    """A curve, applied to each element."""

    curve: Curve


class Composite(Operator):
    """An operator whose meaning is a graph of simpler ones. Only shortcuts need to know it."""

    def expand(self, argument: Node) -> Node:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Apply(Composite):
    """One execution of a model. Executions refer to the model, and so share its weights."""

    model: Graph

    def expand(self, argument: Node) -> Node:
        return substitute([self.model.output], {self.model.input: argument})[0]


@dataclass(frozen=True, eq=False, repr=False)
class Node(Keyed):
    """Build nodes with the functions below and with `+ - * /`, which check sizes."""

    operator: Operator
    arguments: tuple[Node, ...]
    size: int
    key: bytes = field(init=False)
    varies: bool = field(init=False)
    """Whether the value depends on the free vector."""

    def __post_init__(self) -> None:
        varies = isinstance(self.operator, Input) or any(a.varies for a in self.arguments)
        object.__setattr__(self, "key", digest(self.operator, self.size, *self.arguments))
        object.__setattr__(self, "varies", varies)

    def __repr__(self) -> str:
        return f"<{type(self.operator).__name__}[{self.size}] {self.key.hex()[:6]}>"

    def __add__(self, other: Operand) -> Node:
        return elementwise(Add(), self, other)

    def __sub__(self, other: Operand) -> Node:
        return elementwise(Subtract(), self, other)

    def __mul__(self, other: Operand) -> Node:
        return elementwise(Multiply(), self, other)

    def __truediv__(self, other: Operand) -> Node:
        return elementwise(Divide(), self, other)

    def __neg__(self) -> Node:
        return elementwise(Subtract(), 0.0, self)


Operand: TypeAlias = "Node | Fraction | ArrayLike"


@dataclass(frozen=True, eq=False)
class Graph(Keyed):
    """A model: a function from one flat vector to another.

    Several tensors on either side are laid end to end, each in row-major order. The fields after
    `output` are for people, and no part of the function.
    """

    input_size: int
    output: Node
    name: str = ""
    input_shape: tuple[int, ...] = ()
    class_names: tuple[str, ...] = ()
    """The name of each output, where the model has them."""
    feature_names: tuple[str, ...] = ()
    key: bytes = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", digest(self.input_size, self.output))

    @property
    def input(self) -> Node:
        return free(self.input_size)

    def __call__(self, argument: Node) -> Node:
        _require(argument.size == self.input_size, "a model's argument has the wrong size")
        return Node(Apply(self), (argument,), self.output.size)


def free(size: int) -> Node:
    return Node(Input(), (), size)


def parameter(size: int) -> Node:
    return Node(Parameter(), (), size)


def constant(values: Fraction | ArrayLike) -> Node:
    """The exact values, flattened. They are kept as fractions only if float64 cannot hold them."""
    array = np.ravel(np.asarray(values))
    floats = array.astype(np.float64)
    _require(bool(np.isfinite(floats).all()), "a constant is not finite")
    if array.dtype.kind in "Oiu" and array.tolist() != floats.tolist():
        return Node(Constant(np.array([Fraction(x) for x in array.tolist()])), (), array.size)
    return Node(Constant(floats + 0.0), (), array.size)  # Adding 0 turns -0.0 into 0.0.


def linear(matrix: Any, argument: Node) -> Node:
    """`matrix @ argument`, for a dense or a scipy sparse matrix without repeated entries."""
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, dtype=np.float64)
    else:
        matrix = np.ascontiguousarray(matrix, dtype=np.float64)
    _require(matrix.ndim == 2 and matrix.shape[1] == argument.size, "a matrix does not fit")
    return Node(Linear(matrix), (argument,), matrix.shape[0])


def take(argument: Node, indices: ArrayLike) -> Node:
    places = np.ravel(np.asarray(indices, dtype=np.int64))
    _require(bool(((places >= 0) & (places < argument.size)).all()), "an index is out of range")
    if isinstance(argument.operator, Take):
        return take(argument.arguments[0], argument.operator.indices[places])
    if isinstance(argument.operator, Constant):
        return constant(argument.operator.values[places])
    if places.size == argument.size and (places == np.arange(places.size)).all():
        return argument
    return Node(Take(places), (argument,), places.size)


def concat(parts: Sequence[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    return Node(Concat(), tuple(parts), sum(part.size for part in parts))


def elementwise(operator: Operator, left: Operand, right: Operand) -> Node:
    """A binary operator on two vectors of one size; a side of size 1 is repeated."""
    a, b = (side if isinstance(side, Node) else constant(side) for side in (left, right))
    if a.size != b.size:
        _require(1 in (a.size, b.size), "the two sides differ in size")
        repeat = np.zeros(a.size * b.size, np.int64)
        a, b = (take(a, repeat), b) if a.size == 1 else (a, take(b, repeat))
    return Node(operator, (a, b), a.size)


def maximum(left: Operand, right: Operand) -> Node:
    return elementwise(Maximum(), left, right)


def minimum(left: Operand, right: Operand) -> Node:
    return elementwise(Minimum(), left, right)


def mapped(curve: Curve, argument: Node) -> Node:
    return Node(Map(curve), (argument,), argument.size)


def relu(argument: Node) -> Node:
    return mapped(Curve.RELU, argument)


def bottom_up(roots: Iterable[Part], below: Callable[[Part], Sequence[Part]]) -> Iterator[Part]:
    """Each part of a shared structure once, after those below it, and without recursion."""
    seen: set[bytes] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        part, ready = stack.pop()
        if ready:
            yield part
        elif part.key not in seen:
            seen.add(part.key)
            stack.append((part, True))
            stack.extend((child, False) for child in reversed(below(part)))


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node under `roots` once, arguments first. It does not enter composites."""
    return bottom_up(roots, lambda node: node.arguments)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Apply `rule` to each node from the leaves up, after its arguments were rewritten."""
    done: dict[Node, Node] = {}
    for node in walk(roots):
        done[node] = rule(_over(node, done))
    return [done[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replace nodes all at once: what is put in is not searched again."""
    done = dict(replacements)
    for node in walk(roots):
        if node not in done:
            done[node] = _over(node, done)
    return [done[root] for root in roots]


def inline(roots: Sequence[Node], kind: type[Composite] = Composite) -> list[Node]:
    """The same functions, with every composite of that kind replaced by its meaning."""
    while any(isinstance(node.operator, kind) for node in walk(roots)):
        roots = rewrite(
            roots, lambda n: n.operator.expand(*n.arguments) if isinstance(n.operator, kind) else n
        )
    return list(roots)


def _over(node: Node, done: Mapping[Node, Node]) -> Node:
    arguments = tuple(done[argument] for argument in node.arguments)
    return node if arguments == node.arguments else Node(node.operator, arguments, node.size)


def _require(condition: bool, defect: str) -> None:
    if not condition:
        raise ValueError(f"invalid graph: {defect}")
