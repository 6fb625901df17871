"""What the rule for one ONNX operator is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from caisar.models.onnx_import.tensor import Tensor, Unsupported, Value, known


@dataclass(frozen=True)
class Call:
    inputs: Sequence[Value | None]
    """None stands for an optional input that is left out."""
    attributes: Mapping[str, Any]
    """With the defaults of the operator's schema filled in."""
    opset: int
    output_count: int

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise Unsupported(f"the attribute `{name}` is missing")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def value(self, position: int = 0) -> Value:
        value = self.optional(position)
        if value is None:
            raise Unsupported(f"input {position} is missing")
        return value

    def values(self) -> list[Value]:
        return [self.value(position) for position in range(len(self.inputs))]

    def tensor(self, position: int = 0) -> Tensor:
        return Tensor.of(self.value(position))

    def setting(self, position: int, name: str) -> Value | None:
        """What older opsets give as an attribute, and newer ones as an input."""
        if name in self.attributes:
            return np.asarray(self.attributes[name])
        return self.optional(position)

    def integers(self, position: int, name: str = "") -> list[int]:
        """A setting that is a list of whole numbers. It is empty where it is left out."""
        value = self.setting(position, name)
        return [] if value is None else [int(number) for number in known(value).ravel()]


Rule: TypeAlias = Callable[[Call], "Value | Sequence[Value | None]"]
"""Gives a node's output, or all of them in order, with None for one that it does not compute."""
