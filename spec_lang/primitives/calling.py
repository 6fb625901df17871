"""How a primitive takes its arguments. Each is called with the evaluator first."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from caisar.spec_lang.choices import distribute
from caisar.spec_lang.values import Value, known

Operation: TypeAlias = Callable[..., Value]


def pure(operation: Operation) -> Operation:
    """An operation on symbolic values, which is applied to each alternative of an `if`."""
    return lambda _machine, *arguments: distribute(operation, arguments)


def on_known(operation: Operation) -> Operation:
    """An operation that needs definite arguments."""
    return pure(lambda *arguments: operation(*map(known, arguments)))


def with_machine(operation: Operation) -> Operation:
    """The same, for an operation that needs the evaluator."""
    return lambda machine, *arguments: on_known(partial(operation, machine))(machine, *arguments)
