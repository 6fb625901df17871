"""Walks an ONNX graph, and hands each node that the outputs need to its operator's rule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from caisar.models.files import read_bytes
from caisar.models.onnx_import import (
    elementwise,
    ml,
    products,
    reductions,
    resizing,
    shapes,
    stored,
    windows,
)
from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.tensor import Tensor, Unsupported, Value, require, within_limit
from caisar.nir import graph as nir
from caisar.nir.errors import InputError

RULES: Mapping[str, Mapping[str, Rule]] = {
    "": {
        name: rule
        for family in (elementwise, products, reductions, resizing, shapes, windows)
        for name, rule in family.RULES.items()
    },
    "ai.onnx.ml": ml.RULES,
}
"""By domain, then by operator."""
_AGAIN = "fetch or export the model again"


def read_onnx(path: Path) -> nir.Graph:
    try:
        model = onnx.ModelProto.FromString(read_bytes(path))
    except DecodeError:
        raise InputError(
            str(path), "this is not an ONNX model, or it is cut short", _AGAIN
        ) from None
    return from_onnx(model, str(path), path.parent)


def from_onnx(model: onnx.ModelProto, place: str, folder: Path | None = None) -> nir.Graph:
    """`place` names the model in messages, and `folder` is where its external data lies."""
    with _blaming(place):
        require(model.graph.output, "this is not an ONNX model, or it has no output")
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        graph, opsets = model.graph, _opsets(model)
        outputs = [output.name for output in graph.output if _holds_reals(output.type)]
        require(outputs, "none of its outputs is a tensor of floats")
        data = {t.name: t for t in graph.initializer}
        data |= {t.values.name: t for t in graph.sparse_initializer}
        shapes_of = {i.name: _input_shape(i) for i in graph.input if i.name not in data}
        values = _inputs(shapes_of)
        nodes = _needed(graph.node, outputs, {*data, *values})
        used = {*outputs, *(name for node in nodes for name in node.input)}
        values |= {name: stored.array(data[name], folder) for name in data if name in used}
    for node in nodes:
        with _blaming(f"{place}: node `{node.name or node.output[0]}` ({node.op_type})"):
            values |= _lower(node, values, opsets, folder)
    with _blaming(place):
        output = nir.concat([Tensor.of(_look_up(values, name)).flat() for name in outputs])
        require(output.size, "its outputs are empty")
        size = sum(map(math.prod, shapes_of.values()))
        names = ml.class_names(graph, outputs[0], folder)
    return nir.Graph(
        size,
        output,
        name=Path(place).name,
        input_shape=next(iter(shapes_of.values())) if len(shapes_of) == 1 else (size,),
        class_names=names if len(names) == output.size else (),
    )


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Rules leave it to numpy to notice shapes, axes and indices that make no sense."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Unsupported as error:
        fix = "export the model again, within what docs/models.md lists"
        raise InputError(place, str(error), fix) from None
    except MemoryError:
        raise InputError(
            place,
            "there is not enough memory to read it",
            "free some memory, or give a smaller model",
        ) from None
    except (ArithmeticError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(place, f"it is malformed ({error})", _AGAIN) from error
    except onnx.checker.ValidationError as error:
        raise InputError(place, f"it is malformed ({error})", _AGAIN) from error


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    newest = onnx.defs.onnx_opset_version()
    require(opsets.get("", 1) <= newest, f"its opset is newer than {newest}, the last one known")
    return opsets


def _holds_reals(kind: onnx.TypeProto) -> bool:
    """Labels are left out of a model's outputs. A sequence is the scores that ZipMap names."""
    return not kind.tensor_type.elem_type or kind.tensor_type.elem_type in shapes.FLOAT_TYPES


def _input_shape(declared: onnx.ValueInfoProto) -> tuple[int, ...]:
    kind, subject = declared.type.tensor_type, f"the input `{declared.name}`"
    require(kind.elem_type in shapes.FLOAT_TYPES, f"{subject} is not a tensor of floats")
    require(kind.HasField("shape"), f"{subject} has no declared shape")
    sizes = [max(dimension.dim_value, 0) for dimension in kind.shape.dim]
    require(
        all(sizes[1:]),
        f"{subject} has a free axis other than the batch; export the model with its size fixed",
    )
    return within_limit(size or 1 for size in sizes)


def _inputs(shapes_of: Mapping[str, tuple[int, ...]]) -> dict[str, Value]:
    require(shapes_of, "it has no input")
    sizes = [math.prod(shape) for shape in shapes_of.values()]
    (total,) = within_limit([sum(sizes)])
    parts = np.split(np.arange(total), np.cumsum(sizes)[:-1])
    return {
        name: Tensor(nir.free(total), part.reshape(shape))
        for (name, shape), part in zip(shapes_of.items(), parts, strict=True)
    }


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], given: set[str]
) -> list[onnx.NodeProto]:
    """The nodes on which the outputs depend, each after those that it uses."""
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producer and name not in given, f"`{name}` is defined twice")
            producer[name] = index
    order, seen = [], set()
    stack = [(name, False) for name in outputs if name in producer]
    while stack:
        name, ready = stack.pop()
        if ready:
            order.append(nodes[producer[name]])
        elif producer[name] not in seen:
            seen.add(producer[name])
            stack.append((name, True))
            stack.extend((used, False) for used in nodes[producer[name]].input if used in producer)
    return order


def _lower(
    node: onnx.NodeProto,
    values: Mapping[str, Value],
    opsets: Mapping[str, int],
    folder: Path | None,
) -> dict[str, Value]:
    domain = _domain(node.domain)
    require(domain in RULES, f"operators of the domain `{domain}` are not supported")
    require(node.op_type in RULES[domain], f"the operator {node.op_type} is not supported")
    require(
        domain in opsets and onnx.defs.has(node.op_type, opsets[domain], domain),
        "the model imports no opset that defines this operator",
    )
    schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    require(schema.min_input <= len(node.input) <= schema.max_input, "its inputs are miscounted")
    inputs = [_look_up(values, name) if name else None for name in node.input]
    count = max(position + 1 for position, name in enumerate(node.output) if name)
    call = Call(inputs, _attributes(node, schema, folder), opsets[domain], count)
    result = RULES[domain][node.op_type](call)
    results = result if isinstance(result, Sequence) else [result]
    pairs = zip(node.output, results, strict=False)
    return {name: value for name, value in pairs if value is not None}


def _attributes(node: onnx.NodeProto, schema: Any, folder: Path | None) -> dict[str, Any]:
    declared = schema.attributes
    for given in node.attribute:
        require(given.name in declared, f"this opset gives it no attribute `{given.name}`")
        kind = int(declared[given.name].type)
        require(given.type == kind, f"the attribute `{given.name}` has the wrong type")
    defaults = [entry.default_value for entry in declared.values() if entry.default_value.name]
    return {proto.name: stored.attribute(proto, folder) for proto in [*defaults, *node.attribute]}


def _look_up(values: Mapping[str, Value], name: str) -> Value:
    require(name in values, f"`{name}` is undefined, or is a label or an index that is not read")
    return values[name]
