"""The ONNX project's own node tests. Each is read right or refused, and few are refused."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as cases
from support.onnx_models import evaluate

from caisar.models.onnx_import.reader import RULES, from_onnx
from caisar.nir.errors import InputError

OUT_OF_SCOPE = (
    "training mode",
    "it needs a constant",  # Floor, Ceil and Mod serve shapes only.
    "`Mean` is undefined",  # LayerNormalization's outputs for training.
    "the exponent must be one",
    "the mode cubic",
    "the mode tf_crop_and_resize",
    "the mode half_pixel_symmetric",
    "antialias",
    "Gelu is read only with",
    "align_corners with this scale",
)
LARGEST = 20_000


def _collected():
    """`collect_testcases` would build the tests of every operator, which takes far longer."""
    ours = {name.lower() for name in RULES[""]} | {"batchnorm", "instancenorm", "dropout"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(cases.__path__):
            if module.name.replace("_", "") in ours:
                importlib.import_module(f"{cases.__name__}.{module.name}")
    return cases._NodeTestCases


def _is_finite_floats(array):
    is_floats = isinstance(array, np.ndarray | np.generic) and array.dtype in ("f4", "f8")
    return is_floats and 0 < array.size <= LARGEST and np.isfinite(array).all()


def _in_subset(case):
    inputs, outputs = case.data_sets[0]
    return (
        all(node.op_type in RULES[""] for node in case.model.graph.node)
        and inputs
        and all(map(_is_finite_floats, [inputs[0], *outputs]))
    )


@pytest.fixture(scope="module")
def subset():
    return [case for case in _collected() if _in_subset(case)]


def _with_first_input_free(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, array in zip(model.graph.input[1:], case.data_sets[0][0][1:], strict=True):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(array), declared.name)
        )
    return model


def test_node_tests_are_read_right(subset):
    passed, wrong, refused = 0, [], []
    for case in subset:
        inputs, outputs = case.data_sets[0]
        try:
            graph = from_onnx(_with_first_input_free(case), case.name)
        except InputError as error:
            if not any(reason in error.problem for reason in OUT_OF_SCOPE):
                refused.append(str(error))
            continue
        found, expected = evaluate(graph, inputs[0].ravel()), np.concatenate(outputs, axis=None)
        right = found.shape == expected.shape and np.allclose(found, expected, 2e-3, 1e-4)
        passed += right
        wrong += [] if right else [case.name]
    assert (wrong, refused) == ([], [])
    assert passed > 400
