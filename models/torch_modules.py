"""`torch.nn.Module`s, by way of torch's own export to ONNX."""

import copy
import io
import warnings
from collections.abc import Sequence

import onnx
import torch

from caisar.models.onnx_import.reader import from_onnx
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph

_OPSET = 17
_DEPENDS_ON_VALUES = "Converting a tensor to"
_SHAPE_FIX = "pass the model as (module, input_shape), such as (net, (1, 28, 28))"


def from_torch(module: torch.nn.Module, input_shape: Sequence[int] | None = None) -> Graph:
    """The module in eval mode. `input_shape` is that of one sample; a batch axis may be left out.

    It can be omitted if the first layer with weights is a `Linear`.
    """
    name = type(module).__name__
    module = copy.deepcopy(module).cpu().eval()
    sample = _sample(module, tuple(input_shape or _dense_shape(module)))
    content = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as remarks:
        try:
            # Folding would merge weights, such as a batch norm into a convolution, with rounding.
            torch.onnx.export(
                module,
                (sample,),
                content,  # type: ignore[arg-type]
                dynamo=False,
                do_constant_folding=False,
                opset_version=_OPSET,
            )
        except RuntimeError as error:
            raise InputError(
                name,
                f"torch cannot export it: {_first_line(error)}",
                "check the shape of its input, or give an .onnx file",
            ) from error
    # A trace follows one path, so it is not the module if the path depends on the input.
    if any(str(remark.message).startswith(_DEPENDS_ON_VALUES) for remark in remarks):
        problem = "it turns a tensor into a Python value, which a graph cannot follow"
        raise InputError(name, problem, "use tensor operations such as torch.where")
    return from_onnx(onnx.ModelProto.FromString(content.getvalue()), name)


def _dense_shape(module: torch.nn.Module) -> tuple[int, ...]:
    layers = (layer for layer in module.modules() if list(layer.parameters(recurse=False)))
    if isinstance(first := next(layers, None), torch.nn.Linear):
        return (first.in_features,)
    raise InputError(type(module).__name__, "its input shape is unknown", _SHAPE_FIX)


def _sample(module: torch.nn.Module, shape: tuple[int, ...]) -> torch.Tensor:
    """Zeros that the module accepts, with a batch axis added unless the shape has one."""
    kind = next((p.dtype for p in module.parameters()), torch.float32)
    failures = []
    has_batch = shape[0] == 1 and len(shape) in (2, 4)
    for candidate in (shape, (1, *shape)) if has_batch else ((1, *shape), shape):
        try:
            with torch.no_grad():
                module(sample := torch.zeros(candidate, dtype=kind))
            return sample
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            failures.append(_first_line(error))
    problem = f"it does not run on an input of shape {shape}: {failures[0]}"
    raise InputError(type(module).__name__, problem, _SHAPE_FIX)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
